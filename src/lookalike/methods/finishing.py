"""From the weights that learn to the model that a user gets.

That model is their blend with the pretrained ones, with adapters merged and statistics fitted again. While training
goes on, such a *finished* copy is validated and saved, and in the end it takes their place. A running average of the
weights goes through the same steps.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from pytorch_lightning.callbacks import WeightAveraging
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from lookalike.checkpoint.schema import describe
from lookalike.errors import LookalikeError
from lookalike.methods.base import RetrievalModel, fitting
from lookalike.methods.features import FeatureSource
from lookalike.methods.optimisation import regroup
from lookalike.nn.adapters import adapted_layers, merge_adapters
from lookalike.nn.backbones.base import OwnNetwork
from lookalike.nn.encoder import Encoder
from lookalike.processes import as_on_first_rank

if TYPE_CHECKING:
    from lookalike.methods.supervised import SupervisedModel

_BACKBONE = "encoder.extractor.backbone."


def finish(model: SupervisedModel, weights: Mapping[str, Tensor]) -> None:
    """Brings the finished copy up to the Trainer's step."""
    state, step = model.stage_state, model.trainer.global_step
    if state.training and state.training.finished_at != step:
        state.training.finished_at = step
        state.finished = finished(model, weights, state.training.share or 0)


def finished(
    model: SupervisedModel, weights: Mapping[str, Tensor], share: float, source: FeatureSource | None = None
) -> SupervisedModel:
    """A copy with this share of these trained weights. `source` may have its features already."""
    result = copy_of(model, model.criterion, model.loss)
    result.load_state_dict({name: weights[name] for name in changing_names(model)}, strict=False)
    blend_into(result.encoder, model.progress.start, share)
    merge(result)
    result.stage_state.source = source = source or model.source.settled(result.encoder.extractor)
    with fitting(result.eval().encoder, model.device):
        as_on_first_rank(dict(result.encoder.named_buffers()))  # batch norm's differ between the processes
        images = model.progress.images.through(source)
        if share:
            result.refit(images)
        if share or model.trains_descriptor():
            result.fit_quantiser(images)
    return result


def learnt_weights(model: SupervisedModel) -> dict[str, Tensor]:
    """Of the model as it was last validated, for `adopt`."""
    validated = model.stage_state.finished or merged(model)
    state = validated.state_dict()
    return {name: state[name].to("cpu", copy=True) for name in changing_names(validated)}


def adopt(model: SupervisedModel, weights: Mapping[str, Tensor]) -> None:
    merge(model)
    model.load_state_dict(weights, strict=False)
    for callback in model.trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, WeightAveraging):  # or a later validation would swap its average in
            callback.setup(model.trainer, model, "fit")


def prepare_saving(model: SupervisedModel, checkpoint: dict[str, Any]) -> None:
    """A checkpoint to resume from also needs the weights that learn, and those that they began as."""
    weights = checkpoint["state_dict"]
    finish(model, weights)
    if "optimizer_states" in checkpoint:
        trained = {name: weights[name] for name in changing_names(model)}
        checkpoint["training"] = {"weights": trained, "start": model.progress.start}


def resume(model: SupervisedModel, checkpoint: dict[str, Any]) -> None:
    """Leaves the weights that learn in the checkpoint's `state_dict`, for Lightning to load."""
    stored, training = merged(model), model.progress
    stored.trainer = model.trainer
    RetrievalModel.on_load_checkpoint(stored, checkpoint)
    if _identity(stored.encoder) != _identity(model.encoder):
        raise LookalikeError("The checkpoint is of another model, backbone or data. Resume with its own settings.")
    model.is_fitted, model.provenance, model.stage_state.finished = True, stored.provenance, stored
    model.pictures = stored.pictures
    model.chosen_epochs = stored.provenance.get("chosen_epochs")
    training.share = stored.provenance.get("blend", 1.0) if model.tunes else None
    own, resumed = model.state_dict(), checkpoint.get("training", {})
    weights = own | checkpoint["state_dict"] | resumed.get("weights", {})
    checkpoint["state_dict"] = {name: weights[name] for name in own}
    training.start = resumed.get("start", training.start)
    if "loops" in checkpoint:
        training.first_epoch = checkpoint["loops"]["fit_loop"]["epoch_progress"]["current"]["processed"]
        training.finished_at = checkpoint["global_step"]
    if "optimizer_states" in checkpoint and "blend" not in stored.provenance:
        heads, stages = (group["params"] for group in model.head_groups()), model.encoder.extractor.backbone
        whole = [*heads, list(model.criterion.parameters()), stages.thawed_parameters()]
        regroup(checkpoint, whole, model.parameter_groups())


def copy_of(model: SupervisedModel, *shared: object) -> SupervisedModel:
    """A deep copy, but for the backbone's frozen weights and the `shared` objects."""
    backbone = model.encoder.extractor.backbone
    frozen = [weight for weight in backbone.parameters() if not weight.requires_grad]
    whole = [backbone, backbone.network] if backbone.frozen and not adapted_layers(backbone) else []
    # A training step may leave its tensors on the model, and torch cannot copy those that have a graph.
    left = [part for part in tree_leaves([vars(module) for module in model.modules()]) if getattr(part, "grad_fn", 0)]
    kept = (*frozen, *whole, *left, model.journal, model.stored_tensors, model.pictures, model.teacher, *shared)
    return copy.deepcopy(model, {id(part): part for part in kept})


def merged(model: SupervisedModel) -> SupervisedModel:
    merge(result := copy_of(model, model.criterion, model.loss))
    return result


def merge(model: SupervisedModel) -> None:
    """A user's own network keeps the adapters that it came with, as it must come with them again."""
    if model.is_built and (model.lora_rank or not isinstance(model.encoder.extractor.backbone, OwnNetwork)):
        merge_adapters(model.encoder.extractor.backbone.network)


@torch.no_grad()
def blend_into(encoder: Encoder, start: Mapping[str, Tensor], share: float) -> None:
    """Weight-space ensembling (Wortsman et al., 2022): keeps `share` of the way from `start`."""
    state = encoder.state_dict()
    for name, first in start.items():
        trained = state[name]
        trained.copy_(first.to(trained).lerp(trained, share) if first.is_floating_point() else first)


def changing_names(model: nn.Module) -> list[str]:
    """Of its state, all but the backbone's frozen weights. Those under an adapter change when it is merged."""
    adapted = tuple(f"{name}." for name in adapted_layers(model))
    frozen = {
        name for name, weight in model.named_parameters() if name.startswith(_BACKBONE) and not weight.requires_grad
    }
    return [name for name in model.state_dict() if name not in frozen or name.startswith(adapted)]


def _identity(encoder: Encoder) -> object:
    backbone = encoder.extractor.backbone
    return backbone.name, backbone.preprocessing.image_size, describe(encoder.head)
