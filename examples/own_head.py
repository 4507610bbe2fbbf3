"""A head of your own, whose checkpoint opens again: python examples/own_head.py PHOTOS"""

import sys

import pytorch_lightning as pl
from torch import nn

from lookalike import DeepHashing, Folder, RetrievalEvaluation, create_backbone, register
from lookalike.losses import OrthoHashLoss


@register
class TwoLayers(nn.Sequential):
    def __init__(self, in_features: int, out_features: int, hidden: int = 512) -> None:
        super().__init__(nn.Linear(in_features, hidden), nn.GELU(), nn.Linear(hidden, out_features))


if __name__ == "__main__":
    model = DeepHashing(backbone=create_backbone("resnet18"), head=TwoLayers, loss=OrthoHashLoss, learning_rate=1e-3)
    data = Folder(path=sys.argv[1])
    trainer = pl.Trainer(max_epochs=3, callbacks=[RetrievalEvaluation()])
    trainer.fit(model, datamodule=data)
    trainer.save_checkpoint("model.ckpt")
    trainer.test(DeepHashing.load_from_checkpoint("model.ckpt"), datamodule=data)
