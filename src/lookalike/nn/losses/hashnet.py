"""HashNet: deep learning to hash by continuation (Cao et al., ICCV 2017)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from lookalike.nn.losses.targets import mean_where
from lookalike.relevance import relevant


class HashNetLoss(nn.Module):
    """DPSH's likelihood on tanh(beta embeddings), with half the weight on similar pairs (Cao et al., 2017).

    Args:
        scale: what the dot product of two equal codes counts as, whatever their length.
        steps_per_stage: in the nth stage, beta is the root of n. So tanh approaches the sign.

    Example:
        ```python
        model = DeepHashing(num_bits=48, loss=HashNetLoss())
        ```
    """

    pairwise = True
    steps: Tensor

    def __init__(self, scale: float = 10.0, steps_per_stage: int = 200) -> None:
        super().__init__()
        self.scale = scale
        self.steps_per_stage = steps_per_stage
        self.register_buffer("steps", torch.zeros((), dtype=torch.long))

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        codes = torch.tanh((1 + self.steps // self.steps_per_stage).sqrt() * embeddings)
        self.steps += self.training
        logits, similar = self.scale / codes.shape[1] * codes @ codes.T, relevant(labels, labels)
        return mean_where(softplus(-logits), similar) + mean_where(softplus(logits), ~similar)
