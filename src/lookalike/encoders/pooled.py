"""Putting together the encoder of a pooled descriptor, whose whitening is yet to be fitted."""

from collections.abc import Mapping, Sequence

from lookalike.backbones import Backbone
from lookalike.encoders.descriptor_head import DescriptorHead
from lookalike.encoders.encoder import Encoder
from lookalike.encoders.extractor import Extractor
from lookalike.encoders.readouts import Levels, Pooled, Readout
from lookalike.encoders.transforms import Projection, WeightedParts
from lookalike.errors import LookalikeError, require_number

LEVELS = "levels"


def pooled_encoder(
    backbone: Backbone,
    pooling: str,
    stages: Sequence[int] = (-1,),
    weights: Sequence[float] | None = None,
    scales: Sequence[float] = (1,),
    options: Mapping[str, float] | None = None,
    last_level_weight: float = 0.0,
    turned_weight: float = 0.0,
) -> Encoder:
    """`pooling` names a function of `maths.pooling`, or is "levels" for the features that HDSH reads."""
    backbone.require_maps("Pooling")
    _require_numbers("model.scales", scales, least=0.1)
    require_number("model.turned_weight", turned_weight, most=1)
    readout: Readout
    if pooling == LEVELS:
        readout, parts = Levels(), joined_levels(backbone, weights or (1, 1))
    else:
        require_number("model.last_level_weight", last_level_weight, most=10)
        activations = backbone.probe()
        readout = Pooled(pooling, stages, options or {}, with_last_level=bool(last_level_weight))
        parts = _joined([activations.stage(stage).shape[1] for stage in stages], weights or [1] * len(stages))
        if last_level_weight:
            parts = WeightedParts([*parts.sizes, activations.levels[-1].shape[1]], [*parts.weights, last_level_weight])
    return Encoder(Extractor(backbone, readout, scales, turned_weight), DescriptorHead(parts, Projection(parts.dim)))


def joined_levels(backbone: Backbone, weights: Sequence[float], key: str = "model.weights") -> WeightedParts:
    return _joined([level.shape[1] for level in backbone.probe().levels], weights, key)


def _joined(sizes: Sequence[int], weights: Sequence[float], key: str = "model.weights") -> WeightedParts:
    _require_numbers(key, weights, least=0)
    if len(weights) != len(sizes):
        raise LookalikeError(f"{key} has {len(weights)} numbers for {len(sizes)} parts. Give one for each.")
    return WeightedParts(sizes, weights)


def _require_numbers(name: str, numbers: Sequence[float], least: float) -> None:
    if not isinstance(numbers, list | tuple) or not any(numbers):
        raise LookalikeError(f"{name}={numbers} does not work: give a list, such as '{name}=[1,0.5]'.")
    for number in numbers:
        require_number(name, number, least, most=10)
