"""Deep unsupervised image hashing by maximising bit entropy (Li and van Gemert, AAAI 2021)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss, normalize

from lookalike import DeepHashing


class BiHalfLoss(nn.Module):
    """Each bit is set for the half of the batch that wants it most, and such codes keep the features' cosines.

    The authors add `gamma * (u - b) / size` to the gradient, which is that of the second term here.
    """

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self.gamma = gamma

    def forward(self, units: Tensor, labels: Tensor, features: Tensor) -> dict[str, Tensor]:
        places = units.detach().argsort(dim=0, descending=True).argsort(dim=0)
        bits = torch.where(places < len(units) // 2, 1.0, -1.0)
        codes, features = normalize(units + (bits - units).detach()), normalize(features)
        return {
            "similarity": mse_loss(codes @ codes.T, features @ features.T),
            "quantisation": self.gamma / 2 * mse_loss(units, bits),
        }


@dataclass(kw_only=True, eq=False, repr=False)
class BiHalf(DeepHashing):
    """A code without labels, whose every bit splits the images in half (Li and van Gemert, 2021).

    Attributes:
        gamma: how strongly the head's values are drawn to their bits.

    Example:
        ```python
        model = BiHalf(backbone=create_backbone("resnet18"), num_bits=64)
        ```
    """

    own_loss_keys = ("gamma",)

    gamma: float = 6.0
    use_labels: bool = False
    weights: Sequence[float] = (0.0, 1.0)
    learning_rate: float = 1e-3

    def own_loss(self) -> Any:
        return partial(BiHalfLoss, self.gamma)
