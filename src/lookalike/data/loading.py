"""Loaders, from two plain values: what a model wants of the images, and how the data is to be loaded."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from lookalike.cache.rows import CachedRows
from lookalike.data.batches import PLAIN_INPUT, Batches, LabelledImages, StoredPixels
from lookalike.data.mining import Embed, HardBatches
from lookalike.data.records import Records
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.data.sampling import Shard, TrainingBatches, run_seed
from lookalike.data.splits import by_class
from lookalike.data.truth import Task
from lookalike.errors import LookalikeError
from lookalike.images.augment import Augmentation, LightAugmentation
from lookalike.images.preprocess import Preprocessing
from lookalike.parts import completed

DEFAULT_BATCH_SIZE = 32

_GPU_BATCH_SIZE, _GPU_ENCODING_BATCH_SIZE = 128, 256  # at 224 pixels
_WIDE_BATCH_SIZE = 64
_PREFETCH_BYTES = 1_000_000_000  # of shared memory, for the batches that one loader's workers hold ready
# In an epoch: a small set needs its steps more than a full device, or more pairs.
_FEWEST_GPU_STEPS, _FEWEST_WIDE_STEPS = 50, 8


@dataclass(frozen=True)
class Draws:
    """How a module wants its training images drawn."""

    labelled: bool = True
    views: int = 1
    samples_per_class: int = 1  # unless the data says otherwise
    first_epoch: int = 0  # Lightning draws a resumed run's first batches before it tells the sampler the epoch
    embed: Embed | None = None  # for mining
    many_classes: bool = False  # in each batch, where the data is large enough


@dataclass(frozen=True)
class Inputs:
    """What a model's `prepare_inputs` returns. A module without that method gets `(images, labels)`."""

    preprocessing: Preprocessing
    known: CachedRows | None = None
    draws: Draws | None = None  # None for a model that is fitted, and not trained
    caches_pixels: bool = False
    augment: bool | None = None  # None leaves it to the data
    augmentation: Any = None  # unless the data has one. None is the light one.


@dataclass(frozen=True)
class Loading:
    """`RetrievalDataModule` explains the fields that are its keys. The others are this process's place."""

    sampling: str = "balanced"
    samples_per_class: int | None = None
    batch_size: int | None = None
    encoding_batch_size: int | None = None
    augmentation: Any = None
    transform: Callable[[Image.Image], Tensor] | None = None
    plain: Preprocessing = PLAIN_INPUT
    workers: int = 0
    limits_workers: bool = False  # whether a loader may start fewer, as the user has not given their number
    on_gpu: bool = False
    shows_progress: bool = False
    rank: int = 0
    world_size: int = 1

    def one_pass(
        self, records: Records, ids: np.ndarray, inputs: Inputs | None, task: Task | None = None
    ) -> DataLoader[Any]:
        """Each of these images once, on one of the processes."""
        if inputs is None:
            batches: Dataset[Any] = LabelledImages(records, self.transform, None, self.plain)
            size = self.batch_size or DEFAULT_BATCH_SIZE
        else:
            batches = Batches(records, inputs.preprocessing, inputs.known)
            size = self._suited(_GPU_ENCODING_BATCH_SIZE, inputs.preprocessing)
        sampler = Shard(ids, self.encoding_batch_size or size, self.rank, self.world_size, task)
        return self._loader(batches, sampler, sampler.batch_size * self._bytes_per_image(inputs), persistent=False)

    def training(self, dataset: RetrievalSet, wanted: Inputs | Draws) -> DataLoader[Any]:
        """A module of the user's has only `Draws`."""
        inputs, draws = (wanted, wanted.draws) if isinstance(wanted, Inputs) else (None, wanted)
        records = dataset.records
        if draws is None:  # it has fitted itself already, and Lightning wants one step
            return self.one_pass(records, np.zeros(1, np.int64), inputs and replace(inputs, known=None))
        ids = dataset.labelled_train if draws.labelled else dataset.unlabelled_pool
        is_large = len(ids) >= _FEWEST_GPU_STEPS * _GPU_BATCH_SIZE * self.world_size
        suited = self._suited(_GPU_BATCH_SIZE, inputs.preprocessing) if inputs and is_large else DEFAULT_BATCH_SIZE
        if draws.many_classes and len(ids) >= _FEWEST_WIDE_STEPS * _WIDE_BATCH_SIZE * self.world_size:
            suited = max(suited, _WIDE_BATCH_SIZE)
        size = self.batch_size or suited
        groups = by_class(records, ids, salt="") if self.sampling != "plain" and draws.labelled else [ids]
        in_a_row = self.samples_per_class or (min(draws.samples_per_class, max(size // 2, 1)) if len(groups) > 1 else 1)
        settings = groups, size, run_seed(), self.rank, self.world_size, in_a_row, draws.views
        if self.sampling != "hard":
            sampler = TrainingBatches(*settings)
        elif draws.embed and len(groups) > 1:
            sampler = HardBatches(records.labels, draws.embed, *settings)
        else:
            raise LookalikeError("data.sampling=hard needs labels, and a module with a `forward` that embeds images.")
        sampler.set_epoch(draws.first_epoch)
        batches = self._training_batches(records, inputs, draws.views)
        return self._loader(batches, sampler, size * draws.views * self._bytes_per_image(inputs), persistent=True)

    def _suited(self, on_gpu: int, preprocessing: Preprocessing) -> int:
        """Larger images come in smaller batches."""
        batches = int(on_gpu * min(224 / preprocessing.image_size, 1) ** 2) // DEFAULT_BATCH_SIZE if self.on_gpu else 1
        return DEFAULT_BATCH_SIZE * max(batches, 1)

    def _training_batches(self, records: Records, inputs: Inputs | None, views: int) -> Dataset[Any]:
        augmentation = self._augmentation(inputs, views)
        if inputs is None:
            return LabelledImages(records, self.transform, augmentation, self.plain)
        if isinstance(augmentation, LightAugmentation) or (augmentation is None and inputs.known is None):
            return StoredPixels(records, inputs.preprocessing, augmentation, inputs.caches_pixels)
        return Batches(records, inputs.preprocessing, None if augmentation else inputs.known, augmentation)

    def _augmentation(self, inputs: Inputs | None, views: int) -> Augmentation | None:
        wanted = inputs.augment if inputs else views > 1 or None
        if wanted is False or (wanted is None and self.augmentation is None):
            return None
        from torchvision.transforms import InterpolationMode

        recipe = inputs.preprocessing if inputs else self.plain
        known = {"size": recipe.image_size, "interpolation": InterpolationMode(recipe.interpolation)}
        choices = self.augmentation, inputs and inputs.augmentation, LightAugmentation
        augmentation = completed(next(choice for choice in choices if choice is not None), **known)
        return None if isinstance(augmentation, nn.Identity) else augmentation

    def _bytes_per_image(self, inputs: Inputs | None) -> int:
        """The most that one image takes in a batch: as pixels, or as what the cache holds of it."""
        if inputs is None:
            return 3 * self.plain.image_size**2 * 4
        return max(3 * inputs.preprocessing.image_size**2, inputs.known.bytes_per_image if inputs.known else 0)

    def _loader(self, batches: Dataset[Any], sampler: Any, batch_bytes: int, persistent: bool) -> DataLoader[Any]:
        """Only the training loader is `persistent`. Any other's workers end with its pass, and close their files."""
        batches_ahead = max(_PREFETCH_BYTES // batch_bytes, 2)
        workers = min(self.workers, len(sampler), batches_ahead if self.limits_workers else self.workers)
        return DataLoader(
            batches,
            batch_size=None,
            sampler=sampler,
            num_workers=workers,
            prefetch_factor=(2 if 2 * workers <= batches_ahead else 1) if workers else None,
            persistent_workers=persistent and workers > 0,
            pin_memory=self.on_gpu,
            # Without its own generator, each pass would draw from the model's random stream, and move its dropout.
            generator=torch.Generator().manual_seed(run_seed() + self.rank),
        )
