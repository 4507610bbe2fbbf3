"""A subclass of a method behaves as any LightningModule does."""

from dataclasses import dataclass, field

import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import ModelCheckpoint
from support import naive_ap, plain_trainer, tiny_backbone
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lookalike import CSQ, HDSH, DeepHashing, Folder, GeM, LookalikeError, MetricLearning, SPoC, register

pytestmark = pytest.mark.usefixtures("lookalike")


def fitted(model, data, *callbacks, ckpt_path=None, **settings):
    trainer = plain_trainer(*callbacks, **{"limit_train_batches": 3} | settings)
    trainer.fit(model, data, ckpt_path=ckpt_path)
    return trainer


def with_own_weights(method):
    @dataclass(kw_only=True, eq=False, repr=False)
    class Mine(method):
        given: nn.Module | None = None
        made: nn.Module = field(default_factory=lambda: nn.Linear(1, 1))

        def __post_init__(self):
            super().__post_init__()
            self.own = nn.Parameter(torch.zeros(3))

        def training_step(self, batch, batch_idx):
            one = torch.ones(1)
            self.returned = super().training_step(batch, batch_idx) + (self.own - 100).square().mean()
            return self.returned + 0.001 * (self.given(one) + self.made(one)).sum()

    return Mine


@pytest.mark.parametrize("method", [CSQ, HDSH, MetricLearning])
@pytest.mark.parametrize("stages", [0, 1])
def test_its_own_weights_learn_and_come_back_and_the_logged_loss_is_what_its_step_returns(photos, method, stages):
    subclass = with_own_weights(method)
    model = subclass(tiny_backbone(), given=nn.Linear(1, 1), trainable_stages=stages)
    own = {name: weight.clone() for name, weight in model.named_parameters()}
    assert len(own) == 5
    trainer = fitted(model, Folder(photos), accumulate_grad_batches=2)
    assert not any(torch.equal(before, model.get_parameter(name)) for name, before in own.items())
    assert float(trainer.callback_metrics["train/loss"]) == pytest.approx(float(model.returned.detach()), rel=1e-3)

    trainer.save_checkpoint("model.ckpt")
    loaded = subclass.load_from_checkpoint("model.ckpt", given=nn.Linear(1, 1))
    assert all(torch.equal(loaded.get_parameter(name), model.get_parameter(name)) for name in own)


def test_a_run_whose_optimiser_lacked_its_own_weights_resumes_and_they_learn(photos):
    fitted(CSQ(tiny_backbone()), Folder(photos), saver := ModelCheckpoint("."), max_epochs=1)
    model = with_own_weights(CSQ)(tiny_backbone(), given=nn.Linear(1, 1))
    optimizer = fitted(model, Folder(photos), ckpt_path=saver.best_model_path).optimizers[0]
    assert model.own.all()
    assert [int(optimizer.state[weight]["step"]) for weight in (model.encoder.head.hasher.weight, model.own)] == [6, 3]


def test_its_own_hooks_need_not_call_ours(photos):
    class Mine(CSQ):
        def configure_callbacks(self):
            return pl.Callback()

        def on_train_batch_end(self, *_): ...
        def on_train_start(self): ...
        def on_train_end(self): ...
        def on_validation_epoch_start(self): ...

    weights = []
    for method in (CSQ, Mine):
        pl.seed_everything(0)
        trainer = fitted(model := method(tiny_backbone(), trainable_stages=1, blend=0.5), Folder(photos))
        weights.append(model.state_dict() | trainer.callback_metrics)
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_the_terms_of_losses_are_logged_and_summed(photos):
    class Mine(CSQ):
        def losses(self, batch):
            return super().losses(batch) | {"small": 5 + 0 * self.encoder.head(batch.features).sum()}

    logged = fitted(Mine(tiny_backbone()), Folder(photos)).callback_metrics
    assert logged["train/small"] == 5 < logged["train/loss"] < 7


@register
class OnTheMap(nn.Sequential):
    def __init__(self, in_channels, out_features):
        super().__init__(nn.Conv2d(in_channels, out_features, 1), nn.AdaptiveMaxPool2d(1), nn.Flatten())


@pytest.mark.parametrize("options", [{"head": OnTheMap}, {"pooling": GeM}, {"pooling": "max", "damping": True}])
def test_a_hashing_head_can_read_the_feature_map(photos, options):
    model = DeepHashing(tiny_backbone(), num_bits=16, **options)
    trainer = fitted(model, Folder(photos), limit_train_batches=None, max_epochs=4)
    assert all(weight in trainer.optimizers[0].state for weight in model.encoder.head.parameters())
    (tested,) = trainer.test(model, Folder(photos), verbose=False)
    assert tested["test/map"] > 1.5 * tested["test/chance"]
    trainer.save_checkpoint("model.ckpt")
    images = torch.rand(2, 3, 64, 64)
    torch.testing.assert_close(DeepHashing.load_from_checkpoint("model.ckpt")(images), model.eval()(images))


def test_a_head_on_the_map_refuses_a_pooling(photos):
    with pytest.raises(LookalikeError, match=r"model\.pooling"):
        fitted(DeepHashing(tiny_backbone(), head=OnTheMap, pooling="max"), Folder(photos))


class Flattening(pl.LightningModule):
    def forward(self, images):
        return nn.functional.normalize(images.flatten(1).float())

    def test_step(self, batch, batch_idx, dataloader_idx=0):
        return {"embeddings": self(batch[0]), "labels": batch[1]}


@pytest.mark.parametrize("ours", [False, True])
def test_a_dict_of_two_loaders_searches_the_gallery_with_the_queries(ours):
    images = torch.randint(256, (50, 3, 16, 16), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    labels = torch.arange(50) % 3
    queries, gallery = (DataLoader(TensorDataset(images[part], labels[part]), 8) for part in (slice(9), slice(9, 50)))
    model = SPoC(nn.Flatten(), dim=8) if ours else Flattening()
    if ours:
        fitted(model, gallery)
    tested, *_ = plain_trainer().test(model, {"query": queries, "gallery": gallery}, verbose=False)

    rankings = (model(images[:9]) @ model(images[9:]).T).argsort(descending=True) + 9
    expected = [naive_ap(row, {*range(9 + query % 3, 50, 3)}) for query, row in enumerate(rankings.tolist())]
    assert (tested["test/num_queries"], tested["test/gallery_size"]) == (9, 41)
    assert tested["test/map"] == pytest.approx(sum(expected) / 9)
