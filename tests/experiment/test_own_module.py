"""A LightningModule of the user's under train.py."""

import sys
from pathlib import Path

import pytest
import torch
from support import QUICK, ROOT, TINY, finish, folder_data, metrics, plain_trainer, read_csv, start

from lookalike import Folder

OWN = "model._target_=own_module.Classifier", "data.image_size=32", *QUICK


@pytest.fixture(autouse=True)
def _examples(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")


def test_it_is_swept_reported_and_scored_on_more_data(lookalike, photos, other_photos):
    more = f"also_test=[{other_photos}]"
    said = lookalike("train", "-m", *OWN, "model.width=4,8", *folder_data(photos), more, "output_dir=sweep")
    assert "lookalike index" not in said.out
    rows = [row for row in read_csv("sweep/report.csv") if row["data"].startswith(photos.name)]
    assert [(row["method"], row["run"], row["bytes"]) for row in rows] == [
        ("Classifier", "model.width=4", "16"),
        ("Classifier", "model.width=8", "32"),
    ]
    result = metrics("sweep/width-8")
    assert [epoch["train/loss"] > 0 for epoch in result["curves"]] == [True, True]
    assert result["val_map"] == pytest.approx(max(epoch["val/map"] for epoch in result["curves"]))
    assert "only its class opens" in lookalike.refuses("index", photos, "x", "--checkpoint", "sweep/width-8/model.ckpt")


def test_its_figure_is_of_the_saved_weights_and_it_resumes(lookalike, photos):
    from own_module import Classifier

    run = *OWN, *folder_data(photos), "data.sampling=hard"
    lookalike("train", *run, "trainer.max_epochs=3", "output_dir=whole")
    lookalike("train", *run, "trainer.max_epochs=1", "output_dir=parts")
    assert "Resuming" in lookalike("train", *run, "trainer.max_epochs=3", "resume=true", "output_dir=parts").err
    weights = [torch.load(f"{name}/last.ckpt")["state_dict"] for name in ("whole", "parts")]
    torch.testing.assert_close(*weights)
    model = Classifier.load_from_checkpoint("parts/model.ckpt", num_classes=4)
    (figures,) = plain_trainer().test(model, datamodule=Folder(photos, image_size=32), verbose=False)
    assert figures["test/map"] == pytest.approx(metrics("parts")["map"], abs=1e-6)


def test_two_processes_learn_what_one_does(lookalike, photos, tmp_path):
    run = *OWN, *folder_data(photos), "data.sampling=hard", "logger=wandb"
    two = "trainer.devices=2", "data.batch_size=4", "output_dir=two"
    process = start(
        ROOT / "train.py", *run, *two, cwd=tmp_path, PYTHONPATH=":".join([str(ROOT / "examples"), *sys.path])
    )
    lookalike("train", *run, "data.batch_size=8", "data.image_size=32", "output_dir=one")
    finish(process)
    assert metrics("two")["provenance"]["processes"] == 2
    assert metrics("two")["map"] == pytest.approx(metrics("one")["map"], abs=1e-3)
    assert list(Path("two/wandb").glob("offline-run-*"))


def test_a_subclass_with_its_own_step_is_tuned_blended_and_indexed(lookalike, eight_classes):
    own = "model._target_=two_views.TwinBits", "model.trainable_stages=1", "model.redundancy_weight=0.1"
    lookalike(
        "train", *TINY, *QUICK, *own, "trainer.limit_train_batches=2", *folder_data(eight_classes), "output_dir=a"
    )
    assert len(set(metrics("a")["provenance"]["blend_curves"]["map_unseen"])) > 1
    lookalike("eval", "checkpoint=a/model.ckpt", *folder_data(eight_classes), "trainer.precision=32", "output_dir=b")
    assert metrics("b")["map"] == metrics("a")["map"]


@pytest.mark.parametrize(
    ("target", "cause"),
    [("torch.nn.ReLU", "must give a LightningModule"), ("pytorch_lightning.LightningModule", "has no training_step")],
)
def test_what_cannot_be_trained_is_refused(lookalike, photos, target, cause):
    assert cause in lookalike.refuses("train", f"model._target_={target}", *folder_data(photos))
