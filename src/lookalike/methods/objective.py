"""Making a method's criterion: its loss, completed for the data and the head, at each length that it trains."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from lookalike.errors import LookalikeError, require_count
from lookalike.methods.fitting import Classes
from lookalike.nn.encoder import Encoder
from lookalike.nn.losses.criterion import Criterion
from lookalike.nn.losses.nested import NestedCriterion
from lookalike.parts import completed, name_of, takes

if TYPE_CHECKING:
    from lookalike.methods.supervised import SupervisedModel

_TRIAL_IMAGES = 4


def meet_classes(model: SupervisedModel, classes: Classes, make_encoder: Callable[[], Encoder]) -> None:
    if len(classes.names) < 2 and (classes.names or model.learns_from(False) == "labels"):
        raise LookalikeError(
            f"{type(model).__name__} needs labels: training images of two classes or more, and these have "
            f"{len(classes.names)}. Put the photos in class sub-folders or give a manifest with labels. "
            "Without labels, use model=spoc, model=itq or model=cibhash."
        )
    is_new = not hasattr(model, "criterion") or classes.names != model.classes.names
    model.classes = classes
    if is_new:
        model.criterion = _build_criterion(model, classes, make_encoder).to(model.device)
        _take_up_stored_loss(model)
    if not model.uses_loss:
        model.criterion.requires_grad_(False)
    model.provenance["nested"] = model.nested


def _build_criterion(model: SupervisedModel, classes: Classes, make_encoder: Callable[[], Encoder]) -> Criterion:
    """`make_encoder` is called only for a loss that depends on what the head reads."""
    loss = model.own_loss() if model.loss is None else model.loss
    # A training step of the user's needs neither, so these are refused only once they are called.
    if loss is None:
        loss = _Refusal("This method has no loss. Give it `own_loss`, `losses` or a `training_step` of its own.")
    elif isinstance(loss, type | partial) and takes(loss, "num_classes") and not classes.names:
        loss = _Refusal(f"{name_of(loss)} needs labels. Without them, use model=cibhash or model=bihalf.")
    is_maker = isinstance(loss, type | partial)
    if model.shorter_lengths and not is_maker and getattr(loss, "state_dict", dict)():
        raise LookalikeError(f"model.nested needs a {name_of(loss)} for each length. Pass its class, or a partial.")

    @cache
    def examples() -> dict[str, Tensor]:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            encoder = make_encoder()
            images = torch.rand(_TRIAL_IMAGES, *encoder.blank_image().shape[1:])
            features = torch.rand(
                _TRIAL_IMAGES, *encoder.extractor.feature_shape(), device=encoder.blank_image().device
            )
            features = encoder.head.inputs(features).cpu()
        return {"features": features, "images": images, "ids": torch.arange(_TRIAL_IMAGES) % max(classes.num_images, 1)}

    def at(length: int) -> Criterion:
        known = {"num_classes": len(classes.names), "num_images": classes.num_images}
        known |= {"in_features": examples()["features"].shape[1]} if is_maker and takes(loss, "in_features") else {}
        made = completed(loss, **known, embedding_size=length, num_bits=length)
        criterion = Criterion(made, model.own_miner(), classes.several)
        if any(map(is_lazy, criterion.state_dict(keep_vars=True).values())):
            labels = torch.arange(_TRIAL_IMAGES) // 2
            labels = torch.eye(len(classes.names), dtype=torch.bool)[labels] if classes.several else labels
            criterion.materialise(torch.randn(_TRIAL_IMAGES, length), labels, examples())
        return criterion

    whole = at(model.embedding_size)
    shorter = {length: at(length) for length in model.shorter_lengths}
    return NestedCriterion(whole, shorter, model.prefix()) if shorter else whole


def _take_up_stored_loss(model: SupervisedModel) -> None:
    """For a loaded model that trains on: its head was trained towards those centres or proxies."""
    stored = {name.removeprefix("criterion."): tensor for name, tensor in model.stored_tensors.items()}
    shapes = [{name: part.shape for name, part in state.items()} for state in (stored, model.criterion.state_dict())]
    name, before = name_of(model.criterion.loss), model.provenance.get("loss")
    if before not in (None, name) or (stored and shapes[0] != shapes[1]):
        model.journal.note(f"The model was trained by {before or name}, and goes on with a new {name}.", urgent=True)
    elif stored:
        model.criterion.load_state_dict(stored)
    model.provenance["loss"] = name


@dataclass
class _Refusal:
    reason: str

    def __call__(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        raise LookalikeError(self.reason)


def nested_lengths(given: object, num_bytes: int | None) -> list[int]:
    """`model.nested`, checked and sorted."""
    if not isinstance(given, list | tuple) or not given:
        raise LookalikeError(f"model.nested={given} does not work: give a list, as 'model.nested=[16,32,64]'.")
    if num_bytes:
        raise LookalikeError("model.nested is for codes and float descriptors. Leave it or model.bytes out.")
    for length in given:
        require_count("model.nested", length, least=2)
    return sorted(set(given))
