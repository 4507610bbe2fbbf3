"""One loss for all (Hoe et al., NeurIPS 2021)."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from lookalike.nn.functional.projections import class_centres
from lookalike.nn.losses.targets import multi_hot, shared_cross_entropy

MARGIN = 0.2


class OrthoHashLoss(nn.Module):
    """Cross-entropy on the cosines to a fixed centre of each class, with a margin (Hoe et al., 2021).

    Example:
        ```python
        model = DeepHashing(num_bits=48, loss=OrthoHashLoss, batch_norm=True)
        ```
    """

    centres: Tensor

    def __init__(self, num_classes: int, num_bits: int, margin: float = MARGIN) -> None:
        super().__init__()
        self.margin = margin
        self.register_buffer("centres", class_centres(num_classes, num_bits, torch.default_generator))

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        cosines = normalize(embeddings) @ normalize(self.centres).T - self.margin * multi_hot(labels, len(self.centres))
        return shared_cross_entropy(math.sqrt(embeddings.shape[1]) * cosines, labels)
