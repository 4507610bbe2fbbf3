"""Loading weights strictly: a failure is an error, never a random start."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lookalike.errors import LookalikeError, first_line
from lookalike.nn.backbones.base import Backbone

PRETRAINED, RANDOM = "pretrained", "random"

# Where training scripts put the weights beside their other state. The plain weights come before an average.
_USUAL_KEYS = ("state_dict", "model_state_dict", "model", "module", "net", "network", "weights")


@contextmanager
def fetching(name: str) -> Iterator[None]:
    """Turns any failure of a download into one error that says what to do."""
    try:
        yield
    except LookalikeError:
        raise
    except Exception as error:
        raise LookalikeError(
            f"The pretrained backbone {name} could not be loaded ({first_line(error)}). "
            "Check the name and the connection, or give a local file as backbone.weights=FILE."
        ) from error


def read_weights(path: str) -> Mapping[str, Tensor]:
    file = Path(path).expanduser()
    if not file.is_file():
        raise LookalikeError(f"backbone.weights={path}: no such file. Give a file, {PRETRAINED} or {RANDOM}.")
    try:
        if file.suffix == ".safetensors":
            from safetensors.torch import load_file

            return load_file(file)
        content = torch.load(file, map_location="cpu", weights_only=True)
        return _state_dict_in(content)
    except Exception as error:
        raise LookalikeError(
            f"{path} is not a weights file. Give a .safetensors file, or a state dict saved by torch.save."
        ) from error


def _state_dict_in(content: Any) -> dict[str, Tensor]:
    """The state dict itself, or the one inside a training script's checkpoint."""
    if content and all(isinstance(value, Tensor) for value in content.values()):
        return dict(content)
    inner = [key for key in content if _holds_tensors(content[key])]
    return _state_dict_in(content[next((key for key in _USUAL_KEYS if key in inner), inner[0])])


def _holds_tensors(value: object) -> bool:
    """Whether it is a state dict, or has one inside. An optimiser's state is none: its keys are numbers."""
    if not isinstance(value, Mapping):
        return False
    return any(
        isinstance(key, str) and (isinstance(part, Tensor) or _holds_tensors(part)) for key, part in value.items()
    )


def load_strictly(backbone: Backbone, weights: Mapping[str, Tensor], source: str, unused: tuple[str, ...]) -> None:
    """Loads all weights. Only those whose names start with one of `unused`, as a classifier's, may be left over."""
    weights = _unwrapped(weights, backbone.network.state_dict().keys())
    try:
        backbone.import_file({name: value for name, value in weights.items() if not name.startswith(unused)})
    except (RuntimeError, LookupError, ValueError) as error:
        mismatch = str(error).splitlines()[-1].strip()[:120]
        raise LookalikeError(
            f"The weights in {source} do not fit this backbone ({mismatch}...). "
            "Choose the backbone that they were saved from."
        ) from error


def _unwrapped(weights: Mapping[str, Tensor], own_names: Collection[str]) -> Mapping[str, Tensor]:
    """The weights of a network that was saved inside another module, as by DataParallel, Lightning or torch.compile.

    They are those under the prefix with which most names are the network's own. That prefix is taken off.
    """
    prefixes: Counter[str] = Counter({"": 0})
    for name in weights:
        starts = [0, *(place + 1 for place, letter in enumerate(name) if letter == ".")]
        prefixes.update(name[:start] for start in starts if name[start:] in own_names)
    ((prefix, count), *others) = prefixes.most_common()
    if prefix and (rivals := [other for other, other_count in others if other_count == count]):
        raise LookalikeError(
            f"The weights file holds this network twice, under {prefix} and {rivals[0]}. Save the one that you want."
        )
    return {name.removeprefix(prefix): tensor for name, tensor in weights.items() if name.startswith(prefix)}
