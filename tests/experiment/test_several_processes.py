"""Real processes over gloo."""

import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
import torch
from support import CLASSES, QUICK, ROOT, TINY, finish, folder_data, metrics, read_csv, start, state

TRAIN, EVAL = ROOT / "train.py", ROOT / "eval.py"


def manifest(photos, name, queries, gallery):
    splits = ["query"] * queries + ["gallery"] * gallery + ["train"] * (48 - queries - gallery)
    rows = [f"{CLASSES[row % 4]}/{row // 4:02}.jpg,{CLASSES[row % 4]},{split}" for row, split in enumerate(splits)]
    (photos / name).write_text("\n".join(["path,label,split", *rows]))
    return "data=manifest", f"data.path={photos / name}", "data.batch_size=2"


def test_three_processes_fit_and_score_as_one_does_and_encode_each_image_once(
    lookalike, own_photos, other_photos, tmp_path
):
    data = *manifest(own_photos, "a.csv", 7, 11), "model=spoc", "model.dim=8", f"data.fit_path={other_photos}"
    several = "trainer=ddp_cpu", "trainer.devices=3", "output_dir=three"
    process = start(TRAIN, *TINY, *QUICK, *data, *several, cwd=tmp_path, LOOKALIKE_CACHE=tmp_path / "cache")
    one = lookalike.train("one", *data)
    assert finish(process).count("Report:") == 1
    three = metrics("three")
    assert three["map"] == pytest.approx(one["map"], abs=1e-4)
    assert (three["num_queries"], three["gallery_size"], three["images_encoded"]) == (7, 11, 96)
    assert three["provenance"]["processes"] == 3


def test_eval_with_fewer_images_than_processes(lookalike, own_photos, tmp_path):
    lookalike.train("run", *folder_data(own_photos))
    (own_photos / "a.csv").write_text("path,label,split\ncoffee/00.jpg,c,query\ncoffee/01.jpg,c,gallery\n")
    command = (
        "checkpoint=run/model.ckpt",
        "data=manifest",
        f"data.path={own_photos}/a.csv",
        "trainer.precision=32",
        "save_rankings=1",
    )
    process = start(
        EVAL,
        *command,
        "trainer=ddp_cpu",
        "trainer.devices=3",
        "output_dir=three",
        cwd=tmp_path,
        LOOKALIKE_CACHE=tmp_path / "cache",
    )
    lookalike("eval", *command, "output_dir=one")
    finish(process)
    (three,), (one,) = read_csv("three/rankings.csv"), read_csv("one/rankings.csv")
    assert float(three["score"]) == pytest.approx(float(one["score"]), abs=1e-3)
    assert metrics("three")["images_encoded"] == 2


def test_two_nodes_fine_tune_to_equal_weights_in_one_folder(photos, tmp_path):
    (tmp_path / "spy.py").write_text(
        "import torch, pytorch_lightning\n"
        "class Spy(pytorch_lightning.Callback):\n"
        "    def on_train_start(self, trainer, model):\n"
        "        torch.save(model.state_dict(), f'start{trainer.global_rank}.pt')\n"
        "    def on_test_end(self, trainer, model): torch.save(model.state_dict(), f'{trainer.global_rank}.pt')\n"
    )
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    run = (
        *TINY,
        *QUICK,
        *folder_data(photos),
        "model.trainable_stages=all",
        "model.frozen_batch_norm=false",
        "data.val_fraction=0",
        "data.batch_size=4",
        "trainer.num_nodes=2",
    )
    nodes = [
        start(
            *(
                "-m",
                "torch.distributed.run",
                "--nnodes=2",
                f"--node-rank={node}",
                "--master-addr=127.0.0.1",
                f"--master-port={port}",
            ),
            *(TRAIN, *run, "+callbacks.spy._target_=spy.Spy", f"output_dir=node{node}"),
            cwd=tmp_path,
            PYTHONPATH=tmp_path,
            LOOKALIKE_CACHE=tmp_path / f"cache{node}",
        )
        for node in (0, 1)
    ]
    list(map(finish, nodes))
    before, first, second = (torch.load(tmp_path / f"{name}.pt") for name in ("start0", 0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert not any(torch.equal(before[name], first[name]) for name in first if name.endswith("conv1.weight"))
    assert state(tmp_path / "node0") == "finished"
    assert not (tmp_path / "node1").exists()


def wait_for(path):
    deadline = time.monotonic() + 300
    while not path.exists():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def workers_in(folder):
    """The processes of the run in `folder`, in the order in which they started."""
    pids = subprocess.run(
        ["pgrep", "-f", "lookalike.experiment.worker"], capture_output=True, text=True, check=False
    ).stdout.split()
    return [int(pid) for pid in pids if os.path.realpath(f"/proc/{pid}/cwd") == str(folder)]


@pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="finds the processes through /proc")
def test_a_process_that_dies_ends_the_run_with_an_error(photos, tmp_path):
    endless = *TINY, *folder_data(photos), "trainer=ddp_cpu", "trainer.max_epochs=100000", "output_dir=run"
    process = start(TRAIN, *endless, cwd=tmp_path)
    wait_for(tmp_path / "run/last.ckpt")
    os.kill(workers_in(tmp_path)[-1], signal.SIGKILL)
    assert "processes died" in finish(process, status=1)
    assert state(tmp_path / "run") == "failed"
    assert workers_in(tmp_path) == []


def test_sigterm_is_no_success_and_a_second_run_is_kept_out(lookalike, photos, tmp_path):
    endless = *TINY, *folder_data(photos), "trainer.max_epochs=100000", "output_dir=run"
    process = start(TRAIN, *endless, cwd=tmp_path)
    try:
        wait_for(tmp_path / "run/last.ckpt")
        assert "Another run is at work" in lookalike.refuses("train", *endless)
    finally:
        process.terminate()
    assert "Traceback" not in finish(process, status=130)
    assert state("run") == "stopped"


def test_two_slurm_tasks(lookalike, photos, tmp_path):
    run = "model=sum", *folder_data(photos)
    job = {
        "SLURM_NTASKS": 2,
        "SLURM_NTASKS_PER_NODE": 2,
        "SLURM_NODEID": 0,
        "SLURM_NODELIST": "127.0.0.1",
        "SLURM_JOB_ID": os.getpid(),
    }
    tasks = [
        start(
            TRAIN,
            *TINY,
            *QUICK,
            *run,
            "trainer=ddp_cpu",
            "output_dir=two",
            cwd=tmp_path,
            SLURM_PROCID=task,
            SLURM_LOCALID=task,
            **job,
        )
        for task in (0, 1)
    ]
    list(map(finish, tasks))
    assert metrics("two")["provenance"]["processes"] == 2
    assert metrics("two")["map"] == pytest.approx(lookalike.train("one", *run)["map"], abs=1e-4)
