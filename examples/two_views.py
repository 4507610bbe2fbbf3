"""A method with two views and a loss of its own, which reads no labels: python examples/two_views.py PHOTOS

It is Barlow Twins (Zbontar et al., 2021) on a code: each bit should agree between the views, and with no other bit.

PYTHONPATH=examples python train.py model._target_=two_views.TwinBits data=folder data.path=PHOTOS
"""

import sys
from dataclasses import dataclass

import pytorch_lightning as pl
import torch
from torch import Tensor

from lookalike import DeepHashing, Folder, RetrievalEvaluation, TrainingBatch, create_backbone


@dataclass(kw_only=True, eq=False, repr=False)
class TwinBits(DeepHashing):
    views: int = 2
    use_labels: bool = False
    batch_norm: bool = True
    learning_rate: float = 1e-3
    redundancy_weight: float = 0.05

    def losses(self, batch: TrainingBatch) -> dict[str, Tensor]:
        first, second = self.own_head(batch.features).chunk(2)
        errors = (first.T @ second / len(first) - torch.eye(self.num_bits, device=self.device)).square()
        redundancy = errors.sum() - errors.trace()
        return {"invariance": errors.trace(), "redundancy": self.redundancy_weight * redundancy}


if __name__ == "__main__":
    model, data = TwinBits(create_backbone("resnet18"), num_bits=32), Folder(path=sys.argv[1])
    trainer = pl.Trainer(max_epochs=2, callbacks=[RetrievalEvaluation()])
    trainer.fit(model, datamodule=data)
    trainer.test(model, datamodule=data)
