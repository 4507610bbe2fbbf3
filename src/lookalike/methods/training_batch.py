"""What `training_step` gets, whichever loader it came from."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lookalike.data.batches import Batch
from lookalike.data.own_batches import OwnBatch, from_pixels, unpack
from lookalike.errors import LookalikeError
from lookalike.images.augment import LightAugmentation

if TYPE_CHECKING:
    from lookalike.methods.supervised import SupervisedModel


class TrainingBatch:
    """The batch of a `SupervisedModel`'s `training_step`. Each part is made when it is first asked for.

    With several `views`, all images come in their first view, then all in their second, and so on: `chunk(views)`
    parts them. `images, labels = batch` works too.

    Example:
        ```python
        class Mine(DeepHashing):
            def training_step(self, batch, batch_idx):
                return my_loss(self.encoder.head(batch.features), batch.labels)
        ```
    """

    def __init__(self, model: SupervisedModel, given: Any) -> None:
        self._model = model
        self._given: Batch | OwnBatch = given if isinstance(given, Batch) else unpack(given)
        # A loader of the user's that gives one view gets the others from the light augmentation.
        self._repeats = model.views if isinstance(self._given, OwnBatch) and self._given.views == 1 else 1

    def __len__(self) -> int:
        return len(self._given.ids) if isinstance(self._given, Batch) else len(self._given.images) * self._repeats

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.images, self.labels))

    @cached_property
    def features(self) -> Tensor:
        """What the encoder's head takes, with a gradient where the backbone learns. Most often from the cache."""
        source = self._model.source
        return source(self._given) if isinstance(self._given, Batch) else source.of_pixels(self._pixels)

    @cached_property
    def images(self) -> Tensor:
        """(batch, 3, size, size) floats from 0 to 1, or in your own loader's range. `model(images)` takes them."""
        source = self._model.source
        return from_pixels(self._pixels, source.inputs.preprocessing, source.pixel_range)

    @cached_property
    def labels(self) -> Tensor:
        """(batch,) classes from 0, or (batch, classes) booleans. Without labels, each image is a class of its own."""
        given, progress = self._given, self._model.progress
        if not self._model.has_labels:
            if isinstance(given, Batch):
                return self.ids
            count = len(given.images) // given.views
            first = count * self._model.trainer.global_rank
            return torch.arange(first, first + count, device=self._model.device).repeat(len(self) // count)
        if given.labels is None:
            raise LookalikeError("A training batch has no labels. Let the loader give (images, labels).")
        labels = progress.images.classes.number(given.labels)
        if isinstance(given, OwnBatch) and labels.ndim == 1:
            if progress.unlabelled.count(labels.min() < 0):
                raise LookalikeError(
                    "A training image has no label, or one that the loader's first pass did not give. Leave it out."
                )
            labels = labels.clamp(min=0)
        return torch.cat([labels] * self._repeats)

    @cached_property
    def ids(self) -> Tensor:
        """(batch,): each image's number among the training images."""
        if isinstance(given := self._given, Batch):
            places = self._model.progress.images.training_places(given.ids)
            return torch.from_numpy(places).to(self._model.device, non_blocking=True)
        if given.ids is None:
            raise LookalikeError("The method or its loss asks for ids. Let the loader give (images, labels, ids).")
        return given.ids.repeat(self._repeats)

    @cached_property
    def teacher(self) -> Tensor:
        """(batch, size): the unit descriptors that `model.teacher` gives."""
        if (teacher := self._model.progress.teacher) is None:
            raise LookalikeError("The method asks for a teacher's descriptors. Set model.teacher.")
        if isinstance(self._given, Batch):
            return teacher.of_ids(self._given.ids).to(self._model.device, non_blocking=True)
        return teacher.of_pixels(self._pixels)

    @cached_property
    def _pixels(self) -> Tensor:
        given, model = self._given, self._model
        if isinstance(given, Batch):
            if given.cached is None:
                return given.pixels()
            return model.progress.pixels(given.ids, model.source.inputs.preprocessing, model.cache).to(model.device)
        pixels = model.source.as_pixels(given.images)
        if self._repeats == 1:
            return pixels
        draws = LightAugmentation.draw(len(self), int(torch.randint(2**31, ()))).to(pixels.device)
        return LightAugmentation(pixels.shape[-1]).on_batch(pixels.repeat(self._repeats, 1, 1, 1), draws)
