"""Unsupervised hashing with a contrastive information bottleneck (Qiu, Su, Ou, Yu and Chen, IJCAI 2021)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, normalize

from lookalike import DeepHashing


class CIBHashLoss(nn.Module):
    """An image's views should share a code that no other image has, and say little else."""

    def __init__(self, temperature: float, bottleneck_weight: float) -> None:
        super().__init__()
        self.temperature = temperature
        self.bottleneck_weight = bottleneck_weight

    def forward(self, logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
        itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
        pairs = (labels[:, None] == labels) & ~itself
        pairs = pairs / pairs.sum().clamp(min=1)

        on = logits.sigmoid()
        codes = normalize(on + (logits.sign() - on).detach())  # the sign, with the probability's gradient
        chances = (codes @ codes.T / self.temperature).masked_fill(itself, -1e4).log_softmax(dim=1)

        both = torch.cat([logsigmoid(logits), logsigmoid(-logits)], dim=1)
        divergences = (both.exp() * both).sum(dim=1, keepdim=True) - both.exp() @ both.detach().T
        return {
            "contrast": -(pairs * chances).sum(),
            "bottleneck": self.bottleneck_weight * (pairs * divergences).sum(),
        }


@dataclass(kw_only=True, eq=False, repr=False)
class CIBHash(DeepHashing):
    """A code without labels, learnt from two augmented views of each image (Qiu et al., 2021).

    Attributes:
        temperature: the temperature of the contrastive loss.
        bottleneck_weight: the weight of the divergence between the two views' bits.

    Example:
        ```python
        model = CIBHash(backbone=create_backbone("resnet18"), num_bits=64)
        ```
    """

    own_loss_keys = ("temperature", "bottleneck_weight")

    temperature: float = 0.3
    bottleneck_weight: float = 0.001
    use_labels: bool = False
    views: int = 2
    weights: Sequence[float] = (0.0, 1.0)
    learning_rate: float = 1e-3

    def own_loss(self) -> Any:
        return partial(CIBHashLoss, self.temperature, self.bottleneck_weight)

    def own_network(self, in_features: int, out_features: int) -> nn.Module:
        return nn.Sequential(nn.Linear(in_features, 1024), nn.ReLU(), nn.Linear(1024, out_features))

    def own_augmentation(self, size: int) -> Any:
        from torchvision.transforms import v2

        shape = [v2.RandomResizedCrop(size, scale=(0.5, 1)), v2.RandomHorizontalFlip()]
        colour = [v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.7), v2.RandomGrayscale(0.2)]
        return v2.Compose([*shape, *colour, v2.RandomApply([v2.GaussianBlur(3)])])
