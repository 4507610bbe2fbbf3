import re
import shutil
from pathlib import Path

import pytest
import torch
from support import QUICK, TINY, folder_data, metrics

from lookalike import Folder
from lookalike.checkpoint.file import read_checkpoint
from lookalike.data.splits import held_out_classes
from lookalike.methods import held_out


def test_folds_hold_whole_classes_and_each_class_once(eight_classes):
    data = Folder(eight_classes)
    folds = [
        set(data.dataset.records.labels[ids]) for ids in held_out_classes(data.dataset.records, data.dataset.train, 0)
    ]
    assert sorted(label for fold in folds for label in fold) == list(range(8))
    assert sum(map(len, held_out_classes(data.dataset.records, data.dataset.train, 0))) == len(data.dataset.train)


@pytest.mark.parametrize(
    ("unseen", "chosen"),
    [([0.5, 0.6, 0.598, 0.5], 2), ([0.5, 0.499, 0.498, 0.4], 0), ([0.5, 0.6, 0.7, 0.8], 3)],
    ids=["seen classes decide between near ties", "no harm however slight", "all"],
)
def test_the_run_trains_for_the_chosen_epochs_on_all_classes(lookalike, eight_classes, monkeypatch, unseen, chosen):
    monkeypatch.setattr(
        held_out, "trial_curve", lambda *_: {epoch: (ap, epoch / 10) for epoch, ap in enumerate(unseen)}
    )
    command = (
        "train",
        *TINY,
        *QUICK,
        *folder_data(eight_classes),
        "model=arcface",
        "trainer.max_epochs=3",
        "output_dir=run",
    )
    assert len(re.findall(r"epoch \d/3", lookalike(*command).err)) == chosen == metrics("run")["best_epoch"]
    assert (metrics("run")["val_map"] == metrics("run")["untrained_val_map"]) >= (chosen == 0)
    assert torch.load("run/model.ckpt")["state_dict"]["criterion.loss.W"].shape[1] == 8
    assert read_checkpoint(Path("run/model.ckpt")).encoder.head.aggregation[1].bias.any() == (chosen > 0)


@pytest.mark.parametrize("data", ["eight_classes", "photos"])
def test_training_that_would_wreck_the_descriptor_is_left_out(lookalike, request, data):
    wrecking = "model=metric_learning", "model.loss._target_=methods.test_held_out.Collapse", "model.learning_rate=1"
    result = lookalike.train("run", *folder_data(request.getfixturevalue(data)), *wrecking, "data.val_fraction=0.3")
    assert result["best_epoch"] == 0
    assert any("chose 0 of 2" in note for note in result["notes"]) == (data == "eight_classes")
    assert result["map"] > 2 * result["chance"]
    shutil.copytree("run", "runs/run")
    lookalike("report", "runs")
    assert ", untrained" in (table := Path("runs/report.tex").read_text()) and "textbf" not in table


class Collapse(torch.nn.Module):
    def forward(self, embeddings, labels):
        return embeddings[:, 1:].square().sum() - embeddings[:, 0].sum()
