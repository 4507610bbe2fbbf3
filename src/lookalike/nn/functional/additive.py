"""Additive quantisation (Babenko and Lempitsky, 2014): a vector is the sum of one of 16 centres from each part.

`centres` are (parts, 16, dim), and `codes` (count, parts) say which centre each part gave.
"""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, one_hot

NUM_CENTRES = 16
_AXES = NUM_CENTRES // 2  # a part starts as the two ends of each of its axes
_OVERLAP = 2.0  # in parts. A search with a narrow beam cannot undo a choice that lies much further back.
_FINEST = 1e-3  # of the mean variance: a narrow beam gets no closer, however many bits there are


def water_level(variances: Tensor, bits: float) -> float:
    """The least error for each axis that `bits` allow on Gaussian vectors. Axes that vary less get no bit.

    This is reverse water-filling. `variances` are positive, with the largest first.
    """
    counts = torch.arange(1, len(variances) + 1)
    levels = ((variances.log2().cumsum(0) - 2 * bits) / counts).exp2()
    return float(max(levels[levels < variances][-1], _FINEST * variances.mean()))


def gaussian_centres(variances: Tensor, level: float, num_parts: int, generator: torch.Generator) -> Tensor:
    """Centres for Gaussian vectors, which need no data and so fit unseen vectors as well as seen ones.

    The parts go from the first axes to the last, as many on each as it is due bits, and each overlaps the next.
    """
    coded = (variances - level).clamp(min=0)
    bits = (variances / level).log2().clamp(min=0)
    places = (bits.cumsum(0) - bits / 2) / bits.sum() * num_parts
    nearness = (-(places - torch.arange(num_parts)[:, None, None] - 0.5).abs() / _OVERLAP).exp() + 1e-4
    axes = torch.randn(num_parts, _AXES, len(variances), generator=generator) * nearness
    for _ in range(3):  # as far from each other as their number allows
        axes = _orthonormal(_with_energy(axes, coded / variances).flatten(0, 1)).view_as(axes)
        axes = _orthonormal(axes * nearness**0.2)
    axes = _with_energy(axes, _AXES * coded)
    return torch.cat([axes, -axes], dim=1)


def look_ahead(centres: Tensor, precisions: Tensor) -> tuple[Tensor, Tensor]:
    """What `BeamSearch` needs to minimise the sum of `precisions` (dim,) times the squared errors.

    Half-way through, a remainder is no worse for being long in directions that later parts will reach. So the
    search takes those parts for Gaussian noise, and measures a remainder by its Mahalanobis distance under it.

    Returns:
        Each part's centres times the precision matrix that holds after it, (parts, 16, dim), and the
        (parts, 16, 16) matrices that lead from one part's distance to the next one's, by Woodbury's identity.
    """
    precision = precisions.double().diag()
    probes, corrections = [], []
    for part in centres.double().flip(0):
        probes.append(part @ precision)
        corrections.append((NUM_CENTRES * torch.eye(NUM_CENTRES) + probes[-1] @ part.T).inverse())
        precision = precision - probes[-1].T @ corrections[-1] @ probes[-1]
    return torch.stack(probes[::-1]).float(), torch.stack(corrections[::-1]).float()


def decode(codes: Tensor, centres: Tensor) -> Tensor:
    offsets = NUM_CENTRES * torch.arange(len(centres), device=codes.device)
    return embedding_bag(codes + offsets, centres.flatten(0, 1), mode="sum")


def refit(vectors: Tensor, codes: Tensor, start: Tensor, prior: float) -> Tensor:
    """Centres that fit the coded vectors better. Each also counts its place in `start` as `prior` vectors."""
    moves = torch.zeros_like(start)
    errors = vectors - decode(codes, start)
    for _ in range(2):
        for move, chosen in zip(moves, codes.T, strict=True):
            members = one_hot(chosen, NUM_CENTRES).T.float()
            step = (members @ errors - prior * move) / (members.sum(dim=1, keepdim=True) + prior)
            move += step
            errors -= step[chosen]
    return start + moves


def _with_energy(axes: Tensor, energies: Tensor) -> Tensor:
    """Scales the centres so that their squares in each dimension add up to that dimension's energy."""
    return axes * (energies / axes.square().sum(dim=(0, 1)).clamp(min=1e-20)).sqrt()


def _orthonormal(matrices: Tensor) -> Tensor:
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    return left @ right
