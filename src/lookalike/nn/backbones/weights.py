"""Loading weights strictly: a failure is an error, never a random start."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from lookalike.errors import LookalikeError, first_line
from lookalike.nn.backbones.base import Backbone

PRETRAINED, RANDOM = "pretrained", "random"


@contextmanager
def fetching(name: str) -> Iterator[None]:
    """Each hub has exceptions of its own; all mean the same to the user."""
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
        return dict(content.get("state_dict", content))
    except Exception as error:
        raise LookalikeError(
            f"{path} is not a weights file. Give a .safetensors file, or a state dict saved by torch.save."
        ) from error


def load_strictly(backbone: Backbone, weights: Mapping[str, Tensor], source: str, unused: tuple[str, ...]) -> None:
    """Only weights whose names start with one of `unused`, such as a classifier's, may be left over."""
    try:
        backbone.import_file({name: value for name, value in weights.items() if not name.startswith(unused)})
    except (RuntimeError, LookupError, ValueError) as error:
        mismatch = str(error).splitlines()[-1].strip()[:120]
        raise LookalikeError(
            f"The weights in {source} do not fit this backbone ({mismatch}...). "
            "Choose the backbone that they were saved from."
        ) from error
