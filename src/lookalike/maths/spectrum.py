"""Principal components, from streamed sums or from the vectors themselves. All in float64."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

# Variance below this share of the largest is rounding noise of float32 features.
_NOISE = 1e-9


@dataclass(frozen=True)
class Spectrum:
    count: int
    mean: Tensor  # (size,)
    axes: Tensor  # (rank, size): unit rows, the largest variance first
    variances: Tensor  # (rank,)

    @classmethod
    def from_sums(cls, count: int, total: Tensor, outer_products: Tensor) -> Self:
        mean = total / count
        variances, columns = torch.linalg.eigh(outer_products / count - torch.outer(mean, mean))
        return cls._without_noise(count, mean, columns.T.flip(0), variances.flip(0))

    @classmethod
    def from_vectors(cls, vectors: Tensor) -> Self:
        """Where (count, size) vectors are longer than they are many, no covariance matrix is built."""
        vectors = vectors.double()
        if len(vectors) >= vectors.shape[1]:
            return cls.from_sums(len(vectors), vectors.sum(dim=0), vectors.T @ vectors)
        mean = vectors.mean(dim=0)
        centred = vectors - mean
        variances, mixes = torch.linalg.eigh(centred @ centred.T / len(vectors))
        axes = torch.nn.functional.normalize(mixes.T.flip(0) @ centred, dim=1)
        return cls._without_noise(len(vectors), mean, axes, variances.flip(0))

    @classmethod
    def _without_noise(cls, count: int, mean: Tensor, axes: Tensor, variances: Tensor) -> Self:
        floor = _NOISE * max(float(variances[0]), _NOISE**0.5 * float(mean @ mean))
        rank = min(int((variances > floor).sum()), count - 1)
        axes = axes[:rank]
        # An axis and its negative are equally valid; fixing the sign makes a fit repeatable.
        signs = axes.gather(1, axes.abs().argmax(dim=1, keepdim=True)).sign()
        return cls(count, mean, axes * signs, variances[:rank])

    @property
    def rank(self) -> int:
        return len(self.variances)

    def whitening(self, dim: int, shrinkage: float = 0.0) -> Tensor:
        """A (dim, size) projection. `shrinkage` times the mean variance is added to each variance."""
        return self.axes[:dim] / (self.variances[:dim, None] + shrinkage * self.variances.mean()).sqrt()

    def damping(self, knee: float) -> Tensor:
        """D, of shape (rank, size), such that x - x D'D shrinks each axis by sqrt(1 + variance / knee).

        A whitening that leaves alone the directions that the data never showed. `knee` is in mean variances.
        """
        mean_variance = self.variances.sum() / len(self.mean)
        kept = (1 + self.variances / (knee * mean_variance)).rsqrt()
        return self.axes * (1 - kept[:, None]).sqrt()


def completed_axes(axes: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """(count, size): the first of these unit rows, then random ones at right angles to them, and zeros past the size.

    A few images span few directions, and new ones differ in the others too.
    """
    size = axes.shape[1]
    random = torch.randn(max(min(count, size) - len(axes), 0), size, generator=generator, dtype=axes.dtype)
    rows = torch.linalg.qr(torch.cat([axes[:count], random]).T).Q.T
    return torch.cat([rows, rows.new_zeros(count - len(rows), size)])
