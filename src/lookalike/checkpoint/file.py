"""An encoder on disk: a versioned JSON description and tensors, the same in a run and in an index."""

import hashlib
import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import Tensor, nn

from lookalike.checkpoint.migrations import from_format_1, from_format_2, tensors_from_format_1
from lookalike.checkpoint.schema import AllocationLimit, UnknownPart, describe, own_parts, rebuild
from lookalike.errors import LookalikeError, first_line
from lookalike.files import replacing
from lookalike.nn.backbones.base import Backbone
from lookalike.nn.encoder import Encoder
from lookalike.search import Codes

FORMAT_VERSION = 3
HEADER_KEY = "lookalike"
_BACKBONE, _HEAD = "encoder.extractor.backbone.network.", "encoder.head."
_REBUILDING = "A part must come out the same when it is built from its constructor's arguments and its state_dict."
_BORROWED, _LENDER = "borrowed_backbone_digest", "model.ckpt"


class DamagedCheckpoint(LookalikeError):
    """As against one that is whole, but needs a newer release or a part that is not registered."""


@dataclass(frozen=True)
class Checkpoint:
    encoder: Encoder
    provenance: dict[str, Any]


def contents(
    encoder: Encoder, provenance: Mapping[str, Any], exported: dict[str, Tensor] | None = None
) -> dict[str, Any]:
    """All that a checkpoint needs. Lightning's hold more beside it. `exported` are the backbone's weights."""
    parts = {_BACKBONE: exported or encoder.extractor.backbone.export_weights(), _HEAD: encoder.head.state_dict()}
    header = {"format_version": FORMAT_VERSION, "encoder": describe(encoder), "provenance": provenance}
    tensors = {prefix + name: tensor.cpu() for prefix, state in parts.items() for name, tensor in state.items()}
    return {HEADER_KEY: json.dumps(header), "state_dict": tensors}


def write_checkpoint(file: BinaryIO, encoder: Encoder, provenance: Mapping[str, Any]) -> None:
    write_contents(file, contents(encoder, provenance))


def write_contents(file: BinaryIO, content: Mapping[str, Any]) -> None:
    try:
        torch.save(content, file)
    except RuntimeError as error:  # torch fails to close the archive after a full disk, Ctrl-C or SIGTERM
        cause = error.__context__
        raise cause if isinstance(cause, OSError | KeyboardInterrupt | SystemExit) else error from None


def read_checkpoint(path: Path) -> Checkpoint:
    """Needs no network and no training data, and runs no code from the file."""
    header, content = read_contents(path)
    return Checkpoint(restore_encoder(header, content["state_dict"], str(path)), header["provenance"])


def read_contents(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """A checkpoint's header, and all that the file holds."""
    content = read_file(path)
    if isinstance(content, dict) and "pytorch-lightning_version" in content and HEADER_KEY not in content:
        raise LookalikeError(
            f"{path} holds a LightningModule of your own, which only its class opens. "
            "To index with a method of yours, build it on DeepHashing or MetricLearning."
        )
    header = read_header(content, str(path))
    fetch_backbone(content, path)
    return header, content


def read_file(path: Path) -> Any:
    """What torch has saved, if it is whole, and without running code from it."""
    if not path.is_file():
        problem = "is a folder" if path.is_dir() else "does not exist"
        raise LookalikeError(f"The checkpoint {path} {problem}. Give the model.ckpt in a run's folder.")
    try:
        with zipfile.ZipFile(path) as archive:  # torch does not check the checksums that it wrote
            if damaged := archive.testzip():
                raise ValueError(damaged)
        return torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError:
        raise
    except Exception as error:
        raise _not_ours(str(path)) from error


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
        if version <= 2:
            header["encoder"] = from_format_2(header["encoder"])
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
    """The stored encoder. `given` takes the weights: a whole encoder, or the network of an own backbone."""
    try:
        with AllocationLimit(sum(tensor.numel() for tensor in tensors.values())):
            encoder = given if isinstance(given, Encoder) else _build(header["encoder"], given)
        encoder.extractor.backbone.import_weights(_under(_BACKBONE, tensors))
        encoder.head.load_state_dict(_under(_HEAD, tensors))
        if given is None:
            encoder.extractor.backbone.freeze()
        finite = is_finite(encoder)
        if finite and encoder is not given:
            _try_out(encoder.eval())
    except UnknownPart as error:
        raise LookalikeError(f"{name} does not open: {error}") from error
    except Exception as error:  # libraries raise many kinds for settings that they do not expect
        raise DamagedCheckpoint(f"{name} is damaged: {first_line(error)}. Restore it, or train again.") from error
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


def _not_ours(name: str) -> DamagedCheckpoint:
    return DamagedCheckpoint(
        f"{name} is not a Lookalike checkpoint, or is damaged. Give the model.ckpt in a run's folder."
    )


def _under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def borrow_backbone(path: Path) -> None:
    """Rewrites the checkpoint without its backbone, if the lender has the same."""
    content = torch.load(path, map_location="cpu", weights_only=True)
    own = _backbone(content)
    if own and (digest := _digest(own)) == _digest(_lent_to(path)):
        rest = {name: tensor for name, tensor in content["state_dict"].items() if name not in own}
        with replacing(path) as file:
            write_contents(file, content | {"state_dict": rest, _BORROWED: digest})


def fetch_backbone(content: dict[str, Any], path: Path) -> None:
    """Makes what was read from `path` whole again."""
    if _BORROWED in content:
        if _digest(tensors := _lent_to(path)) != content.pop(_BORROWED):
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


def try_round_trip(encoder: Encoder) -> str | None:
    """Refuses parts of the user's that would come back as others. Says what a checkpoint will need to open."""
    stored, name = contents(encoder, {}), "A checkpoint of this model"
    try:
        copy = restore_encoder(read_header(stored, name), stored["state_dict"], name)
    except LookalikeError as error:
        if isinstance(error.__cause__, UnknownPart):
            return f"{name} will not open alone: {error.__cause__}"
        raise LookalikeError(f"{name} would not open: {error.__cause__}. {_REBUILDING}") from error
    blank, was_training = encoder.blank_image(), encoder.training
    images = torch.randint(256, (2, *blank.shape[1:]), generator=torch.Generator().manual_seed(0)).to(blank.device)
    copy.extractor.precision = encoder.extractor.precision
    with torch.no_grad():
        same = torch.allclose(encoder.eval()(images), copy.to(blank.device)(images), atol=1e-4, equal_nan=True)
    encoder.train(was_training)
    if not same:
        raise LookalikeError(f"{name} would give other embeddings than the model itself. {_REBUILDING}")
    return None
