"""A user's own DataLoader: what its batches hold, and its images to fit on."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate
from torch.utils.data import DistributedSampler

from lookalike.backbones import Preprocessing
from lookalike.data.sampling import run_seed
from lookalike.errors import LookalikeError
from lookalike.maths.relevance import is_labelled
from lookalike.models.fitting import Classes, FittingImages, Rows
from lookalike.processes import from_all_ranks

_MOST_NORMALISED = 16  # no common mean and deviation take a pixel this far from 0
_ROUNDING = 0.01  # of an interpolation that overshoots


class OwnBatch(NamedTuple):
    images: Tensor
    labels: Tensor | None = None
    ids: Tensor | None = None


def unpack(batch: Any) -> OwnBatch:
    parts = [batch] if isinstance(batch, Tensor) else batch
    if isinstance(parts, Mapping) or not isinstance(parts, Sequence) or not 1 <= len(parts) <= 3:
        raise _wrong(f"a {type(batch).__name__}")
    images, labels, ids = own = OwnBatch(*parts)
    if not all(isinstance(part, Tensor) for part in parts):
        raise _wrong(f"({', '.join(type(part).__name__ for part in parts)})")
    if images.ndim != 4 or images.shape[1] not in (1, 3):
        raise _wrong(f"images of the shape {tuple(images.shape)}")
    if labels is None:
        return own
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    whole = labels.long() if labels.ndim == 1 else labels.bool()
    if labels.ndim not in (1, 2) or len(labels) != len(images) or (whole != labels).any():
        raise _wrong(f"labels of the shape {tuple(labels.shape)} and the type {labels.dtype}")
    return OwnBatch(images, whole, ids)


def as_pixels(images: Tensor, preprocessing: Preprocessing) -> tuple[Tensor, list[str]]:
    """The images with values from 0 to 255 and at the backbone's size, and what had to be guessed or changed."""
    images, notes = images.expand(-1, 3, -1, -1), []
    if images.is_floating_point():
        least, most = map(float, images.aminmax())
        if least >= -_ROUNDING and most <= 1 + _ROUNDING:
            images, reading = 255 * images.float(), "pixels from 0 to 1, as ToTensor gives them"
        elif most > _MOST_NORMALISED:
            images, reading = images.float(), "pixels from 0 to 255"
        else:
            images = preprocessing.restore(images.float())
            reading = (
                f"normalised already, by the backbone's mean {preprocessing.mean} and deviation {preprocessing.std}"
            )
        notes.append(f"The float images are taken to be {reading}.")
    if images.shape[2:] != (size := (preprocessing.image_size,) * 2):
        notes.append(
            f"The {images.shape[3]} x {images.shape[2]} images are scaled to the backbone's {size[0]} x {size[1]}, "
            "as an index will scale its photos. For another size, use create_backbone(..., image_size=N)."
        )
        images = interpolate(images.float(), size, mode="bilinear", antialias=True)
    return images, notes


class LoaderImages(FittingImages):
    """An image's id is its place in a pass. The loader is read as it is, as its sampler may leave images out."""

    def __init__(self, loader: Any, features_of: Callable[[Tensor], Tensor], device: torch.device) -> None:
        self._loader = copy.copy(loader)  # persistent workers serve one pass at a time
        self._features_of, self.device = features_of, device
        self.shared_out = isinstance(getattr(loader, "sampler", None), DistributedSampler)
        if isinstance(loader, Iterator):
            raise LookalikeError(
                "Fitting reads the training images more than once. Give a DataLoader, not an iterator."
            )

    @cached_property
    def image_size(self) -> int:
        return max(unpack(next(iter(self._loader))).images.shape[2:])

    @cached_property
    def _labels(self) -> Tensor:
        parts = [_labels_of(unpack(batch)) for batch in self._loader]
        if not parts:
            raise LookalikeError("The training loader gives no batch. Check its data, its batch size and drop_last.")
        return torch.cat(parts)

    @cached_property
    def ids(self) -> np.ndarray:  # type: ignore[override]
        return np.arange(len(self._labels))

    @cached_property
    def classes(self) -> Classes:  # type: ignore[override]
        labels = torch.cat(from_all_ranks(self._labels)) if self.shared_out else self._labels
        present = (
            labels[is_labelled(labels)].unique() if labels.ndim == 1 else labels.any(dim=0).nonzero()[:, 0]
        ).numpy()
        dataset = getattr(self._loader, "dataset", ())
        given = getattr(dataset, "classes", ())  # as torchvision's data sets name them
        names = [str(given[label] if len(given) > present.max(initial=0) else label) for label in present]
        whole = getattr(dataset, "dataset", dataset)  # the ids of a Subset's images are those of the whole
        return Classes(
            names, present, labels.ndim == 2, max(len(labels), len(whole) if hasattr(whole, "__len__") else 0)
        )

    def read(self, ids: np.ndarray) -> Iterator[Rows]:
        start = 0
        for batch in map(unpack, self._loader):
            places = np.arange(start, start := start + len(batch.images))
            if chosen := np.flatnonzero(np.isin(places, ids)).tolist():
                labels = self.classes.number(_labels_of(batch)[chosen]).to(self.device)
                yield Rows(places[chosen], self._features_of(batch.images[chosen].to(self.device)), labels)

    def in_sampling_order(self) -> np.ndarray:
        return np.random.default_rng(run_seed()).permutation(self.ids)


def _labels_of(batch: OwnBatch) -> Tensor:
    return torch.full((len(batch.images),), -1) if batch.labels is None else batch.labels


def _wrong(found: str) -> LookalikeError:
    return LookalikeError(
        f"The loader gives {found}. A batch must be tensors (images, labels) or (images, labels, ids), with images of "
        "the shape (batch, 3, height, width), and labels as (batch,) whole numbers or (batch, classes) zeros and ones."
    )
