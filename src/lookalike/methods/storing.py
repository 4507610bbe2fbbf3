"""A method in Lightning's checkpoints: its encoder goes in and comes back by Lookalike's own format."""

from __future__ import annotations

import copy
import json
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor

from lookalike.checkpoint.file import contents, fetch_backbone, read_contents, read_header, restore_encoder
from lookalike.checkpoint.schema import describe
from lookalike.errors import LookalikeError
from lookalike.nn.backbones.base import Backbone, OwnNetwork

if TYPE_CHECKING:
    from lookalike.methods.base import RetrievalModel

Model = TypeVar("Model", bound="RetrievalModel")


def save(model: RetrievalModel, checkpoint: dict[str, Any]) -> None:
    if not model.is_fitted:
        raise LookalikeError(f"This {type(model).__name__} is not fitted, so there is nothing to save yet.")
    state, encoder = model.stage_state, (model.stage_state.finished or model).storable_encoder()
    if state.images and state.exported is None and encoder.extractor.backbone.frozen:
        state.exported = encoder.extractor.backbone.export_weights()
    stored = contents(encoder, model.provenance, state.exported)
    checkpoint |= stored | {
        "pictures": model.pictures,
        "state_dict": stored["state_dict"] | _besides_encoder(checkpoint["state_dict"]),
    }


def load(model: RetrievalModel, checkpoint: dict[str, Any]) -> None:
    if model.trainer.ckpt_path:
        fetch_backbone(checkpoint, Path(model.trainer.ckpt_path))
    _restore(model, read_header(checkpoint, "The checkpoint"), checkpoint, "The checkpoint")
    if images := model.stage_state.images:
        model.prepare_training(images)
    model.stage_state.source = None
    state = model.state_dict()  # for Lightning to load. A checkpoint opens with any loss, or with none.
    checkpoint["state_dict"] = state | {key: value for key, value in model.stored_tensors.items() if key in state}


def open_model(cls: type[Model], path: Path, arguments: dict[str, Any]) -> Model:
    path = path.expanduser()
    header, content = read_contents(path)
    stored = content.get(cls.CHECKPOINT_HYPER_PARAMS_KEY) or header["provenance"].get("config", {}).get("model", {})
    keys = {key.name for key in fields(cls) if key.metadata.get("key", True)}
    rule = arguments.pop("scoring", None), arguments.pop("threshold", None)
    num_bits, dim = arguments.pop("num_bits", None), arguments.pop("dim", None)
    looks = [arguments.pop(key, None) for key in ("image_size", "resize", "scales")]
    model = cls(**{key: value for key, value in stored.items() if key in keys} | arguments)
    _restore(model, header, content, str(path))
    model.encoder.head.rescore(*rule)
    if any(setting is not None for setting in looks):
        model.encoder.extractor.look_otherwise(*looks)
    if (length := num_bits or dim) and length != model.eval().encoder(model.encoder.blank_image()).shape[1]:
        model = shortened(model, length)
    return model


def shortened(model: Model, length: int) -> Model:
    """The same model with only the first bits or dimensions, for a length that `nested` has trained."""
    if length not in (lengths := model.provenance.get("nested") or []):
        trained = f"only the lengths {lengths}" if lengths else "one length. Train it with model.nested"
        raise LookalikeError(f"This model cannot be cut to {length}: it was trained for {trained}.")
    shared = model.encoder.extractor, model.backbone, model.journal, model.pictures
    short = copy.deepcopy(model, {id(part): part for part in shared})
    short.encoder.head.shorten(length)
    short.provenance["nested"] = kept = [each for each in lengths if each <= length]
    for key, value in {"num_bits": length, "dim": length, "nested": kept}.items():
        if key in short.hparams:
            short.hparams[key] = value
            setattr(short, key, value)
    return short


def _restore(model: RetrievalModel, header: dict[str, Any], content: dict[str, Any], name: str) -> None:
    """Parts that are here already take the weights, so they need not be registered."""
    tensors, model.pictures = content["state_dict"], content.get("pictures", {})
    same = model.is_built and json.loads(json.dumps(describe(model.encoder))) == header["encoder"]
    network = model.backbone.network if isinstance(model.backbone, OwnNetwork) else model.backbone
    given = model.encoder if same else None if isinstance(network, Backbone) else network
    model.encoder = restore_encoder(header, tensors, name, given).train(model.training)
    model.encoder.extractor.precision = torch.float32  # until a Trainer says otherwise
    model.is_fitted, model.stored_tensors = True, _besides_encoder(tensors)
    model.provenance = model.provenance | header["provenance"]


def _besides_encoder(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in tensors.items() if not name.startswith("encoder.")}
