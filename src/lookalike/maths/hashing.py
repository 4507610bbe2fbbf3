"""Projections whose signs make a code, and class centres for codes to be trained towards."""

import torch
from scipy.linalg import hadamard
from torch import Tensor

from lookalike.maths.spectrum import Spectrum

MAX_BITS = 4096
ITQ_ITERATIONS = 50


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
    """(num_classes, num_bits) of -1 and 1: Hadamard rows where enough exist, else random balanced codes."""
    if num_bits.bit_count() == 1 and num_classes <= 2 * num_bits:
        rows = torch.from_numpy(hadamard(num_bits)).float()
        return torch.cat([rows, -rows])[:num_classes]
    places = torch.rand(num_classes, num_bits, generator=generator).argsort(dim=1)
    return torch.where(places < num_bits // 2, -1.0, 1.0)
