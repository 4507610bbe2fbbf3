"""From ids to batches: cached features where there are some, decoded pixels for the rest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset

from lookalike.backbones import Preprocessing
from lookalike.data.augmentation import Augmentation
from lookalike.data.images import ImageSource, UnreadableImage
from lookalike.data.inputs import load_input, resized
from lookalike.data.pixels import Decoded, augment, decode, in_threads, to_tensor
from lookalike.data.records import Records
from lookalike.data.sampling import Draw

PLAIN_INPUT = Preprocessing(224)


class KnownFeatures(Protocol):
    def get(self, sources: Sequence[ImageSource]) -> list[np.ndarray | None]: ...


@dataclass
class Batch:
    """The readable images that were asked for, in that order. Each is in `cached` or in `images`."""

    ids: np.ndarray
    labels: Tensor
    is_cached: np.ndarray
    cached: Tensor | None
    images: Tensor | None  # (count, 3, size, size), uint8
    sources: list[ImageSource]  # of `images`
    digests: list[str]  # of `images`
    augmented: bool
    unreadable: dict[int, UnreadableImage]  # by id

    def to(self, device: torch.device) -> Self:
        return self._with_tensors(lambda tensor: tensor.to(device, non_blocking=device.type == "cuda"))

    def pin_memory(self) -> Self:
        return self._with_tensors(Tensor.pin_memory)

    def _with_tensors(self, change: Callable[[Tensor], Tensor]) -> Self:
        cached, images = (part if part is None else change(part) for part in (self.cached, self.images))
        return replace(self, labels=change(self.labels), cached=cached, images=images)


@dataclass
class Batches(Dataset[Batch]):
    """Indexed by a whole batch of ids, whose files it decodes on several threads."""

    records: Records
    preprocessing: Preprocessing
    known: KnownFeatures | None = None
    augmentation: Augmentation | None = None

    def __getitem__(self, draw: np.ndarray | Draw) -> Batch:
        ids, seed = draw if isinstance(draw, Draw) else (draw, 0)
        sources = {image: self.records.source(image) for image in ids.tolist()}
        found = dict(zip(sources, self.known.get(list(sources.values())), strict=True)) if self.known else {}
        missing = [image for image in sources if found.get(image) is None]
        outcomes = dict(zip(missing, in_threads(self._decode, [sources[image] for image in missing]), strict=True))
        unreadable = {image: error for image, error in outcomes.items() if isinstance(error, UnreadableImage)}
        kept = [image for image in ids.tolist() if image not in unreadable]
        cached = [found[image] for image in kept if image not in outcomes]
        decoded = [outcome for image in kept if isinstance(outcome := outcomes.get(image), Decoded)]
        pictures = [outcome.picture for outcome in decoded]
        if self.augmentation:
            pictures = [resized(picture, self.preprocessing) for picture in augment(pictures, self.augmentation, seed)]
        return Batch(
            ids=np.array(kept, np.int64),
            labels=torch.from_numpy(self.records.labels[kept]),
            is_cached=np.array([image not in outcomes for image in kept], bool),
            cached=torch.from_numpy(np.array(cached)) if cached else None,
            images=to_tensor(pictures) if pictures else None,
            sources=[sources[image] for image in kept if image in outcomes],
            digests=[outcome.digest for outcome in decoded],
            augmented=self.augmentation is not None,
            unreadable=unreadable,
        )

    def _decode(self, source: ImageSource) -> Decoded | UnreadableImage:
        """The error is returned, for the caller to skip the file or to stop."""
        try:
            return decode(source, self.preprocessing, to_augment=self.augmentation is not None)
        except UnreadableImage as error:
            return error


@dataclass
class LabelledImages(Dataset[tuple[Tensor, Tensor]]):
    """Batches of `(images, labels)`, as any PyTorch code takes them. By default, normalised as for ImageNet."""

    records: Records
    transform: Callable[[Image.Image], Tensor] | None = None
    augmentation: Augmentation | None = None

    def __getitem__(self, draw: np.ndarray | Draw) -> tuple[Tensor, Tensor]:
        ids, seed = draw if isinstance(draw, Draw) else (draw, 0)
        ids = ids if len(ids) else np.zeros(1, np.int64)  # few modules take an empty batch; this one is not scored
        pictures = in_threads(self._load, list(map(self.records.source, ids.tolist())))
        if self.augmentation:
            pictures = augment(pictures, self.augmentation, seed)
        if self.transform:
            images = torch.stack(list(map(self.transform, pictures)))
        else:
            images = PLAIN_INPUT.normalise(to_tensor(resized(picture, PLAIN_INPUT) for picture in pictures))
        return images.contiguous(), torch.from_numpy(self.records.labels[ids])

    def _load(self, source: ImageSource) -> Image.Image:
        return source.load() if self.transform or self.augmentation else load_input(source, PLAIN_INPUT)
