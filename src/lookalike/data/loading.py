"""Loaders, from two plain values: what a model wants of the images, and how the data is to be loaded."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, Sampler

from lookalike.cache.rows import CachedRows
from lookalike.data.batches import PLAIN_INPUT, Batches, LabelledImages, StoredPixels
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
_FEWEST_GPU_STEPS = 50  # in an epoch: a small set needs its steps more than a full device


@dataclass(frozen=True)
class Inputs:
    """A model's `inputs_wanted`. A module without them gets `(images, labels)`."""

    preprocessing: Preprocessing
    known: CachedRows | None = None
    learns: bool = False
    caches_pixels: bool = False
    augment: bool | None = None  # None leaves it to the data
    samples_per_class: int = 1  # unless the data says otherwise
    first_epoch: int = 0  # Lightning draws a resumed run's first batches before it tells the sampler the epoch


@dataclass(frozen=True)
class Loading:
    """`RetrievalDataModule` explains the fields that are its keys. The others are this process's place."""

    sampling: str = "balanced"
    samples_per_class: int | None = None
    batch_size: int | None = None
    encoding_batch_size: int | None = None
    augmentation: Any = None
    transform: Callable[[Image.Image], Tensor] | None = None
    workers: int = 0
    on_gpu: bool = False
    shows_progress: bool = False
    rank: int = 0
    world_size: int = 1

    def one_pass(
        self, records: Records, ids: np.ndarray, inputs: Inputs | None, task: Task | None = None
    ) -> DataLoader[Any]:
        """Each of these images once, on one of the processes."""
        if inputs is None:
            batches: Dataset[Any] = LabelledImages(records, self.transform)
            size = self.batch_size or DEFAULT_BATCH_SIZE
        else:
            batches = Batches(records, inputs.preprocessing, inputs.known)
            size = self._suited(_GPU_ENCODING_BATCH_SIZE, inputs.preprocessing)
        return self._loader(batches, Shard(ids, self.encoding_batch_size or size, self.rank, self.world_size, task))

    def training(self, dataset: RetrievalSet, inputs: Inputs | None) -> DataLoader[Any]:
        records, ids = dataset.records, dataset.labelled_train
        if inputs and not inputs.learns:  # it has fitted itself already, and Lightning wants one step
            return self.one_pass(records, np.zeros(1, np.int64), replace(inputs, known=None))
        if not len(ids):
            raise LookalikeError("This data has no labelled training image. Put the photos in class sub-folders.")
        is_large = len(ids) >= _FEWEST_GPU_STEPS * _GPU_BATCH_SIZE * self.world_size
        suited = self._suited(_GPU_BATCH_SIZE, inputs.preprocessing) if inputs and is_large else DEFAULT_BATCH_SIZE
        size = self.batch_size or suited
        groups = by_class(records, ids, salt="") if self.sampling == "balanced" else [ids]
        wanted = min(inputs.samples_per_class, max(size // 2, 1)) if inputs and len(groups) > 1 else 1
        sampler = TrainingBatches(
            groups, size, run_seed(), self.rank, self.world_size, self.samples_per_class or wanted
        )
        sampler.set_epoch(inputs.first_epoch if inputs else 0)
        return self._loader(self._training_batches(records, inputs), sampler)

    def _suited(self, on_gpu: int, preprocessing: Preprocessing) -> int:
        """Larger images come in smaller batches."""
        batches = int(on_gpu * min(224 / preprocessing.image_size, 1) ** 2) // DEFAULT_BATCH_SIZE if self.on_gpu else 1
        return DEFAULT_BATCH_SIZE * max(batches, 1)

    def _training_batches(self, records: Records, inputs: Inputs | None) -> Dataset[Any]:
        augmentation = self._augmentation(inputs)
        if inputs is None:
            return LabelledImages(records, self.transform, augmentation)
        if isinstance(augmentation, LightAugmentation) or (augmentation is None and inputs.known is None):
            return StoredPixels(records, inputs.preprocessing, augmentation, inputs.caches_pixels)
        return Batches(records, inputs.preprocessing, None if augmentation else inputs.known, augmentation)

    def _augmentation(self, inputs: Inputs | None) -> Augmentation | None:
        wanted = inputs.augment if inputs else None
        if wanted is False or (wanted is None and self.augmentation is None):
            return None
        from torchvision.transforms import InterpolationMode

        recipe = inputs.preprocessing if inputs else PLAIN_INPUT
        known = {"size": recipe.image_size, "interpolation": InterpolationMode(recipe.interpolation)}
        augmentation = completed(LightAugmentation if self.augmentation is None else self.augmentation, **known)
        return None if isinstance(augmentation, nn.Identity) else augmentation

    def _loader(self, batches: Dataset[Any], sampler: Sampler[Any]) -> DataLoader[Any]:
        return DataLoader(
            batches,
            batch_size=None,
            sampler=sampler,
            num_workers=self.workers,
            persistent_workers=self.workers > 0,
            pin_memory=self.on_gpu,
        )
