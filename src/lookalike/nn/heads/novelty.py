"""A whitening that was fitted on an index's own photos, and knows a picture of another kind.

Whitening keeps the directions in which those photos vary, and scales what is left to unit length. An aeroplane then
looks like some grocery. What the whitening has dropped tells the two apart.
"""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from lookalike.nn.functional.projections import Spectrum
from lookalike.nn.heads.descriptor import DescriptorHead
from lookalike.nn.transforms import Projection

_FOLDS, _MOST_HELD_OUT, _USUAL_SHARE = 5, 2000, 0.95


class NoveltyHead(DescriptorHead):
    """Lowers the scores of a query that is unlike the indexed images, by an `exponent` that keeps their order.

    Args:
        num_axes: a picture's *remainder* is its distance from the span of this many of the whitening's axes.
        tolerance: the exponent rises by `slope`, up to `most`, from this many times the remainder that few of the
            index's own photos exceed when they are left out of the fit.
    """

    def __init__(
        self,
        aggregation: nn.Module,
        whitening: Projection,
        num_axes: int,
        tolerance: float = 1.1,
        slope: float = 10.0,
        most: float = 4.0,
    ) -> None:
        super().__init__(aggregation, whitening)
        self.num_axes, self.tolerance, self.slope, self.most = num_axes, tolerance, slope, most
        self.usual_remainder: Tensor
        self.register_buffer("usual_remainder", torch.ones(1))

    @classmethod
    def fitted(cls, aggregation: nn.Module, whitening: Projection, vectors: Tensor) -> Self:
        """Returns the head, fitted on the `vectors` that its whitening was fitted on."""
        num_axes = min(len(vectors) // 2, whitening.size // 2, whitening.output_size)
        vectors, remainders = vectors[:_MOST_HELD_OUT], []
        for fold in range(_FOLDS):
            is_held_out = torch.arange(len(vectors)) % _FOLDS == fold
            others = Spectrum.from_vectors(vectors[~is_held_out])
            remainders.append(_remainders(vectors[is_held_out] - others.mean, others.axes[:num_axes]))
        head = cls(aggregation, whitening, num_axes)
        head.usual_remainder.fill_(torch.cat(remainders).quantile(_USUAL_SHARE).clamp(min=1e-3))
        return head

    def outputs(self, features: Tensor) -> dict[str, Tensor]:
        return super().outputs(features) | {"exponent": self.exponents(features)}

    def exponents(self, features: Tensor) -> Tensor:
        axes = normalize(self.whitening.matrix[: self.num_axes])
        novelty = _remainders(self.aggregation(features) - self.whitening.mean, axes) / self.usual_remainder
        return (1 + self.slope * (novelty - self.tolerance)).clamp(1.0, self.most)


def _remainders(centred: Tensor, axes: Tensor) -> Tensor:
    return (centred - centred @ axes.T @ axes).norm(dim=1)
