"""The batch that `training_step` gets, whichever loader it came from."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from lookalike.data.batches import Batch, StoredPixels
from lookalike.data.own_batches import OwnBatch, from_pixels, unpack
from lookalike.data.sampling import Draw
from lookalike.errors import LookalikeError
from lookalike.images.augment import LightAugmentation
from lookalike.nn.encoder import Head
from lookalike.training.data_images import DataImages
from lookalike.training.features import FeatureSource
from lookalike.training.images import FittingImages
from lookalike.training.statistics import Streak
from lookalike.training.teacher import Teacher


@dataclass(frozen=True)
class BatchContext:
    """What is needed to complete a loader's batch. It is the same for all steps of one `fit`.

    Attributes:
        images: the training images, which number the classes and the ids.
        head: gives `TrainingBatch.head_inputs`.
        rank: this process's global rank.
        caches_pixels: whether decoded images are kept on disk.
        unlabelled_steps: counts the steps that had an image without a label.
    """

    images: FittingImages
    source: FeatureSource
    head: Head
    views: int = 1
    teacher: Teacher | None = None
    rank: int = 0
    caches_pixels: bool = True
    unlabelled_steps: Streak = field(default_factory=Streak)

    @cached_property
    def stored_pixels(self) -> StoredPixels:
        """Loads the pixels of a batch whose features came from the cache."""
        assert isinstance(self.images, DataImages)
        return StoredPixels(self.images.dataset.records, self.source.inputs.preprocessing, None, self.caches_pixels)


class TrainingBatch:
    """The batch that a `SupervisedModel` gets in `losses` and `training_step`. Each part is computed on first use.

    With several `views`, the batch holds the first view of every image, then the second view of every image, and so
    on, so `chunk(views)` separates them. `images, labels = batch` works too.

    Example:
        ```python
        class Mine(DeepHashing):
            def losses(self, batch):
                return {"mine": my_loss(self.encoder.head(batch.features), batch.labels)}
        ```
    """

    def __init__(self, batch: Any, context: BatchContext) -> None:
        self._batch: Batch | OwnBatch = batch if isinstance(batch, Batch) else unpack(batch)
        self._context = context
        self._device = context.images.device
        # If a user's loader gives only one view, the light augmentation makes all the views from it.
        self._repeats = context.views if isinstance(self._batch, OwnBatch) and self._batch.views == 1 else 1

    def __len__(self) -> int:
        return len(self._batch.ids) if isinstance(self._batch, Batch) else len(self._batch.images) * self._repeats

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.images, self.labels))

    @cached_property
    def features(self) -> Tensor:
        """The input of the encoder's head. It comes from the cache where it can, and has a gradient if stages learn."""
        source = self._context.source
        return source(self._batch) if isinstance(self._batch, Batch) else source.of_pixels(self._pixels)

    @property
    def head_inputs(self) -> Tensor:
        """The (batch, in_features) vectors that the head's trainable layers read, without gradient."""
        features = self.features
        with torch.no_grad():
            return self._context.head.inputs(features.detach())

    @cached_property
    def images(self) -> Tensor:
        """The (batch, 3, size, size) images, as floats from 0 to 1 or in your own loader's range."""
        source = self._context.source
        return from_pixels(self._pixels, source.inputs.preprocessing, source.pixel_range)

    @cached_property
    def labels(self) -> Tensor:
        """The (batch,) classes, from 0, or (batch, classes) booleans. Without labels, each image is its own class."""
        batch, classes = self._batch, self._context.images.classes
        if not classes.names:
            return self._instance_labels()
        if batch.labels is None:
            raise LookalikeError("A training batch has no labels. Let the loader give (images, labels).")
        labels = classes.renumber(batch.labels)
        if isinstance(batch, OwnBatch) and labels.ndim == 1:
            if self._context.unlabelled_steps.count(labels.min() < 0):
                raise LookalikeError(
                    "A training image has no label, or one that the loader's first pass did not give. Leave it out."
                )
            labels = labels.clamp(min=0)  # on a GPU the error comes a few steps late, and -1 would crash a kernel first
        return torch.cat([labels] * self._repeats)

    @cached_property
    def ids(self) -> Tensor:
        """Each image's number among the training images, as (batch,)."""
        batch, images = self._batch, self._context.images
        if isinstance(batch, Batch):
            assert isinstance(images, DataImages)
            return torch.from_numpy(images.training_numbers(batch.ids)).to(self._device, non_blocking=True)
        if batch.ids is None:
            raise LookalikeError("The method or its loss asks for ids. Let the loader give (images, labels, ids).")
        return batch.ids.repeat(self._repeats)

    @cached_property
    def teacher(self) -> Tensor:
        """The (batch, size) unit descriptors that `model.teacher` gives for these images."""
        if (teacher := self._context.teacher) is None:
            raise LookalikeError("The method asks for a teacher's descriptors. Set model.teacher.")
        if isinstance(self._batch, Batch):
            return teacher.of_ids(self._batch.ids).to(self._device, non_blocking=True)
        return teacher.of_pixels(self._pixels)

    def _instance_labels(self) -> Tensor:
        """A label that only the views of one image share, also across the processes."""
        if isinstance(self._batch, Batch):
            return self.ids
        count = len(self._batch.images) // self._batch.views
        first = count * self._context.rank
        return torch.arange(first, first + count, device=self._device).repeat(len(self) // count)

    @cached_property
    def _pixels(self) -> Tensor:
        """The images at the backbone's size, with values from 0 to 255."""
        batch = self._batch
        if isinstance(batch, Batch):
            if batch.cached is None:
                return batch.pixels()
            return self._context.stored_pixels[Draw(batch.ids, 0)].pixels().to(self._device)
        pixels = self._context.source.as_pixels(batch.images)
        if self._repeats == 1:
            return pixels
        draws = LightAugmentation.draw(len(self), int(torch.randint(2**31, ()))).to(pixels.device)
        return LightAugmentation(pixels.shape[-1]).on_batch(pixels.repeat(self._repeats, 1, 1, 1), draws)
