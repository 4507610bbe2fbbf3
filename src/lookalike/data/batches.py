"""From ids to batches: cached features where there are some, decoded pixels for the rest."""

import hashlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset

from lookalike.backbones import Preprocessing
from lookalike.data.images import ImageSource, UnreadableImage, check_file_size, why_unreadable
from lookalike.data.records import Records

# Random crops take a part of the picture, so it is decoded larger than the network's input.
_AUGMENTATION_HEADROOM = 2


class KnownFeatures(Protocol):
    def get(self, source: ImageSource) -> np.ndarray | None: ...


@dataclass
class Batch:
    """`ids` and `labels` list the images with `cached` features first, then those given as `images`."""

    ids: np.ndarray
    labels: Tensor
    cached: Tensor | None
    images: Tensor | None  # (count, 3, size, size), uint8
    sources: list[ImageSource]  # of `images`
    digests: list[str]  # of the very bytes that `images` were decoded from
    augmented: bool
    unreadable: dict[int, UnreadableImage]  # by id

    def to(self, device: torch.device, non_blocking: bool = False) -> Self:
        cached, images = (part if part is None else part.to(device) for part in (self.cached, self.images))
        return replace(self, labels=self.labels.to(device), cached=cached, images=images)


class Batches(Dataset[Batch]):
    """Indexed by a whole batch of ids, whose files it decodes on several threads."""

    def __init__(
        self, records: Records, preprocessing: Preprocessing, known: KnownFeatures | None = None, augment: bool = False
    ) -> None:
        self.records = records
        self.preprocessing = preprocessing
        self.known = known
        self.augment = _augmentation(preprocessing) if augment else None

    def __getitem__(self, ids: np.ndarray) -> Batch:
        sources = {image: self.records.source(image) for image in ids.tolist()}
        found = {image: self.known.get(source) for image, source in sources.items()} if self.known else {}
        cached = [image for image in ids.tolist() if found.get(image) is not None]
        missing = [image for image in ids.tolist() if found.get(image) is None]
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            outcomes = threads.map(self._decode, [sources[image] for image in missing])
        decoded = list(zip(missing, outcomes, strict=True))
        read = [image for image, outcome in decoded if isinstance(outcome, tuple)]
        pictures = [outcome[0] for _, outcome in decoded if isinstance(outcome, tuple)]
        if self.augment:  # not on the threads, whose order would change the random draws
            pictures = [self.augment(picture) for picture in pictures]
        kept = np.array(cached + read, np.int64)
        return Batch(
            ids=kept,
            labels=torch.from_numpy(self.records.labels[kept]),
            cached=torch.from_numpy(np.array([found[image] for image in cached])) if cached else None,
            images=to_tensor(pictures) if pictures else None,
            sources=[sources[image] for image in read],
            digests=[outcome[1] for _, outcome in decoded if isinstance(outcome, tuple)],
            augmented=self.augment is not None,
            unreadable={image: error for image, error in decoded if isinstance(error, UnreadableImage)},
        )

    def _decode(self, source: ImageSource) -> tuple[Image.Image, str] | UnreadableImage:
        """The error is returned, for the caller to skip the file or to stop."""
        try:
            assert isinstance(source.content, Path)
            check_file_size(source, source.content.stat().st_size)
            content = source.content.read_bytes()
            digest, held = hashlib.sha256(content).hexdigest(), replace(source, content=content)
            if self.augment:
                return held.load(_AUGMENTATION_HEADROOM * self.preprocessing.image_size), digest
            return load_input(held, self.preprocessing), digest
        except (UnreadableImage, OSError) as error:
            return UnreadableImage(source, why_unreadable(error))


def load_input(source: ImageSource, preprocessing: Preprocessing) -> Image.Image:
    size = preprocessing.image_size
    return source.load(size).resize((size, size), Image.Resampling[preprocessing.interpolation.upper()])


def to_tensor(pictures: Iterable[Image.Image]) -> Tensor:
    return torch.from_numpy(np.stack([np.asarray(picture) for picture in pictures])).permute(0, 3, 1, 2)


def _augmentation(preprocessing: Preprocessing) -> Callable[[Image.Image], Image.Image]:
    from torchvision.transforms import InterpolationMode, v2

    interpolation = InterpolationMode(preprocessing.interpolation)
    return v2.Compose(
        [
            v2.RandomResizedCrop(preprocessing.image_size, scale=(0.35, 1.0), interpolation=interpolation),
            v2.RandomHorizontalFlip(),
            v2.ColorJitter(brightness=0.2, contrast=0.2, saturation=0.1),
        ]
    )
