"""Central similarity quantisation (Yuan et al., CVPR 2020)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from lookalike.nn.functional.projections import class_centres
from lookalike.nn.losses.targets import multi_hot

QUANTISATION_WEIGHT = 1e-4


class CSQLoss(nn.Module):
    """Binary cross-entropy from tanh(embeddings) towards a fixed centre of each class (Yuan et al., 2020).

    The centres of an image's labels vote on each bit. A fixed random code breaks ties.

    Example:
        ```python
        model = DeepHashing(num_bits=48, loss=CSQLoss(num_classes=10, num_bits=48))
        ```
    """

    centres: Tensor
    casting_votes: Tensor

    def __init__(self, num_classes: int, num_bits: int, quantisation_weight: float = QUANTISATION_WEIGHT) -> None:
        super().__init__()
        self.quantisation_weight = quantisation_weight
        self.register_buffer("centres", class_centres(num_classes, num_bits, torch.default_generator))
        coins = torch.randint(2, (num_bits,), generator=torch.Generator().manual_seed(0))
        self.register_buffer("casting_votes", coins - 0.5, persistent=False)

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        bits = multi_hot(labels, len(self.centres)) @ self.centres + self.casting_votes > 0
        # (tanh x + 1) / 2 = sigmoid 2x
        central = binary_cross_entropy_with_logits(2 * embeddings, bits.float())
        return central + self.quantisation_weight * (embeddings.tanh().abs() - 1).square().mean()
