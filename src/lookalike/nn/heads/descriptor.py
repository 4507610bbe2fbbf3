"""The head of every method that ends in a float descriptor, or in the signs of one's projection."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from lookalike.errors import LookalikeError, require_count, require_number
from lookalike.nn.aggregations import Pool
from lookalike.nn.backbones.base import Backbone
from lookalike.nn.encoder import Encoder, Extractor, Head
from lookalike.nn.readouts import LastLayers, Maps, Pooled, Readout
from lookalike.nn.registry import registered
from lookalike.nn.transforms import Projection, WeightedParts
from lookalike.parts import completed

LAST_LAYERS = "levels"  # as a value of model.pooling
_MOST_STAGES = 1000

Pooling = str | Callable[..., Any]


class DescriptorHead(Head):
    """Aggregate, whiten, scale to unit length; with `hashing`, project and keep the signs."""

    def __init__(
        self,
        aggregation: nn.Module,
        whitening: Projection,
        hashing: Projection | None = None,
        weighted_bits: bool = False,
    ) -> None:
        super().__init__()
        self.aggregation = aggregation
        self.whitening = whitening
        self.hashing = hashing
        self.weighted_bits = weighted_bits

    def forward(self, features: Tensor) -> Tensor:
        descriptors = self.descriptors(features)
        return descriptors if self.hashing is None else self.hashing(descriptors)

    def descriptors(self, features: Tensor) -> Tensor:
        return normalize(self.whitening(self.aggregation(features)), dim=-1)

    def inputs(self, features: Tensor) -> Tensor:
        is_read_first = isinstance(self.aggregation, nn.Sequential)
        return (self.aggregation[0] if is_read_first else self.aggregation)(features)  # type: ignore[index]

    def shorten(self, length: int) -> None:
        last = self.hashing or self.whitening
        last.assign(last.mean, (last.matrix if last.dim else torch.eye(last.size))[:length])

    def outputs(self, features: Tensor) -> dict[str, Tensor]:
        return {"descriptor" if self.hashing is None else "margins": self(features)}


def pooled_encoder(
    backbone: Backbone,
    pooling: Pooling,
    stages: Sequence[int] = (-1,),
    weights: Sequence[float] | None = None,
    scales: Sequence[float] = (1,),
    options: Mapping[str, float] | None = None,
    last_level_weight: float = 0.0,
    turned_weight: float = 0.0,
) -> Encoder:
    """`pooling` is a name for `find_pooling`, or `LAST_LAYERS`, or a function or module from maps to vectors."""
    backbone.require_maps("Pooling")
    _require_numbers("model.scales", scales, least=0.1)
    require_number("model.turned_weight", turned_weight, most=1)
    require_number("model.last_level_weight", last_level_weight, most=10)
    for stage in stages:
        require_count("model.stage", stage, least=-_MOST_STAGES)
    if inspect.isfunction(pooling) and pooling in registered().values():
        pooling = pooling.__name__.removesuffix("_pool")
    readout: Readout
    parts: WeightedParts | Pool
    if callable(pooling):
        if len(stages) > 1 or options or last_level_weight or list(scales) != [1] or turned_weight:
            raise LookalikeError(
                "A pooling that is passed in takes one stage and one view, and has its own options. "
                "To use it as the named ones, make it a function and `register` it."
            )
        readout, pooling = Maps(stages[0]), completed(pooling)
        parts = Pool(pooling, dim=pooling(readout(backbone.probe())).flatten(1).shape[1])
    elif pooling == LAST_LAYERS:
        readout, parts = LastLayers(), joined_layers(backbone, weights or (1, 1))
    else:
        activations = backbone.probe()
        readout = Pooled(pooling, stages, options or {}, with_last_layer=bool(last_level_weight))
        parts = _joined([activations.stage(stage).shape[1] for stage in stages], weights or [1] * len(stages))
        if last_level_weight:
            parts = WeightedParts([*parts.sizes, activations.layers[-1].shape[1]], [*parts.weights, last_level_weight])
    return Encoder(Extractor(backbone, readout, scales, turned_weight), DescriptorHead(parts, Projection(parts.dim)))


def pooled_features(backbone: Backbone, pooling: Pooling, layer_weights: Sequence[float]) -> tuple[Readout, Any]:
    """What a trainable head reads: a readout, and the module that makes a unit vector of its output."""
    encoder: Any = pooled_encoder(backbone, pooling, weights=layer_weights if pooling == LAST_LAYERS else None)
    return encoder.extractor.readout, encoder.head.aggregation


def joined_layers(backbone: Backbone, weights: Sequence[float], key: str = "model.weights") -> WeightedParts:
    return _joined([layer.shape[1] for layer in backbone.probe().layers], weights, key)


def _joined(sizes: Sequence[int], weights: Sequence[float], key: str = "model.weights") -> WeightedParts:
    _require_numbers(key, weights, least=0)
    if len(weights) != len(sizes):
        raise LookalikeError(f"{key} has {len(weights)} numbers for {len(sizes)} parts. Give one for each.")
    if not (parts := WeightedParts(sizes, weights)).dim:
        raise LookalikeError(f"{key}={list(weights)} leaves nothing of this backbone. Give its last layer a weight.")
    return parts


def _require_numbers(name: str, numbers: Sequence[float], least: float) -> None:
    if not isinstance(numbers, list | tuple) or not any(numbers):
        raise LookalikeError(f"{name}={numbers} does not work: give a list, such as '{name}=[1,0.5]'.")
    for number in numbers:
        require_number(name, number, least, most=10)
