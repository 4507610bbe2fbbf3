"""Run folders of earlier releases. `store_runs.py` makes the sample of a new release."""

import re
import shutil
import zipfile
from pathlib import Path

import pytest
import torch
from formats.store_runs import DATA, command
from support import metrics

from lookalike import HDSH, PhotoIndex, update_index
from lookalike.checkpoint.file import read_checkpoint

SAMPLES = sorted(Path(__file__).parent.glob("runs-*.zip"))
EARLIER_RECIPE = ("runs-1", "runs-2")  # their fine-tuned runs go on by today's
FINE_TUNED = ("tuned", "last_stage")


def runs(kind):
    return [
        pytest.param(sample, name, id=f"{sample.stem}-{name}")
        for sample in SAMPLES
        for name in sorted(folder.name for folder in zipfile.Path(sample, f"{kind}/").iterdir())
    ]


@pytest.mark.parametrize(("sample", "name"), runs("finished"))
def test_a_finished_run_is_known_again_and_its_checkpoint_scores_as_it_did(lookalike, sample, name):
    shutil.unpack_archive(sample)
    assert "finished already" in lookalike(*command(name, f"finished/{name}")).err
    lookalike("eval", f"checkpoint=finished/{name}/model.ckpt", *DATA, "trainer.precision=32", "output_dir=again")
    assert metrics("again")["map"] == pytest.approx(metrics(f"finished/{name}")["map"], abs=2e-3)


@pytest.mark.parametrize(("sample", "name"), runs("stopped"))
def test_a_stopped_run_resumes_to_what_the_release_would_have_made(lookalike, sample, name):
    shutil.unpack_archive(sample)
    assert re.findall(r"epoch (\d)/3", lookalike(*command(name, f"stopped/{name}")).err) == ["3"]
    if name in FINE_TUNED and sample.stem in EARLIER_RECIPE:
        assert metrics(f"stopped/{name}")["val_map"] > metrics(f"finished/{name}")["val_map"] - 0.02
        return
    resumed, whole = (read_checkpoint(Path(kind, name, "model.ckpt")).encoder for kind in ("stopped", "finished"))
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=2e-3, rtol=0)
    assert metrics(f"stopped/{name}")["best_epoch"] == metrics(f"finished/{name}")["best_epoch"]


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.stem)
def test_a_released_run_is_not_taken_for_one_with_a_new_key_changed_and_loads_as_a_module(lookalike, sample):
    shutil.unpack_archive(sample)
    again = command("hdsh", "finished/hdsh")
    assert "model.damping=True, not False" in lookalike.refuses(*again, "model.damping=false")
    assert "optimizer" in lookalike.refuses(*again, "optimizer=sgd")
    assert "batch_size" in lookalike.refuses(*again, "data.batch_size=16")
    for file in ("model.ckpt", "last.ckpt"):
        assert HDSH.load_from_checkpoint(f"finished/hdsh/{file}")(torch.zeros(2, 3, 56, 56)).shape == (2, 64)


@pytest.mark.usefixtures("lookalike", "without_onnx")
@pytest.mark.parametrize("sample", SAMPLES[2:], ids=lambda sample: sample.stem)
def test_released_embeddings_are_indexed_without_encoding_them_again(sample):
    shutil.unpack_archive(sample)
    update = update_index("embeddings", "index")
    assert (update.total, update.encoded) == (40, 0)
    (hit,) = PhotoIndex("index").search("photos/coffee/03.jpg", 1)
    assert (hit.id, hit.labels, hit.score) == ("coffee/03.jpg", ("coffee",), pytest.approx(1, abs=1e-2))
