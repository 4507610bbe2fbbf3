"""An encoder's parts as JSON: each part's class, and the arguments that build it again.

A part keeps each argument of its constructor in an attribute of the same name, or is registered.
"""

import inspect
import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from lookalike.errors import LookalikeError
from lookalike.images.preprocess import CROP_SHARE, Preprocessing
from lookalike.nn import aggregations, readouts, transforms
from lookalike.nn.backbones import BACKBONE_CLASSES
from lookalike.nn.encoder import Encoder, Extractor
from lookalike.nn.functional import pooling
from lookalike.nn.heads.code import CodeHead
from lookalike.nn.heads.descriptor import DescriptorHead
from lookalike.nn.heads.hdsh import HdshHead
from lookalike.nn.heads.novelty import NoveltyHead
from lookalike.nn.heads.quantised import QuantisedHead, WithClass, WithLabels
from lookalike.nn.quantisers import AdditiveQuantiser, ProductQuantiser
from lookalike.nn.registry import GIVEN_ARGUMENTS, how_to_register, registered

_FACTORIES = {torch.empty, torch.zeros, torch.ones, torch.full, torch.eye, torch.rand, torch.randn, torch.arange}
_SPARE_NUMBERS = 20_000_000  # for a classifier that is built and then dropped
_NUMBERS_A_TENSOR = 5000  # so that endless small layers end too

# These classes' names and constructor arguments are part of the format.
_PARTS = (
    *(Encoder, Extractor, Preprocessing, DescriptorHead, NoveltyHead, HdshHead, CodeHead),
    *(QuantisedHead, WithClass, WithLabels, AdditiveQuantiser, ProductQuantiser),
    *(readouts.LastLayers, readouts.Pooled, readouts.Maps, readouts.Cells, readouts.RegionMaxima, readouts.Grids),
    *(transforms.WithinClassWhitening, transforms.Projection, transforms.WeightedParts),
    *(aggregations.BagOfFeatures, aggregations.Vlad, aggregations.FisherVector, aggregations.Triangulation),
    *(aggregations.RegionSum, aggregations.LayerFusion, aggregations.GeM, aggregations.Pool),
)

_OWN, _TORCH = "lookalike.", "torch.nn."
_STORED_NAMES = {"WithinClassWhitening": "Damping"}
_NOT_ARGUMENTS = ("device", "dtype")
# Arguments that came after format 3 are stored only where they differ from this, so that descriptions stay equal.
_LATER_ARGUMENTS = {Preprocessing: {"crop_share": CROP_SHARE}}


class AllocationLimit(TorchFunctionMode):
    """Within it, this thread can make tensors of a few times the `stored` numbers."""

    def __init__(self, stored: int) -> None:
        super().__init__()
        self.left = 3 * stored + _SPARE_NUMBERS

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _FACTORIES:
            self.left -= function(*args, **(kwargs or {}) | {"device": "meta"}).numel() + _NUMBERS_A_TENSOR
            if self.left < 0:
                raise ValueError("it describes a larger model than it holds")
        return function(*args, **kwargs or {})


def own_parts() -> dict[str, Any]:
    poolings = [function for name, function in vars(pooling).items() if name.endswith("_pool")]
    return {class_name(part): part for part in (*_PARTS, *BACKBONE_CLASSES, *poolings)}


class UnknownPart(LookalikeError):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name

    def __str__(self) -> str:
        return (
            f"it holds {self.name}, which is no part of Lookalike, and is not registered. {how_to_register(self.name)}"
        )


def class_name(cls: Any) -> str:
    """Without the module, so that moving a class does not orphan stored files."""
    if vars(nn).get(cls.__name__, ...) is cls:
        return _TORCH + cls.__name__
    return _OWN + _STORED_NAMES.get(cls.__name__, cls.__name__) if cls.__module__.startswith(_OWN) else cls.__name__


def describe(part: Any) -> Any:
    """`arguments` is None for a part that does not tell them."""
    if isinstance(part, str | int | float | None):
        return part
    if isinstance(part, Mapping):
        try:
            return {"mapping": json.loads(json.dumps(dict(part)))}
        except TypeError:
            return {"class": type(part).__name__, "arguments": None}
    if isinstance(part, list | tuple):
        return [describe(item) for item in part]
    if inspect.isfunction(part):
        return {"function": class_name(part)}
    if type(part) is nn.Sequential:
        return {"sequence": {name: describe(child) for name, child in part._modules.items()}}
    arguments = _arguments(part)
    described = arguments and {name: describe(value) for name, value in arguments.items()}
    return {"class": class_name(type(part)), "arguments": described}


def rebuild(description: Any, own: Mapping[str, Any]) -> Any:
    """Builds only our `own` parts, torch's layers and what is registered: nothing that a file names is imported."""
    if isinstance(description, list):
        return [rebuild(item, own) for item in description]
    if not isinstance(description, dict):
        return description
    if "mapping" in description:
        return description["mapping"]
    if "sequence" in description:
        sequence = nn.Sequential()
        for name, child in description["sequence"].items():
            sequence.add_module(name, rebuild(child, own))
        return sequence
    if "function" in description:
        return _find(description["function"], own)
    cls = _find(description["class"], own)
    if description["arguments"] is None:
        raise LookalikeError(
            f"it holds {description['class']} without the arguments that build it. Register that class before it is "
            "used, and give it only named arguments"
        )
    return cls(**{name: rebuild(value, own) for name, value in description["arguments"].items()})


def is_all_ours(description: Any) -> bool:
    if not isinstance(description, dict) or "mapping" in description:
        return not isinstance(description, list) or all(map(is_all_ours, description))
    name, parts = description.get("class") or description.get("function"), description.get("sequence")
    children = (description.get("arguments") or parts or {}).values()
    return (name is None or name.startswith(_OWN) or name == f"{_TORCH}Linear") and all(map(is_all_ours, children))


def _find(name: str, own: Mapping[str, Any]) -> Any:
    layer = getattr(nn, name.removeprefix(_TORCH), None) if name.startswith(_TORCH) else None
    if inspect.isclass(layer) and issubclass(layer, nn.Module):
        return layer
    short = name.removeprefix(_OWN)  # format 1 put it before every name
    if (found := own.get(name) or own.get(short) or registered().get(short)) is None:
        raise UnknownPart(name)
    return found


def _arguments(part: Any) -> dict[str, Any] | None:
    if isinstance(part, Tensor | type):
        return None
    is_torchs = class_name(type(part)).startswith(_TORCH)
    parameters = inspect.signature(type(part).__init__).parameters
    given, arguments = getattr(part, GIVEN_ARGUMENTS, {}), {}
    for name, parameter in list(parameters.items())[1:]:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            if given.get(name):
                return None
        elif is_torchs and name in _NOT_ARGUMENTS:
            continue
        elif is_torchs and name == "bias":
            arguments[name] = part.bias is not None
        elif name in given or hasattr(part, name):
            arguments[name] = given[name] if name in given else getattr(part, name)
        else:
            return None
    implied = _LATER_ARGUMENTS.get(type(part), {})
    return {name: value for name, value in arguments.items() if name not in implied or value != implied[name]}
