"""The training's callbacks, each with a module that knows nothing of Lookalike."""

import random
from functools import partial

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import ModelCheckpoint
from support import plain_trainer, tiny_backbone
from torch import nn
from torch.optim.lr_scheduler import OneCycleLR
from torch.utils.data import DataLoader, TensorDataset

from lookalike import (
    BackboneWarmup,
    BatchCheck,
    DeepHashing,
    DivergenceGuard,
    Folder,
    KeepRandomState,
    LookalikeError,
    LookalikeWarning,
    ReplanSchedule,
    StopAfter,
    WeightBlend,
)
from lookalike.nn.heads.published import csq_head

pytestmark = pytest.mark.usefixtures("lookalike")


class Plain(pl.LightningModule):
    def __init__(self, rate=0.1):
        super().__init__()
        torch.manual_seed(0)
        self.backbone, self.head = nn.Linear(12, 5), nn.Sequential(nn.Dropout(), nn.Linear(5, 2))
        self.rate, self.rates = rate, []

    def training_step(self, batch):
        self.rates.append(self.optimizers().param_groups[0]["lr"])
        logits = self.head(self.backbone(batch[0].flatten(1))) * (random.random() + np.random.rand())
        return nn.functional.cross_entropy(logits, batch[1])

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), self.rate)
        schedule = OneCycleLR(optimizer, self.rate, self.trainer.estimated_stepping_batches)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def train(model, *callbacks, labels=None, ckpt_path=None, seed=0, **settings):
    images = torch.rand(12, 3, 2, 2, generator=torch.Generator().manual_seed(0))
    loader = DataLoader(TensorDataset(images, torch.arange(12) % 2 if labels is None else labels), 4, shuffle=True)
    pl.seed_everything(seed)
    plain_trainer(*callbacks, **settings).fit(model, loader, ckpt_path=ckpt_path)
    return model


def every_epoch():
    return ModelCheckpoint(".", "{epoch}", save_top_k=-1)


def test_weight_blend_gives_the_point_between_also_after_resuming():
    blend, resumed = (WeightBlend(0.25, "backbone") for _ in range(2))
    model = train(Plain(), blend, KeepRandomState(), every_epoch())
    expected = 0.75 * Plain().backbone.weight + 0.25 * model.backbone.weight
    assert not torch.allclose(expected, model.backbone.weight)
    train(Plain(), resumed, KeepRandomState(), ckpt_path="epoch=0.ckpt")
    torch.testing.assert_close([blend.blended.weight, resumed.blended.weight], [expected] * 2)


@pytest.mark.parametrize("epochs", [1, 2])
def test_backbone_warmup_holds_the_backbone_back_for_its_epochs(epochs):
    model = train(Plain(), BackboneWarmup(epochs))
    assert torch.equal(model.backbone.weight, Plain().backbone.weight) == (epochs == 2)
    assert not torch.equal(model.head[1].weight, Plain().head[1].weight)


@pytest.mark.parametrize("epochs", [0, 2])
def test_stop_after_keeps_the_whole_schedule(epochs):
    assert train(Plain(), StopAfter(epochs), max_epochs=4).rates == train(Plain(), max_epochs=4).rates[: 3 * epochs]


def test_the_guards_name_what_is_wrong():
    with pytest.raises(LookalikeError, match=r"diverged in epoch 1.*4e\+36 for the group 1"):
        train(Plain(rate=1e38), DivergenceGuard())
    with pytest.raises(LookalikeError, match="No training batch holds two classes"):
        train(Plain(), BatchCheck(needs_pairs=True), labels=torch.zeros(12).long())
    with pytest.warns(LookalikeWarning, match="learning rate is 0"):
        train(Plain(rate=0), BatchCheck())


def test_the_random_state_is_what_makes_a_resumed_run_equal():
    whole = train(Plain(), KeepRandomState(), every_epoch())
    kept, lost = (train(Plain(), *given, ckpt_path="epoch=0.ckpt", seed=1) for given in ([KeepRandomState()], []))
    torch.testing.assert_close(kept.state_dict(), whole.state_dict(), rtol=0, atol=0)
    assert not torch.allclose(lost.backbone.weight, whole.backbone.weight)


def test_one_cycle_resumed_for_more_epochs_has_the_longer_runs_rates():
    train(Plain(), ReplanSchedule(), every_epoch())
    resumed = train(Plain(), ReplanSchedule(), ckpt_path="epoch=1.ckpt", max_epochs=5)
    assert resumed.rates == pytest.approx(train(Plain(), max_epochs=5).rates[6:])


@pytest.mark.parametrize("options", [{}, {"trainable_stages": 1}, {"scheduler": partial(OneCycleLR, max_lr=0.01)}])
@pytest.mark.parametrize("own_loader", [False, True])
def test_a_method_with_dropout_resumes_to_the_weights_of_an_unbroken_run(photos, options, own_loader):
    def weights(*callbacks, **resuming):
        pl.seed_everything(0)
        model = DeepHashing(tiny_backbone(), head=partial(csq_head), **options)
        plain_trainer(*callbacks, max_epochs=3, limit_train_batches=3).fit(model, data, **resuming)
        return model.state_dict()

    data = Folder(photos, val_fraction=0.3, batch_size=16, image_size=64)
    if own_loader:
        data = DataLoader(TensorDataset(*next(iter(data.train_dataloader()))), 8, shuffle=True)
    whole = weights(every_epoch())
    torch.testing.assert_close(weights(every_epoch(), ckpt_path="epoch=0.ckpt"), whole, rtol=0, atol=1e-6)
