"""Poolings turn feature maps (batch, channels, height, width) into vectors (batch, channels).

Every function here whose name ends in `_pool` can be chosen with `model.pooling`.
"""

from collections.abc import Callable

import torch
from torch import Tensor

EPSILON = 1e-6


def sum_pool(maps: Tensor) -> Tensor:
    return maps.sum(dim=(2, 3))


def spoc_pool(maps: Tensor) -> Tensor:
    """Sum pooling under a Gaussian centre prior (Babenko and Lempitsky, 2015)."""
    return sum_pool(maps * centre_prior(*maps.shape[2:]).to(maps))


def max_pool(maps: Tensor) -> Tensor:
    return maps.amax(dim=(2, 3))


def mean_max_pool(maps: Tensor) -> Tensor:
    return maps.mean(dim=(2, 3)) + max_pool(maps)


def gem_pool(maps: Tensor, p: float | Tensor = 3.0) -> Tensor:
    """The generalised mean (Radenović et al., 2018). Tokens can be negative, hence the clamp."""
    return maps.clamp(min=EPSILON).pow(p).mean(dim=(2, 3)).pow(1 / p)


def crow_pool(maps: Tensor) -> Tensor:
    """Sum pooling that favours strong cells and rarely active channels (Kalantidis et al., 2016)."""
    maps = maps.clamp(min=0)
    strength = maps.sum(dim=1, keepdim=True)
    spatial_weights = (strength / strength.norm(dim=(2, 3), keepdim=True).clamp(min=EPSILON)).sqrt()
    activity = (maps > 0).to(maps).mean(dim=(2, 3)).clamp(min=EPSILON)
    channel_weights = (activity.sum(dim=1, keepdim=True) / activity).log()
    return channel_weights * sum_pool(maps * spatial_weights)


def centre_prior(height: int, width: int) -> Tensor:
    """(height, width) weights. Sigma is a third of the way from the centre to the nearest edge."""
    rows = torch.arange(height) - (height - 1) / 2
    columns = torch.arange(width) - (width - 1) / 2
    sigma = min(height, width) / 6
    return torch.exp(-(rows[:, None] ** 2 + columns**2) / (2 * sigma**2))


def pool_adaptively(pool: Callable[[Tensor], Tensor], maps: Tensor) -> Tensor:
    """Adaptive average pooling. On Apple's MPS it runs on the CPU, as MPS refuses most sizes."""
    return pool(maps.cpu()).to(maps.device) if maps.device.type == "mps" else pool(maps)
