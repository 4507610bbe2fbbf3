"""The state of one training, and the watch for its divergence."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from lookalike.checkpoint.file import is_finite
from lookalike.data.batches import StoredPixels
from lookalike.data.sampling import Draw
from lookalike.errors import LookalikeError
from lookalike.images.preprocess import Preprocessing
from lookalike.methods.fitting import DataImages, FittingImages
from lookalike.methods.synced_norm import BatchNorms
from lookalike.methods.teacher import Teacher
from lookalike.nn.encoder import Encoder
from lookalike.relevance import relevant

_FP16_PATIENCE = 20  # steps in a row whose loss overflows. The gradient scaler skips them.


class Streak:
    """The longest run of steps for which something held. The count comes from a GPU when it comes: no step waits."""

    def __init__(self) -> None:
        self._current: Tensor | int = 0
        self._longest: Tensor | None = None
        self._on_host = torch.zeros((), dtype=torch.int64)

    def count(self, holds: Tensor) -> int:
        self._current = current = holds * (self._current + 1)
        if self._longest is None:
            self._longest, self._on_host = current, torch.zeros((), dtype=torch.int64, pin_memory=holds.is_cuda)
        self._longest = self._longest.maximum(current)
        return int(self._on_host.copy_(self._longest, non_blocking=holds.is_cuda))


@dataclass
class Training:
    """
    Attributes:
        start: the encoder's `starting_weights`.
        share: of the trained weights in the blend. None until it is chosen, and for a frozen backbone.
        finished_at: the step at which the model was last finished.
        rates: the first learning rates, by group.
        met: whether any step had a negative, a positive, and a loss above 0.
    """

    images: FittingImages
    start: dict[str, Tensor]
    batch_norms: BatchNorms
    overflows: Streak = field(default_factory=Streak)
    unlabelled: Streak = field(default_factory=Streak)
    share: float | None = None
    first_epoch: int = 0
    epoch: int = 0
    finished_at: int = 0
    rates: dict[str, float] = field(default_factory=dict)
    met: Tensor | None = None
    teacher: Teacher | None = None
    _stored: StoredPixels | None = None

    def pixels(self, ids: np.ndarray, preprocessing: Preprocessing, cached: bool) -> Tensor:
        """For a batch that came from the cache without them."""
        assert isinstance(self.images, DataImages)
        self._stored = self._stored or StoredPixels(self.images.dataset.records, preprocessing, None, cached)
        return self._stored[Draw(ids, 0)].pixels()

    def watch(self, loss: Tensor, precision: torch.dtype | None) -> None:
        if self.overflows.count(~loss.isfinite()) > (_FP16_PATIENCE if precision == torch.float16 else 0):
            raise self._diverged("its loss is")

    def observe(self, labels: Tensor, loss: Tensor) -> None:
        """`labels` are those of all processes' batches."""
        similar = relevant(labels, labels)
        met = torch.stack([(~similar).any(), similar.sum() > len(labels), loss != 0])
        self.met = met if self.met is None else self.met | met

    def review(self, compares_images: bool) -> str | None:
        """At an epoch's end: refuses batches that can teach nothing, and says what else looks like it."""
        has_negatives, has_positives, has_loss = [True] * 3 if self.met is None else self.met.tolist()
        if compares_images and not has_negatives:
            raise LookalikeError(
                "No training batch holds two classes, so a loss that compares images learns nothing. Make "
                "data.batch_size larger than data.samples_per_class, or shuffle your own loader."
            )
        if compares_images and not has_positives:
            return "No training batch holds two images of one class, as this loss needs. Raise data.samples_per_class."
        if not has_loss:
            return "Training changes nothing: the loss is 0 at every step. The model may fit these images already."
        if not any(self.rates.values()):
            return "Training changes nothing: the learning rate is 0 at every step."
        return None

    def require_finite(self, model: nn.Module) -> None:
        if not is_finite(model):
            raise self._diverged("its weights are")

    def _diverged(self, subject: str) -> LookalikeError:
        rates = {name.partition(",")[0]: rate for name, rate in self.rates.items() if " -" not in name}
        listed = ", ".join(f"{rate:g} for the {name}" for name, rate in rates.items())
        return LookalikeError(
            f"Training diverged in epoch {self.epoch + 1}: {subject} not finite. The learning rates were "
            f"{listed}. Lower model.learning_rate{' or model.backbone_learning_rate' * ('backbone' in rates)}."
        )


def starting_weights(encoder: Encoder) -> dict[str, Tensor]:
    """What can change in the backbone, and all whole numbers, which a running average would round."""
    extractor, state = encoder.extractor, encoder.state_dict(keep_vars=True)
    frozen, has_statistics = extractor.backbone.frozen, extractor.backbone.has_learning_batch_norm

    def is_kept(name: str, tensor: Tensor) -> bool:
        can_change = tensor.requires_grad if isinstance(tensor, nn.Parameter) else has_statistics and not frozen
        return (can_change and name.startswith("extractor.")) or not tensor.is_floating_point()

    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in state.items() if is_kept(name, tensor)}
