"""An encoder on disk: a versioned JSON description and tensors, the same in a run and in an index."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import torch

from lookalike.backbones import BACKBONE_CLASSES, Preprocessing
from lookalike.encoders.aggregations import BagOfFeatures, FisherVector, LayerFusion, RegionSum, Triangulation, Vlad
from lookalike.encoders.code_head import CodeHead
from lookalike.encoders.description import class_name, describe, rebuild
from lookalike.encoders.descriptor_head import DescriptorHead
from lookalike.encoders.encoder import Encoder
from lookalike.encoders.extractor import Extractor
from lookalike.encoders.hdsh_head import HdshHead
from lookalike.encoders.readouts import Cells, Grids, Levels, Pooled, RegionMaxima
from lookalike.encoders.transforms import DampedLevels, Projection, WeightedParts
from lookalike.errors import LookalikeError, first_line

FORMAT_VERSION = 1
HEADER_KEY = "lookalike"

# These classes' names and constructor arguments are part of the format.
_PARTS = {
    class_name(cls): cls
    for cls in (
        *(Encoder, Extractor, Preprocessing, *BACKBONE_CLASSES),
        *(Levels, Pooled, Cells, RegionMaxima, Grids),
        *(DescriptorHead, HdshHead, CodeHead, DampedLevels, Projection, WeightedParts),
        *(BagOfFeatures, Vlad, FisherVector, Triangulation, RegionSum, LayerFusion),
    )
}
_BACKBONE, _HEAD = "encoder.extractor.backbone.network.", "encoder.head."


@dataclass(frozen=True)
class Checkpoint:
    encoder: Encoder
    provenance: dict[str, Any]


def header(encoder: Encoder, provenance: Mapping[str, Any]) -> str:
    return json.dumps({"format_version": FORMAT_VERSION, "encoder": describe(encoder), "provenance": provenance})


def write_checkpoint(file: BinaryIO, encoder: Encoder, provenance: Mapping[str, Any]) -> None:
    parts = {_BACKBONE: encoder.extractor.backbone.export_weights(), _HEAD: encoder.head.state_dict()}
    tensors = {prefix + name: tensor.cpu() for prefix, state in parts.items() for name, tensor in state.items()}
    try:
        torch.save({HEADER_KEY: header(encoder, provenance), "state_dict": tensors}, file)
    except RuntimeError as error:  # how torch reports a full disk
        raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def read_checkpoint(path: Path) -> Checkpoint:
    """Needs no network and no training data, and runs no code from the file."""
    stored, content = read_contents(path)
    try:
        encoder = rebuild(stored["encoder"], _PARTS)
        encoder.extractor.backbone.import_weights(_under(_BACKBONE, content["state_dict"]))
        encoder.head.load_state_dict(_under(_HEAD, content["state_dict"]))
    except (LookalikeError, RuntimeError, KeyError, TypeError, ValueError, AttributeError) as error:
        raise LookalikeError(f"{path} is damaged: {first_line(error)}. Restore it, or train again.") from error
    encoder.extractor.backbone.unfreeze(0)
    return Checkpoint(encoder.eval(), stored["provenance"])


def read_contents(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """A checkpoint's header, and all that the file holds."""
    if not path.is_file():
        problem = "is a folder" if path.is_dir() else "does not exist"
        raise LookalikeError(f"The checkpoint {path} {problem}. Give the model.ckpt in a run's folder.")
    try:
        with zipfile.ZipFile(path) as archive:  # torch does not check the checksums that it wrote
            if damaged := archive.testzip():
                raise ValueError(damaged)
        content = torch.load(path, map_location="cpu", weights_only=True)
        stored = json.loads(content[HEADER_KEY])
        newer = stored["format_version"] > FORMAT_VERSION
    except PermissionError:
        raise
    except Exception as error:
        raise LookalikeError(
            f"{path} is not a Lookalike checkpoint, or is damaged. Give the model.ckpt in a run's folder."
        ) from error
    if newer:
        raise LookalikeError(
            f"{path} has format {stored['format_version']}, newer than this Lookalike's {FORMAT_VERSION}. "
            "Upgrade Lookalike."
        )
    return stored, content


def _under(prefix: str, tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
