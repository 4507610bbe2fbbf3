"""Run folders and commands of earlier releases. `store_runs.py` makes the sample of a new release."""

import re
import shutil
from pathlib import Path

import pytest
import torch
from formats.store_runs import DATA, FITTED, LEARNT, command
from support import metrics

from lookalike import HDSH
from lookalike.encoders.checkpoint import read_checkpoint


@pytest.fixture(autouse=True)
def _sample(lookalike):
    shutil.unpack_archive(Path(__file__).with_name("runs-1.zip"))


@pytest.mark.parametrize("name", LEARNT | FITTED)
def test_a_finished_run_is_known_again_and_its_checkpoint_scores_as_it_did(lookalike, name):
    assert "finished already" in lookalike(*command(name, f"finished/{name}")).err
    lookalike("eval", f"checkpoint=finished/{name}/model.ckpt", *DATA, "trainer.precision=32", "output_dir=again")
    assert metrics("again")["map"] == pytest.approx(metrics(f"finished/{name}")["map"], abs=2e-3)


@pytest.mark.parametrize("name", LEARNT)
def test_a_stopped_run_resumes_to_what_the_release_would_have_made(lookalike, name):
    assert re.findall(r"epoch (\d)/3", lookalike(*command(name, f"stopped/{name}")).err) == ["3"]
    resumed, whole = (read_checkpoint(Path(kind, name, "model.ckpt")).encoder for kind in ("stopped", "finished"))
    torch.testing.assert_close(resumed.head.state_dict(), whole.head.state_dict(), atol=2e-3, rtol=0)
    assert metrics(f"stopped/{name}")["best_epoch"] == metrics(f"finished/{name}")["best_epoch"]


def test_a_released_run_is_not_taken_for_one_with_a_new_key_changed_and_loads_as_a_module(lookalike):
    assert "model.damping=True, not False" in lookalike.refuses(
        *command("hdsh", "finished/hdsh"), "model.damping=false"
    )
    assert "optimizer" in lookalike.refuses(*command("hdsh", "finished/hdsh"), "optimizer=sgd")
    for file in ("model.ckpt", "last.ckpt"):
        assert HDSH.load_from_checkpoint(f"finished/hdsh/{file}")(torch.zeros(2, 3, 56, 56)).shape == (2, 64)
