"""Cross-entropy through a classifier that is dropped after training."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from lookalike.nn.losses.targets import shared_cross_entropy


class CosineClassifierLoss(nn.Module):
    """The logits are `scale` times the cosines to a learnt prototype of each class.

    Example:
        ```python
        model = MetricLearning(loss=CosineClassifierLoss(num_classes=10, embedding_size=128), dim=128)
        ```
    """

    def __init__(self, num_classes: int, embedding_size: int, scale: float = 30.0) -> None:
        super().__init__()
        self.scale = scale
        self.prototypes = nn.Parameter(normalize(torch.randn(num_classes, embedding_size)))

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        return shared_cross_entropy(self.scale * normalize(embeddings) @ normalize(self.prototypes).T, labels)


class LinearClassifierLoss(nn.Module):
    """The logits are a linear layer's.

    Example:
        ```python
        model = DeepHashing(num_bits=48, loss=LinearClassifierLoss(num_classes=10, embedding_size=48))
        ```
    """

    def __init__(self, num_classes: int, embedding_size: int) -> None:
        super().__init__()
        self.classifier = nn.Linear(embedding_size, num_classes)

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        return shared_cross_entropy(self.classifier(embeddings), labels)
