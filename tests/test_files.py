import multiprocessing
import os
import signal

from lookalike.files import remove_partial_files, replacing


def test_what_a_killed_writer_left_is_removed_and_nothing_else(tmp_path):
    def die_while_writing():
        with replacing(tmp_path / "model.ckpt"):
            os.kill(os.getpid(), signal.SIGKILL)

    (tmp_path / "my notes.partial").touch()
    writer = multiprocessing.get_context("fork").Process(target=die_while_writing)
    writer.start()
    writer.join()
    assert len(os.listdir(tmp_path)) == 2
    remove_partial_files(tmp_path)
    assert os.listdir(tmp_path) == ["my notes.partial"]
