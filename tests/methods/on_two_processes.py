"""Run by test_ddp.py, as a user's script under a plain Trainer. Each process runs all of it."""

import json
import os
import sys
from functools import partial
from pathlib import Path

import pytorch_lightning as pl
import torch
from pytorch_metric_learning.losses import TripletMarginLoss
from support import plain_trainer, tiny_backbone
from torch.utils.data import DataLoader, TensorDataset

import lookalike
from lookalike.losses import DPSHLoss

METHODS = {
    "HDSH": {},
    "SPoC": {"dim": 8},
    "RMac": {"dim": 8},
    "LSH": {},
    "FisherVector": {"num_centres": 4, "local_dim": 8},
    "LearntMultilayer": {},
    "DeepHashing": {"loss": DPSHLoss},
    "MetricLearning": {"loss": TripletMarginLoss, "dim": 16},
}


class Own(pl.LightningModule):
    def test_step(self, batch, batch_idx, dataloader_idx=0):
        return {"embeddings": batch[0], "labels": batch[1]}


class FirstGradient(pl.Callback):
    values = None

    def on_before_optimizer_step(self, trainer, model, optimizer):
        if self.values is None:
            self.values = torch.cat(
                [part.grad.flatten() for part in model.parameters() if part.grad is not None]
            ).tolist()


def results(photos, devices):
    """Two processes with batches of 8 draw the same images in a step as one with batches of 16."""
    make = partial(plain_trainer, devices=devices, strategy="ddp" if devices > 1 else "auto", limit_train_batches=4)
    found, data = {}, lookalike.Folder(photos, batch_size=16 // devices)
    for name, options in METHODS.items():
        pl.seed_everything(0, verbose=False)
        model, gradient = getattr(lookalike, name)(backbone=tiny_backbone(), **options), FirstGradient()
        (trainer := make(gradient)).fit(model, datamodule=data)
        found[name] = [trainer.test(model, datamodule=data, verbose=False)[0]["test/map"], *gradient.values]

    pl.seed_everything(0, verbose=False)
    model = lookalike.CSQ(tiny_backbone(), trainable_stages=1)
    # Only 14 images train here, and one process would cut a batch of 16 down to those.
    (trainer := make()).fit(model, datamodule=lookalike.Folder(photos, batch_size=8 // devices, val_fraction=0.4))
    found["trial"] = model.provenance["blend_curves"]["map_seen"]
    assert trainer.world_size == int(os.environ.get("WORLD_SIZE", devices))

    random = torch.Generator().manual_seed(0)
    odd = TensorDataset(torch.randn(7, 4, generator=random), torch.arange(7) % 2)
    (tested,) = make().test(Own(), DataLoader(odd, batch_size=2), verbose=False)
    found["own module"] = [tested["test/map"], tested["test/gallery_size"]]
    pair = {"gallery": DataLoader(odd, batch_size=2), "query": DataLoader(TensorDataset(*odd[:3]), batch_size=2)}
    tested, *_ = make().test(Own(), pair, verbose=False)
    found["two loaders"] = [tested["test/map"], tested["test/num_queries"], tested["test/gallery_size"]]

    # A backbone with a weight that its features never use, and a loader of the user's own.
    backbone = tiny_backbone()
    backbone.network.unused = torch.nn.Parameter(torch.ones(1))
    images = TensorDataset(torch.randint(256, (12, 3, 64, 64), generator=random).byte(), torch.arange(12) % 3)
    model = lookalike.HDSH(backbone=backbone, trainable_stages="all")
    (trainer := make()).fit(model, DataLoader(images, batch_size=3))
    del backbone.network.unused
    trainer.save_checkpoint("model.ckpt")
    found["own loader"] = [len(lookalike.HDSH.load_from_checkpoint("model.ckpt").encoder.head.class_names)]
    return found if trainer.is_global_zero else None


if __name__ == "__main__" and (found := results(sys.argv[1], devices=2)):
    Path("two.json").write_text(json.dumps(found))
