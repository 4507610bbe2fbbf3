"""Adaptive pooling on any device."""

from collections.abc import Callable

from torch import Tensor


def pool_adaptively(pool: Callable[[Tensor], Tensor], maps: Tensor) -> Tensor:
    """Apple's MPS refuses a size that does not divide the map's, so there this step runs on the CPU."""
    return pool(maps.cpu()).to(maps.device) if maps.device.type == "mps" else pool(maps)
