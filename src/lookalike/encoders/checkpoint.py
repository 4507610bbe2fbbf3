"""An encoder on disk: a versioned JSON description and tensors, the same in a run and in an index."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import Tensor, nn

from lookalike.backbones import Backbone, Preprocessing, factory
from lookalike.encoders import aggregations, readouts, transforms
from lookalike.encoders.borrowing import fetch_backbone
from lookalike.encoders.budget import Budget
from lookalike.encoders.code_head import CodeHead
from lookalike.encoders.description import UnknownPart, class_name, describe, rebuild
from lookalike.encoders.descriptor_head import DescriptorHead
from lookalike.encoders.encoder import Encoder
from lookalike.encoders.extractor import Extractor
from lookalike.encoders.hdsh_head import HdshHead
from lookalike.encoders.migrations import from_format_1, tensors_from_format_1
from lookalike.encoders.product_quantiser import ProductQuantiser
from lookalike.encoders.quantised_head import QuantisedHead, WithClass, WithLabels
from lookalike.encoders.quantisers import AdditiveQuantiser
from lookalike.errors import LookalikeError, first_line
from lookalike.maths import pooling
from lookalike.search import Codes

FORMAT_VERSION = 2
HEADER_KEY = "lookalike"

# These classes' names and constructor arguments are part of the format.
_PARTS = (
    *(Encoder, Extractor, Preprocessing, DescriptorHead, HdshHead, CodeHead),
    *(QuantisedHead, WithClass, WithLabels, AdditiveQuantiser, ProductQuantiser),
    *(readouts.LastLayers, readouts.Pooled, readouts.Maps, readouts.Cells, readouts.RegionMaxima, readouts.Grids),
    *(transforms.Damping, transforms.Projection, transforms.WeightedParts),
    *(aggregations.BagOfFeatures, aggregations.Vlad, aggregations.FisherVector, aggregations.Triangulation),
    *(aggregations.RegionSum, aggregations.LayerFusion, aggregations.GeM, aggregations.Pool),
)
_BACKBONE, _HEAD = "encoder.extractor.backbone.network.", "encoder.head."


@dataclass(frozen=True)
class Checkpoint:
    encoder: Encoder
    provenance: dict[str, Any]


def own_parts() -> dict[str, Any]:
    poolings = [function for name, function in vars(pooling).items() if name.endswith("_pool")]
    return {class_name(part): part for part in (*_PARTS, *factory.BACKBONE_CLASSES, *poolings)}


def contents(
    encoder: Encoder, provenance: Mapping[str, Any], exported: dict[str, Tensor] | None = None
) -> dict[str, Any]:
    """All that a checkpoint needs. Lightning's hold more beside it. `exported` are the backbone's weights."""
    parts = {_BACKBONE: exported or encoder.extractor.backbone.export_weights(), _HEAD: encoder.head.state_dict()}
    header = {"format_version": FORMAT_VERSION, "encoder": describe(encoder), "provenance": provenance}
    tensors = {prefix + name: tensor.cpu() for prefix, state in parts.items() for name, tensor in state.items()}
    return {HEADER_KEY: json.dumps(header), "state_dict": tensors}


def write_checkpoint(file: BinaryIO, encoder: Encoder, provenance: Mapping[str, Any]) -> None:
    try:
        torch.save(contents(encoder, provenance), file)
    except RuntimeError as error:  # how torch reports a full disk
        raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def read_checkpoint(path: Path) -> Checkpoint:
    """Needs no network and no training data, and runs no code from the file."""
    header, content = read_contents(path)
    return Checkpoint(restore_encoder(header, content["state_dict"], str(path)), header["provenance"])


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
    except PermissionError:
        raise
    except Exception as error:
        raise _not_ours(str(path)) from error
    header = read_header(content, str(path))
    fetch_backbone(content, path)
    return header, content


def read_header(content: dict[str, Any], name: str) -> dict[str, Any]:
    """Also brings `content` up to today's format."""
    try:
        header = json.loads(content[HEADER_KEY])
        version, _, _ = header["format_version"] + 0, {**header["provenance"]}, {**content["state_dict"]}
        if not isinstance(header["encoder"], dict):
            raise TypeError("it describes no encoder")
        if version == 1:
            header["encoder"] = from_format_1(header["encoder"])
            content["state_dict"] = tensors_from_format_1(content["state_dict"])
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise _not_ours(name) from error
    if version > FORMAT_VERSION:
        raise LookalikeError(
            f"{name} has format {version}, newer than this Lookalike's {FORMAT_VERSION}. Upgrade Lookalike."
        )
    return header


def restore_encoder(
    header: Mapping[str, Any], tensors: Mapping[str, Tensor], name: str, given: nn.Module | None = None
) -> Encoder:
    """The stored encoder, frozen. `given` takes the weights: a whole encoder, or the network of an own backbone."""
    try:
        with Budget(sum(tensor.numel() for tensor in tensors.values())):
            encoder = given if isinstance(given, Encoder) else _build(header["encoder"], given)
        encoder.extractor.backbone.import_weights(_under(_BACKBONE, tensors))
        encoder.head.load_state_dict(_under(_HEAD, tensors))
        encoder.extractor.backbone.unfreeze(0)
        finite = is_finite(encoder)
        if finite and encoder is not given:
            _try_out(encoder.eval())
    except UnknownPart as error:
        raise LookalikeError(f"{name} does not open: {error}") from error
    except Exception as error:  # libraries raise many kinds for settings that they do not expect
        raise LookalikeError(f"{name} is damaged: {first_line(error)}. Restore it, or train again.") from error
    if not finite:
        raise LookalikeError(
            f"{name} holds weights that are not finite: its training diverged. Train again, with a lower learning rate."
        )
    return encoder.eval()


def is_finite(module: nn.Module) -> bool:
    return all(tensor.isfinite().all() for tensor in module.state_dict().values() if tensor.is_floating_point())


def _build(description: Any, network: nn.Module | None) -> Encoder:
    backbone = description["arguments"]["extractor"]["arguments"]["backbone"]["arguments"]
    if network is not None and backbone and "network" in backbone:
        backbone["network"] = network
    with torch.random.fork_rng(devices=[]):  # opening a file should not move the caller's random stream
        encoder = rebuild(description, own_parts())
    if not isinstance(encoder, Encoder) or not isinstance(encoder.extractor.backbone, Backbone):
        raise ValueError("it describes no encoder")
    return encoder


def _try_out(encoder: Encoder) -> None:
    """Parts that each build may still not fit together."""
    signature = encoder.encode(encoder.blank_image())
    if isinstance(signature, Codes) and encoder.head.rule.reads_classes(signature):
        encoder.head.rule.require_fields(signature, as_queries=True)


def _not_ours(name: str) -> LookalikeError:
    return LookalikeError(
        f"{name} is not a Lookalike checkpoint, or is damaged. Give the model.ckpt in a run's folder."
    )


def _under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
