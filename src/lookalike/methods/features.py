"""From a batch to its features, by way of whatever the cache can hold."""

import time
import warnings
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from pytorch_lightning.utilities import rank_zero_info, rank_zero_only
from rich.filesize import decimal
from torch import Tensor

from lookalike.cache.features import FeatureCache, TrunkCache, can_be_cached
from lookalike.cache.folder import cache_folder, size_limit
from lookalike.data.batches import Batch
from lookalike.data.loading import Inputs
from lookalike.data.own_batches import as_pixels, unpack
from lookalike.data.records import Records
from lookalike.errors import LookalikeWarning
from lookalike.nn.encoder import Extractor
from lookalike.nn.trunk import Trunk
from lookalike.terminal import note

_SAMPLE_IMAGES = 512
_BYTES_WORTH_A_WORD = 10_000_000
_NUMBERS_REMEMBERED = 100_000_000


@dataclass
class Journal:
    """What a model has told its user, and what it has encoded on this process. Its copies share it."""

    notes: list[str] = field(default_factory=list)
    images_encoded: int = 0
    head_seconds: float = 0.0
    head_images: int = 0
    backbone_seconds: float | None = None  # for each image
    teacher_seconds: float | None = None
    room_told: bool = False

    def note(self, text: str, *, urgent: bool = False) -> None:
        """Tells the user, once, what was guessed or changed."""
        if text not in self.notes:
            self.notes.append(text)
            if urgent:
                warnings.warn(text, LookalikeWarning, stacklevel=2)
            else:
                rank_zero_info(text)

    @property
    def images_per_second(self) -> float | None:
        """Of the backbone and the head on one device, decoding aside. The cache remembers the backbone's."""
        if not self.backbone_seconds or not self.head_images:
            return None
        return 1 / (self.backbone_seconds + self.head_seconds / self.head_images)

    def tell_room(self, text: str | None, is_short: bool) -> None:
        """Once, before the features are made. Only a lack of room belongs among the result's notes."""
        if text and not self.room_told:
            self.room_told = True
            if is_short:
                self.note(text, urgent=True)
            else:
                rank_zero_only(note)(text)


@dataclass(frozen=True)
class FeatureSource:
    """
    Attributes:
        cache: holds only for as long as the weights behind it stay as they are.
        memory: features by image id, for a backbone that has stopped learning, so that its last stages run once.
        pixel_range: of the floats of a user's own loader. None is guessed from each batch.
    """

    extractor: Extractor
    cache: FeatureCache | TrunkCache | None = None
    journal: Journal = field(default_factory=Journal)
    memory: dict[int, Tensor] | None = None
    pixel_range: str | None = None

    @property
    def inputs(self) -> Inputs:
        return Inputs(self.extractor.backbone.preprocessing, self.cache.known if self.cache else None)

    def settled(self, extractor: Extractor | None = None) -> Self:
        """For weights that no longer change: these, or a copy's with the same frozen stages."""
        is_all_cached = isinstance(self.cache, FeatureCache)
        return self if is_all_cached else replace(self, extractor=extractor or self.extractor, memory={})

    def __call__(self, batch: Any) -> Tensor:
        """Of Lookalike's `Batch` with at least one image, or of a batch of a user's own loader."""
        if not isinstance(batch, Batch):
            return self.of_images(unpack(batch).images)
        for error in batch.unreadable.values():
            raise error
        ids = batch.ids.tolist()
        if self.memory and all(image in self.memory for image in ids):
            return torch.stack([self.memory[image] for image in ids])
        features = self._extract(batch)
        if self.memory is not None and len(self.memory) * features[0].numel() < _NUMBERS_REMEMBERED:
            self.memory.update(zip(ids, features, strict=True))
        return features

    def of_images(self, images: Tensor) -> Tensor:
        return self.of_pixels(self.as_pixels(images))

    def as_pixels(self, images: Tensor) -> Tensor:
        pixels, notes = as_pixels(images, self.extractor.backbone.preprocessing, self.pixel_range)
        for text in notes:
            self.journal.note(text)
        return pixels

    def of_pixels(self, pixels: Tensor) -> Tensor:
        self.journal.images_encoded += len(pixels)
        return self.extractor(pixels)

    def seconds_per_image(self) -> float | None:
        """Of the backbone, decoding aside."""
        if not isinstance(self.cache, TrunkCache):
            return self.cache.seconds_per_image() if self.cache else None
        side, device = self.inputs.preprocessing.image_size, next(self.extractor.parameters()).device
        images, started = torch.zeros(8, 3, side, side, device=device), time.perf_counter()
        with torch.no_grad():
            self.extractor(images).cpu()
        return (time.perf_counter() - started) / len(images)

    def _extract(self, batch: Batch) -> Tensor:
        self.journal.images_encoded += len(batch.sources)
        if self.cache is None or (batch.images is not None and not batch.digests):
            return self.extractor(batch.pixels())
        parts = [] if batch.images is None else [self.cache.extract(batch.images, batch.sources, batch.digests)]
        parts += [] if batch.cached is None else [batch.cached]
        rows = parts[0]
        if len(parts) > 1:
            places = torch.from_numpy(np.argsort(np.argsort(batch.is_cached, kind="stable")))
            rows = torch.cat(parts)[places.to(rows.device, non_blocking=True)]
        return self.cache.trunk.features(self.extractor, rows) if isinstance(self.cache, TrunkCache) else rows


def open_cache(
    extractor: Extractor, device: torch.device, num_images: int, training: bool
) -> FeatureCache | TrunkCache | None:
    """While stages learn, only the trunk's output lasts. It is large, so other passes use it only where it fits."""
    if not can_be_cached(extractor):
        return None
    if extractor.backbone.frozen:
        return FeatureCache(extractor, device)
    if extractor.has_one_shape and (trunk := Trunk.of(extractor)):
        cache = TrunkCache(trunk, extractor, device)
        if training or num_images * cache.known.bytes_per_image <= size_limit() / 2:
            return cache
    return None if training else FeatureCache(extractor, device)


def plan_room(cache: FeatureCache | TrunkCache, records: Records) -> tuple[str | None, bool]:
    """What to tell the user about the room that these images' features take, and whether it is lacking."""
    if not size_limit():
        return None, False
    ids = np.random.default_rng(0).choice(len(records), min(len(records), _SAMPLE_IMAGES), replace=False)
    plan = cache.plan(list(map(records.source, ids.tolist())), len(records))
    text = f"The features of {len(records):,} images take {decimal(plan.needed)} in {cache_folder()}"
    if plan.needed > plan.capacity:
        is_limit = plan.capacity == size_limit()
        text += f", which has room for {decimal(plan.capacity)}. The rest is encoded in each pass. "
        return text + ("Raise LOOKALIKE_CACHE_GB." if is_limit else "Set LOOKALIKE_CACHE to a larger disk."), True
    if plan.share_stored == 1 or plan.needed + plan.spare < _BYTES_WORTH_A_WORD:
        return None, False
    return text + (f", and other models' poolings {decimal(plan.spare)}." if plan.spare else "."), False
