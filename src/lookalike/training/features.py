"""Turns a batch of images into the backbone's features, using the cache where it can."""

import time
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from rich.filesize import decimal
from torch import Tensor

from lookalike.cache.features import FeatureCache, TrunkCache, can_be_cached
from lookalike.cache.folder import cache_folder, size_limit
from lookalike.data.batches import Batch
from lookalike.data.loading import Inputs
from lookalike.data.own_batches import as_pixels, unpack
from lookalike.data.records import Records
from lookalike.nn.encoder import Extractor
from lookalike.nn.trunk import Trunk
from lookalike.training.run_log import RunLog

_SAMPLE_IMAGES = 512
_LEAST_BYTES_TO_MENTION = 10_000_000
_MOST_MEMOISED_NUMBERS = 100_000_000


@dataclass(frozen=True)
class FeatureSource:
    """Gives the features of a batch: from memory, from the cache on disk, or by running the extractor.

    Attributes:
        cache: holds the output of the extractor's frozen part.
        memory: the features so far, by image id. It is None while the weights still change. See `memoised`.
        pixel_range: the range of the float images in a user's own loader. None guesses it from each batch.
    """

    extractor: Extractor
    cache: FeatureCache | TrunkCache | None = None
    run_log: RunLog = field(default_factory=RunLog)
    memory: dict[int, Tensor] | None = None
    pixel_range: str | None = None

    @property
    def inputs(self) -> Inputs:
        """How a loader should prepare images for this source, and which of them it need not decode."""
        return Inputs(self.extractor.backbone.preprocessing, self.cache.known if self.cache else None)

    def memoised(self, extractor: Extractor | None = None) -> Self:
        """A source that keeps its features in memory, for weights that no longer change.

        `extractor` may replace this one's, if it has the same frozen stages.
        """
        is_all_on_disk = isinstance(self.cache, FeatureCache)
        if is_all_on_disk or (extractor is None and self.memory is not None):
            return self
        return replace(self, extractor=extractor or self.extractor, memory={})

    def recall(self, ids: np.ndarray) -> Tensor | None:
        """The features of these images, if all of them are in memory."""
        if not self.memory or not self.memory.keys() >= set(ids.tolist()):
            return None
        return torch.stack([self.memory[image] for image in ids.tolist()])

    def __call__(self, batch: Any) -> Tensor:
        """The features of a `Batch` that is not empty, or of a batch from a user's own loader."""
        if not isinstance(batch, Batch):
            return self.of_images(unpack(batch).images)
        for error in batch.unreadable.values():
            raise error
        if (features := self.recall(batch.ids)) is not None:
            return features
        features = self._extract(batch)
        if self.memory is not None and len(self.memory) * features[0].numel() < _MOST_MEMOISED_NUMBERS:
            self.memory.update(zip(batch.ids.tolist(), features, strict=True))
        return features

    def of_images(self, images: Tensor) -> Tensor:
        """The features of a user's images, which may have any size and range."""
        return self.of_pixels(self.as_pixels(images))

    def as_pixels(self, images: Tensor) -> Tensor:
        """A user's images at the backbone's size, with values from 0 to 255."""
        pixels, notes = as_pixels(images, self.extractor.backbone.preprocessing, self.pixel_range)
        for text in notes:
            self.run_log.note(text)
        return pixels

    def of_pixels(self, pixels: Tensor) -> Tensor:
        self.run_log.images_encoded += len(pixels)
        return self.extractor(pixels)

    def seconds_per_image(self) -> float | None:
        """The time that the backbone takes for one image, without decoding. None where it was not measured."""
        if not isinstance(self.cache, TrunkCache):
            return self.cache.seconds_per_image() if self.cache else None
        side, device = self.inputs.preprocessing.image_size, next(self.extractor.parameters()).device
        images, started = torch.zeros(8, 3, side, side, device=device), time.perf_counter()
        with torch.no_grad():
            self.extractor(images).cpu()
        return (time.perf_counter() - started) / len(images)

    def _extract(self, batch: Batch) -> Tensor:
        self.run_log.images_encoded += len(batch.sources)
        is_augmented = batch.images is not None and not batch.digests
        if self.cache is None or is_augmented:
            return self.extractor(batch.pixels())
        parts = [] if batch.images is None else [self.cache.extract(batch.images, batch.sources, batch.digests)]
        parts += [] if batch.cached is None else [batch.cached]
        rows = parts[0]
        if len(parts) > 1:  # put the new rows and the cached ones back into the batch's order
            places = torch.from_numpy(np.argsort(np.argsort(batch.is_cached, kind="stable")))
            rows = torch.cat(parts)[places.to(rows.device, non_blocking=True)]
        return self.cache.trunk.features(self.extractor, rows) if isinstance(self.cache, TrunkCache) else rows


def open_cache(
    extractor: Extractor, device: torch.device, num_images: int, training: bool
) -> FeatureCache | TrunkCache | None:
    """The cache that suits this extractor: of its whole output if it is frozen, or else of its frozen stages' output.

    The latter is large, so outside training it is used only if it fits into half of the cache's limit.
    """
    if not can_be_cached(extractor):
        return None
    if extractor.backbone.frozen:
        return FeatureCache(extractor, device)
    if extractor.has_one_shape and (trunk := Trunk.of(extractor)):
        cache = TrunkCache(trunk, extractor, device)
        if training or num_images * cache.known.bytes_per_image <= size_limit() / 2:
            return cache
    return None if training else FeatureCache(extractor, device)


def reserve_cache(cache: FeatureCache | TrunkCache, records: Records) -> tuple[str | None, bool]:
    """Plans the cache's space for these images. Returns a message about its size, and whether space is lacking."""
    if not size_limit():
        return None, False
    ids = np.random.default_rng(0).choice(len(records), min(len(records), _SAMPLE_IMAGES), replace=False)
    plan = cache.plan(list(map(records.source, ids.tolist())), len(records))
    text = f"The features of {len(records):,} images take {decimal(plan.needed)} in {cache_folder()}"
    if plan.needed > plan.capacity:
        is_limit = plan.capacity == size_limit()
        text += f", which has room for {decimal(plan.capacity)}. The rest is encoded in each pass. "
        return text + ("Raise LOOKALIKE_CACHE_GB." if is_limit else "Set LOOKALIKE_CACHE to a larger disk."), True
    if plan.share_stored == 1 or plan.needed + plan.spare < _LEAST_BYTES_TO_MENTION:
        return None, False
    return text + (f", and other models' poolings {decimal(plan.spare)}." if plan.spare else "."), False
