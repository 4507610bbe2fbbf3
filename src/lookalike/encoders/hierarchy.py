"""A class hierarchy inside a head."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lookalike.maths.hierarchy import ClassSimilarity


class Hierarchy(nn.Module):
    """Holds a `ClassSimilarity`, or the whole `matrix` of an earlier release. It takes the shapes of what it loads."""

    lineages: Tensor
    weight: Tensor
    matrix: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("lineages", torch.zeros(0, 0, dtype=torch.int64))
        self.register_buffer("weight", torch.zeros(()))
        self.register_buffer("matrix", torch.zeros(0, 0))
        self.register_load_state_dict_pre_hook(_take_shapes)

    def assign(self, similarity: ClassSimilarity) -> None:
        self.lineages = torch.from_numpy(similarity.lineages)
        self.weight.fill_(similarity.weight)

    @property
    def similarity(self) -> ClassSimilarity | np.ndarray:
        if len(self.matrix):
            return self.matrix.cpu().numpy()
        return ClassSimilarity(self.lineages.cpu().numpy(), self.weight.item())

    def forward(self, probabilities: Tensor) -> Tensor:
        """(batch, classes): the probabilities times the similarity matrix, and 1 at most."""
        if len(self.matrix):
            return (probabilities @ self.matrix.T).clamp(max=1)
        lengths = (self.lineages > 0).sum(dim=1).sqrt()
        # A lineage's members are numbered from 1, so no number is above the count of all places.
        by_member = probabilities.new_zeros(probabilities.shape[0], self.lineages.numel() + 1)
        for members in self.lineages.T:
            shares = probabilities / lengths * (members > 0)
            by_member = by_member.scatter_add(1, members.expand_as(shares), shares)
        cosines = sum(by_member[:, members] for members in self.lineages.T) / lengths
        return probabilities.lerp(cosines, self.weight).clamp(max=1)


def _take_shapes(hierarchy: Hierarchy, state: Mapping[str, Tensor], prefix: str, *_: Any) -> None:
    for name in ("lineages", "matrix"):
        if prefix + name in state:
            setattr(hierarchy, name, getattr(hierarchy, name).new_empty(state[prefix + name].shape))
