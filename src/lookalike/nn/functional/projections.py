"""Principal components in float64, projections whose signs make a code, and class centres for codes."""

from dataclasses import dataclass
from typing import Self

import torch
from scipy.linalg import hadamard
from torch import Tensor

# Variance below this share of the largest is rounding noise of float32 features.
_NOISE = 1e-9

MAX_BITS = 4096
ITQ_ITERATIONS = 50
_REDRAWS, _MOST_SPREAD = 30, 2000  # more classes than that only get distinct centres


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
        """The PCA of (count, size) vectors. If `size` exceeds `count`, no covariance matrix is built."""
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
    # QR gives each row the sign of one entry. For a channel that is always 0, rounding errors would decide that.
    axes = axes[:count].where(axes[:count].abs() > _NOISE, 0)
    rows = torch.linalg.qr(torch.cat([axes, random]).T).Q.T
    return torch.cat([rows, rows.new_zeros(count - len(rows), size)])


def lsh(size: int, num_bits: int, generator: torch.Generator) -> Tensor:
    """(num_bits, size) random hyperplanes (Charikar, 2002)."""
    return torch.randn(num_bits, size, generator=generator, dtype=torch.float64)


def itq(vectors: Tensor, num_bits: int, generator: torch.Generator) -> Tensor:
    """(num_bits, size): PCA, then the rotation that loses least to the sign (Gong and Lazebnik, 2011).

    PCA gives no more axes than the data's rank. Further random rotations of them supply the other bits.
    """
    spectrum = Spectrum.from_vectors(vectors)
    axes = spectrum.axes[:num_bits]
    if len(axes) < 2:
        return lsh(vectors.shape[1], num_bits, generator)
    rotations = [itq_rotation((vectors - spectrum.mean) @ axes.T, generator)]
    while len(rotations) * len(axes) < num_bits:
        rotations.append(random_rotation(len(axes), generator))
    return torch.cat(rotations, dim=1).T[:num_bits] @ axes


def orthogonal_planes(size: int, num_bits: int, generator: torch.Generator) -> Tensor:
    """(num_bits, size) random hyperplanes, at right angles in blocks of `size` (Ji et al., 2012)."""
    return torch.cat([torch.linalg.qr(block.T).Q.T for block in lsh(size, num_bits, generator).split(size)])


def itq_rotation(projected: Tensor, generator: torch.Generator) -> Tensor:
    """Alternates between the codes that fit a rotation best, and the rotation that fits them best."""
    rotation = random_rotation(projected.shape[1], generator)
    for _ in range(ITQ_ITERATIONS):
        left, _, right = torch.linalg.svd(projected.T @ (projected @ rotation).sign())
        rotation = left @ right
    return rotation


def random_rotation(size: int, generator: torch.Generator) -> Tensor:
    return torch.linalg.qr(lsh(size, size, generator)).Q


def class_centres(num_classes: int, num_bits: int, generator: torch.Generator) -> Tensor:
    """(num_classes, num_bits) of -1 and 1: Hadamard rows where enough exist, else random balanced codes.

    Those are drawn again until over a quarter of the bits part any two, or as many as will.
    """
    if num_bits.bit_count() == 1 and num_classes <= 2 * num_bits:
        rows = torch.from_numpy(hadamard(num_bits)).float()
        return torch.cat([rows, -rows])[:num_classes]
    centres = _balanced_codes(num_classes, num_bits, generator)
    for least in range(num_bits // 4 + 1 if num_classes <= _MOST_SPREAD else 0, 0, -1):
        for _ in range(_REDRAWS):
            too_near = (centres @ centres.T > num_bits - 2 * least).tril(-1).any(dim=1)
            if not too_near.any():
                return centres
            centres[too_near] = _balanced_codes(int(too_near.sum()), num_bits, generator)
    if len(centres.unique(dim=0)) < num_classes:  # balanced codes are too few, so any will do
        low_bits = min(num_bits, (num_classes - 1).bit_length())
        numbers = torch.randperm(2**low_bits, generator=generator)[torch.arange(num_classes) % 2**low_bits]
        centres[:, :low_bits] = 2.0 * (numbers[:, None] >> torch.arange(low_bits) & 1) - 1
    return centres


def _balanced_codes(count: int, num_bits: int, generator: torch.Generator) -> Tensor:
    places = torch.rand(count, num_bits, generator=generator).argsort(dim=1)
    return torch.where(places < num_bits // 2, -1.0, 1.0)
