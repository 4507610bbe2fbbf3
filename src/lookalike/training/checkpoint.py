"""A method in a Lightning checkpoint: its encoder in Lookalike's own format, and the state to resume from."""

import copy
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from lookalike.checkpoint.file import contents, fetch_backbone, read_header, restore_encoder
from lookalike.checkpoint.schema import describe
from lookalike.errors import LookalikeError
from lookalike.nn.backbones.base import Backbone, OwnNetwork
from lookalike.nn.encoder import Encoder
from lookalike.training.optim import OTHER_PARAMETERS, Group

_ENCODER = "encoder."
_ANOTHER_MODEL = (
    "The checkpoint is of another model, backbone or data. Resume with its own settings, or begin a new model from it "
    "with start_from."
)


@dataclass(frozen=True)
class StoredModel:
    """What a checkpoint holds of a model.

    Attributes:
        seen_images: the digests of the images that it was trained and fitted on.
        other_tensors: its state dict without the encoder, such as a loss's proxies or a subclass's parameters.
    """

    encoder: Encoder
    provenance: dict[str, Any]
    seen_images: dict[str, Tensor]
    other_tensors: dict[str, Tensor]

    @classmethod
    def from_contents(
        cls,
        header: Mapping[str, Any],
        content: Mapping[str, Any],
        name: str,
        encoder: Encoder | None = None,
        backbone: nn.Module | None = None,
    ) -> Self:
        """Restores the model from what `read_contents` gives. `name` is for error messages.

        A part that the caller has already need not be registered, as it takes the stored weights: `encoder` if it
        has the stored structure, or else a `backbone` of the user's own.
        """
        network = backbone.network if isinstance(backbone, OwnNetwork) else backbone
        given = None if isinstance(network, Backbone) else network
        if encoder is not None and json.loads(json.dumps(describe(encoder))) == header["encoder"]:
            given = encoder
        restored = restore_encoder(header, content["state_dict"], name, given)
        restored.extractor.precision = torch.float32  # until a Trainer says otherwise
        return cls(restored, header["provenance"], content.get("pictures", {}), without_encoder(content["state_dict"]))

    def to_contents(self, exported_backbone: dict[str, Tensor] | None = None) -> dict[str, Any]:
        """The entries that go into Lightning's checkpoint."""
        stored = contents(self.encoder, self.provenance, exported_backbone)
        return stored | {"pictures": self.seen_images, "state_dict": stored["state_dict"] | self.other_tensors}


def upgraded(checkpoint: Mapping[str, Any], path: str | Path | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """As `read_contents`, for a checkpoint that Lightning has read from `path`."""
    content = {**checkpoint, "state_dict": dict(checkpoint.get("state_dict", {}))}
    if path:
        fetch_backbone(content, Path(path))
    return read_header(content, "The checkpoint"), content


def without_encoder(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in state.items() if not name.startswith(_ENCODER)}


def require_same_model(stored: Encoder, own: Encoder) -> None:
    def identity(encoder: Encoder) -> object:
        backbone = encoder.extractor.backbone
        return backbone.name, backbone.preprocessing.image_size, describe(encoder.head)

    if identity(stored) != identity(own):
        raise LookalikeError(_ANOTHER_MODEL)


def epochs_done(checkpoint: Mapping[str, Any]) -> int:
    return checkpoint["loops"]["fit_loop"]["epoch_progress"]["current"]["processed"] if "loops" in checkpoint else 0


def resumed_weights(checkpoint: Mapping[str, Any], stored: StoredModel, own: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The state dict to go on training from. It has the keys of `own`, and the unblended weights."""
    weights = stored.encoder.state_dict(prefix=_ENCODER) | stored.other_tensors
    weights |= checkpoint.get("training", {}).get("weights", {})
    if any(weights.get(name, tensor).shape != tensor.shape for name, tensor in own.items()):
        raise LookalikeError(_ANOTHER_MODEL)
    return {name: weights.get(name, tensor) for name, tensor in own.items()}


def upgraded_optimizer(
    checkpoint: Mapping[str, Any], stored: StoredModel, groups: Sequence[Group], format_2_order: Sequence[Tensor]
) -> dict[str, Any]:
    """The entries to replace in a checkpoint whose optimiser an earlier release gave other groups than `groups`.

    Args:
        format_2_order: the weights in the order of formats 1 and 2: the heads', the loss's and the backbone's.
    """
    if "optimizer_states" not in checkpoint:
        return {}
    if "blend" not in stored.provenance:  # which came with format 3
        return _with_groups(checkpoint, format_2_order, groups)
    # The first release of format 3 left the parameters that a subclass adds out of the optimiser.
    known = [group for group in groups if not group["name"].startswith(OTHER_PARAMETERS)]
    stored_names = [group.get("name") for group in checkpoint["optimizer_states"][0]["param_groups"]]
    if len(known) < len(groups) and stored_names == [group["name"] for group in known]:
        return _with_groups(checkpoint, [weight for group in known for weight in group["params"]], groups)
    return {}


def _with_groups(checkpoint: Mapping[str, Any], stored_order: Sequence[Tensor], groups: Sequence[Group]) -> Any:
    """The checkpoint's optimiser and schedule states, for an optimiser that has other groups than the stored one.

    Each stored weight keeps its rate and its moments. A group whose weights were not stored starts afresh, with the
    first group's settings.

    Args:
        stored_order: the weights that the stored optimiser had, in its order.
        groups: the new optimiser's groups.
    """
    (stored,) = checkpoint["optimizer_states"]
    old_groups = stored["param_groups"]
    old_numbers = [(number, index) for index, group in enumerate(old_groups) for number in group["params"]]
    if len(old_numbers) != len(stored_order):
        raise LookalikeError(_ANOTHER_MODEL)
    places = dict(zip(stored_order, old_numbers, strict=True))
    origins = [places.get(group["params"][0], (None, 0))[1] for group in groups]

    numbers = {weight: number for number, weight in enumerate(weight for group in groups for weight in group["params"])}
    moments = {numbers[weight]: stored["state"].get(old) for weight, (old, _) in places.items() if weight in numbers}
    new_groups = [
        old_groups[origin] | group | {"params": [numbers[w] for w in group["params"]], "lr": old_groups[origin]["lr"]}
        for origin, group in zip(origins, groups, strict=True)
    ]
    optimizer = {"state": {number: state for number, state in moments.items() if state}, "param_groups": new_groups}

    schedules = copy.deepcopy(checkpoint["lr_schedulers"])
    for schedule in schedules:
        if "milestones" in schedule:  # before format 3, `step_schedule` was torch's MultiStepLR
            schedule["lr_lambdas"] = [None] * len(old_groups)
        for key, value in schedule.items():
            if isinstance(value, list) and len(value) == len(old_groups):  # one entry for each group
                schedule[key] = [value[origin] for origin in origins]
    return {"optimizer_states": [optimizer], "lr_schedulers": schedules}
