"""The settings of one training, checked once and with their defaults filled in."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from torch.optim import Optimizer

from lookalike.data.loading import Draws
from lookalike.errors import LookalikeError, require_count, require_number
from lookalike.nn.backbones.base import Backbone

DEFAULT_EPOCHS = 10

_SAMPLES_PER_CLASS = 4
# Without augmentation, stages soon overfit. So they see about this many images, in 2 to 4 epochs.
_IMAGES_TO_FINE_TUNE = 6000


@dataclass(frozen=True)
class Recipe:
    """How a model is trained. `SupervisedModel` explains the fields, which are its arguments too.

    Attributes:
        fine_tunes: whether any weight of the backbone learns.
        augment: whether the training images are augmented. None leaves that to the data.
    """

    fine_tunes: bool
    augment: bool | None
    views: int
    blend: float | str
    layer_decay: float
    lora_rank: int | None
    warmup_epochs: int
    learning_rate: float
    loss_learning_rate: float | None
    backbone_learning_rate: float | None
    weight_decay: float
    teacher_weight: float
    optimizer: Callable[..., Optimizer]
    scheduler: Callable[..., Any] | None

    @classmethod
    def resolve(cls, arguments: Mapping[str, Any], backbone: object) -> Self:
        """The recipe for a model with these arguments and this backbone."""
        stages, views = arguments["trainable_stages"], arguments["views"]
        require_count("model.views", views, most=16)
        has_trainable_weights = isinstance(backbone, Backbone) and not backbone.frozen
        resolved = {"fine_tunes": bool(stages or arguments["lora_rank"] or has_trainable_weights)}
        if arguments["augment"] is None and (stages == "all" or views > 1):
            resolved["augment"] = True
        return cls(**{key.name: {**arguments, **resolved}[key.name] for key in fields(cls)})

    def __post_init__(self) -> None:
        if self.views > 1 and self.augment is False:
            raise LookalikeError(
                f"model.views={self.views} needs augmentation to tell them apart. Leave model.augment out."
            )
        for key in ("learning_rate", "loss_learning_rate", "backbone_learning_rate", "weight_decay", "teacher_weight"):
            require_number(f"model.{key}", 0 if getattr(self, key) is None else getattr(self, key))
        require_number("model.blend", 1 if self.blend == "auto" else self.blend, most=1)
        require_number("model.layer_decay", self.layer_decay, least=0.01, most=1)
        require_count("model.lora_rank", 1 if self.lora_rank is None else self.lora_rank, most=1024)
        require_count("model.warmup_epochs", self.warmup_epochs, least=0)

    def default_epochs(self, num_images: int) -> int:
        """The number of epochs that `trainer.max_epochs=auto` stands for."""
        if self.fine_tunes and not self.augment:
            return min(max(round(_IMAGES_TO_FINE_TUNE / max(num_images, 1)), 2), 4)
        return DEFAULT_EPOCHS

    def draws(self, labelled: bool, needs_pairs: bool) -> Draws:
        """How batches are drawn. A loss over pairs needs several images of a class, and gains from many classes."""
        many_classes = needs_pairs and self.fine_tunes and not self.augment
        return Draws(labelled, self.views, _SAMPLES_PER_CLASS if needs_pairs else 1, many_classes=many_classes)


def nested_lengths(given: object, num_bytes: int | None) -> list[int]:
    """Checks `model.nested`, and returns its lengths in ascending order."""
    if not isinstance(given, list | tuple) or not given:
        raise LookalikeError(f"model.nested={given} does not work: give a list, as 'model.nested=[16,32,64]'.")
    if num_bytes:
        raise LookalikeError("model.nested is for codes and float descriptors. Leave it or model.bytes out.")
    for length in given:
        require_count("model.nested", length, least=2)
    return sorted(set(given))
