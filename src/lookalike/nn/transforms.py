"""Steps from vectors to vectors that several heads share."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from lookalike.nn.functional.projections import Spectrum

# Below this many vectors, the mean alone is mostly one of them, and centring would erase that one.
FEWEST_TO_WHITEN = 32
_MOST_DAMPED_AXES = 1024


class WeightedParts(nn.Module):
    """Joins vectors that lie side by side: each to unit length and weighted, then the whole to unit length."""

    def __init__(self, sizes: Sequence[int], weights: Sequence[float]) -> None:
        super().__init__()
        self.sizes = list(sizes)
        self.weights = list(weights)
        self.dim = sum(size for size, weight in zip(sizes, weights, strict=True) if weight)

    def forward(self, features: Tensor) -> Tensor:
        parts = zip(self.weights, features.split(self.sizes, dim=-1), strict=True)
        return normalize(torch.cat([weight * normalize(part, dim=-1) for weight, part in parts if weight], -1), dim=-1)


class WithinClassWhitening(nn.Module):
    """The `layers.dim` numbers that `layers` gives: centred, damped (`Spectrum.damping`), and at unit length."""

    mean: Tensor
    damping: Tensor

    def __init__(self, layers: Any) -> None:
        super().__init__()
        self.layers = layers
        self.dim = layers.dim
        self.register_buffer("mean", torch.zeros(self.dim))
        self.register_buffer("damping", torch.zeros(min(self.dim, _MOST_DAMPED_AXES), self.dim))

    def forward(self, features: Tensor) -> Tensor:
        centred = self.layers(features) - self.mean
        return normalize(centred - centred @ self.damping.T @ self.damping)

    def undamped(self, features: Tensor) -> Tensor:
        """Centred features without the damping, for the loss that trains the backbone."""
        return normalize(self.layers(features) - self.mean * (self.mean >= 0).all())

    def assign(self, mean: Tensor, damping: Tensor) -> None:
        self.mean.copy_(mean)
        self.damping.zero_()[: len(damping)] = damping[: len(self.damping)]


class Projection(nn.Module):
    """Subtracts a mean and multiplies by a (dim, size) matrix. With no `dim`, vectors pass unchanged."""

    mean: Tensor
    matrix: Tensor

    def __init__(self, size: int, dim: int | None = None) -> None:
        super().__init__()
        self.size = size
        self.dim = dim
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("matrix", torch.zeros(dim or 0, size))

    def forward(self, vectors: Tensor) -> Tensor:
        return vectors if self.dim is None else (vectors - self.mean) @ self.matrix.T

    @property
    def output_size(self) -> int:
        return self.dim or self.size

    def assign(self, mean: Tensor, matrix: Tensor) -> None:
        self.mean, self.matrix, self.dim = (mean.to(self.mean), matrix.to(self.matrix).contiguous(), len(matrix))

    def whiten(self, spectrum: Spectrum, dim: int, shrinkage: float) -> str | None:
        """Fits this projection as a PCA whitening. Returns a note for the user if too few vectors forced a gentler one.

        Plain whitening of n vectors with about n components would make every pair equally alike.
        """
        count, dim = spectrum.count, min(dim, self.size)
        if count < FEWEST_TO_WHITEN or spectrum.rank < 2:
            return (
                f"Whitening needs {FEWEST_TO_WHITEN} different images or more, and had {count}: "
                f"descriptors are not whitened, and keep all {self.size} dimensions."
            )
        scarce = count < 2 * dim and (shrinkage < 1 or spectrum.rank < dim)
        shrinkage = max(shrinkage, 1.0) if scarce else shrinkage
        self.assign(spectrum.mean, spectrum.whitening(dim, shrinkage))
        if scarce:
            return (
                f"{count} images are few to whiten {dim} dimensions: "
                f"descriptors have {self.dim}, whitened gently (shrinkage {shrinkage:g})."
            )
        return None
