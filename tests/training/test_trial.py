"""The trial that chooses the blend runs on a real Trainer."""

import os
import threading

import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import EarlyStopping, EMAWeightAveraging, ModelCheckpoint
from support import plain_trainer, tiny_backbone
from torch.optim.lr_scheduler import ReduceLROnPlateau
from torch.utils.data import DataLoader, TensorDataset

from lookalike import CSQ, Folder, LookalikeWarning

pytestmark = pytest.mark.usefixtures("lookalike")


def curve(photos, *callbacks, method=CSQ, epochs=2, **options):
    pl.seed_everything(0)
    model = method(tiny_backbone(), trainable_stages=1, backbone_learning_rate=0.03, **options)
    plain_trainer(*callbacks, limit_train_batches=3, max_epochs=epochs).fit(model, Folder(photos))
    assert not any("changes nothing" in note for note in model.notes)
    return model.provenance["blend_curves"]["map_unseen"]


class Spy(pl.Callback):
    everywhere = []  # noqa: RUF012 (copies share it)

    def __init__(self):
        self.own = []
        self.everywhere.clear()

    def on_train_epoch_end(self, trainer, model):
        for record in (self.own, self.everywhere):
            record.append((len(model.classes.names), "val/map" in trainer.callback_metrics))


def test_it_runs_copies_of_the_callbacks_with_the_figures_that_they_may_read_and_saves_nothing(eight_classes):
    plain = curve(eight_classes)
    spy = Spy()
    assert curve(eight_classes, spy, ModelCheckpoint("saved", save_top_k=-1)) == plain
    assert Spy.everywhere == [(5, True)] * 2 + [(8, True)] * 2
    assert spy.own == [(8, True)] * 2
    assert len(os.listdir("saved")) == 2

    spy.skip_in_trials = True
    curve(eight_classes, spy)
    assert Spy.everywhere[4:] == [(8, True)] * 2


def test_a_callback_that_holds_the_backbone_back_flattens_its_curve(eight_classes):
    class HoldBack(pl.Callback):
        def on_before_optimizer_step(self, trainer, model, optimizer):
            model.encoder.extractor.zero_grad()

    assert len(set(curve(eight_classes, HoldBack()))) == 1 < len(set(curve(eight_classes)))


def test_it_takes_a_subclasss_own_optimiser(eight_classes):
    class HeadAlone(CSQ):
        def configure_optimizers(self):
            return torch.optim.SGD(self.encoder.head.parameters(), lr=0.1)

    assert len(set(curve(eight_classes, method=HeadAlone))) == 1


def test_it_scores_the_average_and_leaves_the_real_one_alone(eight_classes):
    average = EMAWeightAveraging(decay=0.9)
    assert curve(eight_classes, average) != curve(eight_classes)
    assert average.state_dict() == {"latest_update_step": 6}


def test_it_stops_early_and_follows_a_plateau(eight_classes):
    curve(eight_classes, Spy(), EarlyStopping("val/map", min_delta=1, patience=1, mode="max"), epochs=5)
    assert [classes for classes, _ in Spy.everywhere] == [5, 5, 8, 8]
    assert len(curve(eight_classes, scheduler=ReduceLROnPlateau)) == 5


def test_with_own_loaders_it_validates_on_the_users(eight_classes):
    images, labels = next(iter(Folder(eight_classes, batch_size=64, image_size=64).predict_dataloader()))
    train, val = (DataLoader(TensorDataset(images[half::2], labels[half::2]), 16, shuffle=not half) for half in (0, 1))
    plain_trainer(Spy()).fit(CSQ(tiny_backbone(), trainable_stages=1), train, val)
    assert Spy.everywhere == [(5, True)] * 2 + [(8, True)] * 2


def test_a_callback_that_cannot_be_copied_is_left_out_by_name(eight_classes):
    (spy := Spy()).lock = threading.Lock()
    with pytest.warns(LookalikeWarning, match="without the callback Spy"):
        curve(eight_classes, spy)
    assert len(Spy.everywhere) == 2


def test_ctrl_c_in_the_trial_stops_the_run(lookalike, eight_classes, monkeypatch):
    def press_ctrl_c(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(CSQ, "losses", press_ctrl_c)
    tiny = "backbone.name=test_resnet", "backbone.weights=random", "backbone.image_size=64"
    keys = "model=csq", "model.trainable_stages=1", "data=folder", f"data.path={eight_classes}"
    outcome = lookalike.attempt("train", *tiny, *keys, "output_dir=run")
    assert (outcome.status, "Traceback" in outcome.err) == (130, False)
