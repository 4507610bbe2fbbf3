"""A finished run's last.ckpt leaves a backbone that never changed to the model.ckpt beside it."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lookalike.errors import LookalikeError
from lookalike.files import replacing

_KEY, _LENDER, _BACKBONE = "borrowed_backbone_digest", "model.ckpt", "encoder.extractor.backbone."


def borrow_backbone(path: Path) -> None:
    """Rewrites the checkpoint without its backbone, if the lender has the same."""
    content = torch.load(path, map_location="cpu", weights_only=True)
    own = _backbone(content)
    if own and (digest := _digest(own)) == _digest(_lent_to(path)):
        rest = {name: tensor for name, tensor in content["state_dict"].items() if name not in own}
        with replacing(path) as file:
            torch.save(content | {"state_dict": rest, _KEY: digest}, file)


def fetch_backbone(content: dict[str, Any], path: Path) -> None:
    """Makes what was read from `path` whole again."""
    if _KEY in content:
        if _digest(tensors := _lent_to(path)) != content.pop(_KEY):
            raise LookalikeError(
                f"{path} takes its backbone from its run's {_LENDER}, which is missing, damaged or another. "
                "Put the two files into one folder."
            )
        content["state_dict"] |= tensors


def _lent_to(path: Path) -> dict[str, Tensor]:
    try:
        return _backbone(torch.load(path.resolve().with_name(_LENDER), map_location="cpu", weights_only=True))
    except Exception:  # a damaged file raises many kinds
        return {}


def _backbone(content: Mapping[str, Any]) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in content["state_dict"].items() if name.startswith(_BACKBONE)}


def _digest(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
