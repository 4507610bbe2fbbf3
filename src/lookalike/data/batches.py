"""From ids to batches: what the cache holds where it has them, and decoded pixels for the rest."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset

from lookalike.cache.features import PixelCache
from lookalike.cache.rows import CachedRows
from lookalike.data.records import Records
from lookalike.data.sampling import Draw
from lookalike.images.augment import Augmentation, LightAugmentation, augment
from lookalike.images.decode import ImageSource, UnreadableImage
from lookalike.images.preprocess import MAX_IMAGE_SIZE, Decoded, Preprocessing, decode, decode_all, resized, stacked
from lookalike.threads import in_threads

PLAIN_INPUT = Preprocessing(224)

_ROOM_TO_CROP = 256 / 224


@dataclass
class Batch:
    """The readable images that were asked for, in that order. Each is in `cached` or in `images`."""

    ids: np.ndarray
    labels: Tensor
    is_cached: np.ndarray
    cached: Tensor | None
    images: Tensor | None  # (count, 3, size, size), uint8
    sources: list[ImageSource]  # of `images`
    digests: list[str]  # of `images`. None are given for those whose features must not be cached.
    unreadable: dict[int, UnreadableImage]  # by id
    pending: tuple[LightAugmentation, Tensor] | None = None  # with its draws, to be applied on the device

    def pixels(self) -> Tensor:
        """`images`, as the network should see them."""
        assert self.images is not None
        return self.pending[0].on_batch(self.images, self.pending[1]) if self.pending else self.images

    def to(self, device: torch.device) -> Self:
        return self._with_tensors(lambda tensor: tensor.to(device, non_blocking=device.type == "cuda"))

    def pin_memory(self) -> Self:
        return self._with_tensors(Tensor.pin_memory)

    def _with_tensors(self, change: Callable[[Tensor], Tensor]) -> Self:
        cached, images = (part if part is None else change(part) for part in (self.cached, self.images))
        pending = self.pending and (self.pending[0], change(self.pending[1]))
        return replace(self, labels=change(self.labels), cached=cached, images=images, pending=pending)


@dataclass
class Batches(Dataset[Batch]):
    """Indexed by a whole batch of ids, whose files it decodes on several threads."""

    records: Records
    preprocessing: Preprocessing
    known: CachedRows | None = None
    augmentation: Augmentation | None = None

    def __getitem__(self, draw: np.ndarray | Draw) -> Batch:
        ids, seed = draw if isinstance(draw, Draw) else (draw, 0)
        sources = {image: self.records.source(image) for image in ids.tolist()}
        found = dict(zip(sources, self.known.get(list(sources.values())), strict=True)) if self.known else {}
        missing = [image for image in sources if found.get(image) is None]
        wanted, augmented = [sources[image] for image in missing], self.augmentation is not None
        fresh = decode_all(wanted, self.preprocessing, torch.get_num_threads(), to_augment=augmented)
        outcomes = dict(zip(missing, fresh, strict=True))
        unreadable = {image: error for image, error in outcomes.items() if isinstance(error, UnreadableImage)}
        kept = [image for image in ids.tolist() if image not in unreadable]
        cached = [found[image] for image in kept if image not in outcomes]
        decoded = [outcome for image in kept if isinstance(outcome := outcomes.get(image), Decoded)]
        pictures = [outcome.picture for outcome in decoded]
        if self.augmentation:
            pictures = [
                resized(picture, self.preprocessing.square) for picture in augment(pictures, self.augmentation, seed)
            ]
        return Batch(
            ids=np.array(kept, np.int64),
            labels=torch.from_numpy(self.records.labels[kept]),
            is_cached=np.array([image not in outcomes for image in kept], bool),
            cached=torch.from_numpy(np.array(cached)) if cached else None,
            images=torch.from_numpy(stacked(pictures)) if pictures else None,
            sources=[sources[image] for image in kept if image in outcomes],
            digests=[] if augmented else [outcome.digest for outcome in decoded],
            unreadable=unreadable,
        )


class StoredPixels(Dataset[Batch]):
    """Training batches from pictures that were decoded once. The light augmentation is left to the device."""

    def __init__(
        self, records: Records, preprocessing: Preprocessing, augmentation: LightAugmentation | None, cached: bool
    ) -> None:
        self._records = records
        self._augmentation = augmentation
        side = round(preprocessing.image_size * (_ROOM_TO_CROP if augmentation else 1))
        self._cache = PixelCache(replace(preprocessing.square, image_size=min(side, MAX_IMAGE_SIZE)), cached)

    def __getitem__(self, draw: Draw) -> Batch:
        (ids, seed), light = draw, self._augmentation
        sources = list(map(self._records.source, ids.tolist()))
        labels, images = torch.from_numpy(self._records.labels[ids]), torch.from_numpy(self._cache.load(sources))
        pending = (light, light.draw(len(ids), seed)) if light else None
        return Batch(ids, labels, np.zeros(len(ids), bool), None, images, sources, [], {}, pending)


@dataclass
class LabelledImages(Dataset[tuple[Tensor, Tensor]]):
    """Batches of `(images, labels)`, as any PyTorch code takes them. By default, normalised as for ImageNet."""

    records: Records
    transform: Callable[[Image.Image], Tensor] | None = None
    augmentation: Augmentation | None = None
    plain: Preprocessing = PLAIN_INPUT

    def __getitem__(self, draw: np.ndarray | Draw) -> tuple[Tensor, Tensor]:
        ids, seed = draw if isinstance(draw, Draw) else (draw, 0)
        ids = ids if len(ids) else np.zeros(1, np.int64)  # few modules take an empty batch; this one is not scored
        pictures = in_threads(self._load, list(map(self.records.source, ids.tolist())), torch.get_num_threads())
        if self.augmentation:
            pictures = augment(pictures, self.augmentation, seed)
        if self.transform:
            images = torch.stack(list(map(self.transform, pictures)))
        else:
            images = self.plain.normalise(torch.from_numpy(stacked(resized(each, self.plain) for each in pictures)))
        return images.contiguous(), torch.from_numpy(self.records.labels[ids])

    def _load(self, source: ImageSource) -> Image.Image:
        return source.load() if self.transform or self.augmentation else decode(source, self.plain).picture
