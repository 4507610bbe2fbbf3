"""A hashing loss of your own: python examples/own_loss.py PHOTOS"""

import sys

import pytorch_lightning as pl
import torch

from lookalike import DeepHashing, Folder, RetrievalEvaluation, create_backbone


class PullToProxies(torch.nn.Module):
    def __init__(self, num_classes: int, num_bits: int, temperature: float = 4.0) -> None:
        super().__init__()
        self.proxies = torch.nn.Parameter(torch.randn(num_classes, num_bits))
        self.temperature = temperature

    def forward(self, embeddings: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        agreement = embeddings.tanh() @ self.proxies.tanh().T
        return torch.nn.functional.cross_entropy(agreement / self.temperature, labels)


if __name__ == "__main__":
    model = DeepHashing(backbone=create_backbone("resnet18"), num_bits=32, loss=PullToProxies)
    data = Folder(path=sys.argv[1])
    trainer = pl.Trainer(max_epochs=3, callbacks=[RetrievalEvaluation()])
    trainer.fit(model, datamodule=data)
    trainer.test(model, datamodule=data)
