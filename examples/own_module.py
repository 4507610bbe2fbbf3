"""A LightningModule of your own, with nothing of Lookalike's but its callback: python examples/own_module.py PHOTOS

It also runs under train.py, with sweeps, reports and several devices:

PYTHONPATH=examples python train.py model._target_=own_module.Classifier data=folder data.path=PHOTOS data.image_size=64
"""

import sys

import pytorch_lightning as pl
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, random_split
from torchvision.datasets import ImageFolder
from torchvision.transforms import Compose, Resize, ToTensor

from lookalike import RetrievalEvaluation


class Classifier(pl.LightningModule):
    def __init__(self, num_classes: int, width: int = 64) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Conv2d(3, width, 5, stride=2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.classify = nn.Linear(width, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.embed(images)

    def training_step(self, batch: list[Tensor]) -> Tensor:
        images, labels = batch
        return nn.functional.cross_entropy(self.classify(self(images)), labels)

    def validation_step(self, batch: list[Tensor]) -> dict[str, Tensor]:
        images, labels = batch
        return {"embeddings": self(images), "labels": labels}

    test_step = validation_step

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=1e-2)


if __name__ == "__main__":
    photos = ImageFolder(sys.argv[1], Compose([Resize((64, 64)), ToTensor()]))
    train, val, test = random_split(photos, [0.4, 0.3, 0.3], torch.Generator().manual_seed(0))
    model, trainer = Classifier(len(photos.classes)), pl.Trainer(max_epochs=3, callbacks=[RetrievalEvaluation()])
    trainer.fit(model, DataLoader(train, batch_size=16, shuffle=True), DataLoader(val, batch_size=16))
    trainer.test(model, DataLoader(test, batch_size=16))
