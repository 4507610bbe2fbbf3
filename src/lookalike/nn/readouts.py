"""Readouts take from a backbone's activations what a method needs. They hold nothing that is fitted."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import interpolate, normalize

from lookalike.errors import require_choice, require_count, require_number
from lookalike.nn.backbones.base import Activations
from lookalike.nn.functional import pooling
from lookalike.nn.functional.pooling import pool_adaptively
from lookalike.nn.functional.regions import channel_masks, pyramid_masks, pyramid_squares
from lookalike.nn.registry import registered

CHANNEL_REGIONS = 25


class Readout(Protocol):
    def __call__(self, activations: Activations) -> Tensor: ...


def find_pooling(name: str) -> Callable[..., Tensor]:
    """A function of `functional.pooling`, or a registered one, by its name with or without `_pool`."""
    own = {key.removesuffix("_pool"): function for key, function in vars(pooling).items() if key.endswith("_pool")}
    if isinstance(name, str) and name in own:
        return own[name]
    added = {key.removesuffix("_pool"): part for key, part in registered().items() if inspect.isfunction(part)}
    require_choice("model.pooling", name, [*own, *added])
    return added[name]


@dataclass(frozen=True)
class LastLayers:
    """The last two layers, side by side: (batch, size of fc6 + size of fc7)."""

    def __call__(self, activations: Activations) -> Tensor:
        return torch.cat(activations.layers, dim=1).float()


@dataclass(frozen=True)
class Pooled:
    """Each stage's map pooled to a unit vector, and perhaps the last layer, side by side: (batch, their sizes)."""

    pooling: str = "sum"
    stages: Sequence[int] = (-1,)
    options: Mapping[str, float] = field(default_factory=dict)
    with_last_layer: bool = False

    def __post_init__(self) -> None:
        _, *parameters = inspect.signature(self.function).parameters.values()
        defaults = {parameter.name: parameter.default for parameter in parameters}
        for option in self.options:
            require_choice("model.pooling_options", option, defaults)
            if isinstance(defaults[option], float):
                require_number(f"model.pooling_options.{option}", self.options[option], least=-math.inf)
        # Spelt out, so that a default and the same value typed in share one place in the cache.
        object.__setattr__(self, "options", defaults | dict(self.options))

    def __call__(self, activations: Activations) -> Tensor:
        return self.pool([activations.stage(stage) for stage in self.stages], activations.layers[-1])

    @property
    def function(self) -> Callable[..., Tensor]:
        return find_pooling(self.pooling)

    def pool(self, maps: Sequence[Tensor], last_layer: Tensor) -> Tensor:
        parts = [self.function(of_stage, **self.options) for of_stage in maps]
        if self.with_last_layer:
            parts.append(last_layer.float())
        return torch.cat([normalize(part) for part in parts], dim=1)


@dataclass(frozen=True)
class Maps:
    """A stage's map as it is, for a pooling in the head: (batch, channels, height, width)."""

    stage: int = -1

    def __call__(self, activations: Activations) -> Tensor:
        return activations.stage(self.stage).contiguous()


@dataclass(frozen=True)
class Cells:
    """A stage's local features at unit length: (batch, cells, channels). A row of zeros is no feature."""

    stage: int = -1

    def __call__(self, activations: Activations) -> Tensor:
        return normalize(activations.stage(self.stage).flatten(2).mT, dim=2)


@dataclass(frozen=True)
class RegionMaxima:
    """Each channel's maximum in each of R-MAC's squares, at unit length: (batch, squares, channels)."""

    stage: int = -1
    num_scales: int = 3

    def __post_init__(self) -> None:
        require_count("model.levels", self.num_scales, most=8)

    def __call__(self, activations: Activations) -> Tensor:
        maps = activations.stage(self.stage)
        squares = pyramid_squares(maps.shape[2], maps.shape[3], self.num_scales)
        return normalize(torch.stack([pooling.max_pool(maps[:, :, *square]) for square in squares], dim=1), dim=2)


@dataclass(frozen=True)
class Grids:
    """Several stages' maps, max-pooled to one size and stacked: (batch, their channels, side, side)."""

    stages: Sequence[int]
    side: int

    def __post_init__(self) -> None:
        require_count("model.grid", self.side, most=256)

    def __call__(self, activations: Activations) -> Tensor:
        pool = torch.nn.AdaptiveMaxPool2d(self.side)
        return torch.cat([pool_adaptively(pool, activations.stage(stage)) for stage in self.stages], dim=1)


@dataclass(frozen=True)
class BaseRegions:
    """What `pooled` gives for the whole image, and then for each of its regions: (batch, regions, size)."""

    pooled: Pooled
    kind: str  # "pyramid" or "channels"

    def __call__(self, activations: Activations) -> Tensor:
        stages = [activations.stage(stage) for stage in self.pooled.stages]
        images = zip(activations.layers[-1], *stages, strict=True)
        return torch.stack([self._of_image(maps, last_layer) for last_layer, *maps in images])

    def _of_image(self, maps: Sequence[Tensor], last_layer: Tensor) -> Tensor:
        last = maps[-1]
        masks = channel_masks(last, CHANNEL_REGIONS) if self.kind == "channels" else pyramid_masks(*last.shape[1:])[1:]
        masks = torch.cat([torch.ones_like(masks[:1]), masks]).to(last)[:, None]
        regions = [of_stage * interpolate(masks, of_stage.shape[1:]) for of_stage in maps]
        return self.pooled.pool(regions, last_layer.expand(len(masks), -1))
