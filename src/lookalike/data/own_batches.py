"""What the batches of a user's own DataLoader hold."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from lookalike.errors import LookalikeError
from lookalike.images.preprocess import Preprocessing

_MOST_NORMALISED = 16  # no common mean and deviation take a pixel this far from 0

_ROUNDING = 0.01  # of an interpolation that overshoots


_IMAGES_TO_SETTLE = 512
_KEYS = {
    "images": ("image", "images", "img", "pixel_values", "x"),
    "labels": ("label", "labels", "target", "targets", "y"),
    "ids": ("id", "ids", "index", "idx"),
}
_RANGES = {
    "unit": "pixels from 0 to 1, as ToTensor gives them",
    "normalised": "normalised already, by the backbone's mean {mean} and deviation {std}",
    "bytes": "pixels from 0 to 255",
}


class OwnBatch(NamedTuple):
    """With several `views`, each part holds one after the other."""

    images: Tensor
    labels: Tensor | None = None
    ids: Tensor | None = None
    views: int = 1

    def only(self, kept: Tensor) -> "OwnBatch":
        labels, ids = (part if part is None else part[kept] for part in (self.labels, self.ids))
        return OwnBatch(self.images[kept], labels, ids, self.views)


def unpack(batch: Any) -> OwnBatch:
    """From `(images, labels, ids)`, or a dict of them. The images may be a list of views."""
    if isinstance(batch, OwnBatch):
        return batch
    parts = [batch] if isinstance(batch, Tensor) else _from_dict(batch) if isinstance(batch, Mapping) else batch
    if not isinstance(parts, Sequence) or not 1 <= len(parts) <= 3:
        raise _wrong(f"a {type(batch).__name__}")
    first, *others = parts
    if isinstance(first, list | tuple) and first and all(isinstance(view, Tensor) for view in first):
        if len({view.shape for view in first}) > 1:
            raise _wrong("views of different sizes")
        one = unpack([first[0], *others])
        labels, ids = (part if part is None else torch.cat([part] * len(first)) for part in (one.labels, one.ids))
        return OwnBatch(torch.cat(first), labels, ids, len(first))
    images, labels, ids, _ = own = OwnBatch(*parts)
    if not isinstance(images, Tensor) or not all(isinstance(part, Tensor | None) for part in others):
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


def _from_dict(batch: Mapping[str, Any]) -> list[Any]:
    parts = []
    for role, usual in _KEYS.items():
        found = [key for key in batch if str(key).lower() in usual]
        if len(found) > 1 or (not found and role == "images"):
            raise LookalikeError(
                f"The loader gives a dict of {', '.join(map(str, batch))}. "
                f"It needs one key for its {role}, among {', '.join(usual)}."
            )
        parts.append(batch[found[0]] if found else None)
    return parts if isinstance(parts[2], Tensor) else parts[:2]  # an id of text is the user's own business


def pixel_range(images: Tensor, settled: str | None = None) -> str | None:
    """`unit`, `normalised` or `bytes`: the narrowest that holds these floats, and no narrower than one `settled`."""
    if not images.is_floating_point():
        return settled
    least, most = map(float, images.aminmax())
    found = "unit" if least >= -_ROUNDING and most <= 1 + _ROUNDING else "normalised"
    return max("bytes" if most > _MOST_NORMALISED else found, settled or "unit", key=list(_RANGES).index)


def range_of_loader(loader: Iterable[Any]) -> str | None:
    """A dark or grey batch fits any range, so a few hundred images decide."""
    settled, count = None, 0
    for images, *_ in map(unpack, loader):
        settled, count = pixel_range(images, settled), count + len(images)
        if settled in (None, "bytes") or count >= _IMAGES_TO_SETTLE:
            break
    return settled


def as_pixels(images: Tensor, preprocessing: Preprocessing, of_range: str | None) -> tuple[Tensor, list[str]]:
    """The images with values from 0 to 255 and at the backbone's size, and what had to be guessed or changed."""
    images, notes = images.expand(-1, 3, -1, -1), []
    if images.is_floating_point() and (of_range := of_range or pixel_range(images)):
        images = images.float() * (255 if of_range == "unit" else 1)
        images = preprocessing.restore(images) if of_range == "normalised" else images
        notes.append(f"The float images are taken to be {_RANGES[of_range].format(**asdict(preprocessing))}.")
    if preprocessing.resize != "keep" and images.shape[2:] != (size := (preprocessing.image_size,) * 2):
        notes.append(
            f"The {images.shape[3]} x {images.shape[2]} images are scaled to the backbone's {size[0]} x {size[1]}, "
            "as an index will scale its photos. For another size, use create_backbone(..., image_size=N)."
        )
    return resized(images, size[0]), notes


def from_pixels(pixels: Tensor, preprocessing: Preprocessing, of_range: str | None) -> Tensor:
    """The way back from `as_pixels`, always to floats."""
    return preprocessing.normalise(pixels) if of_range == "normalised" else pixels / (1 if of_range == "bytes" else 255)


def resized(images: Tensor, side: int) -> Tensor:
    fits = images.shape[2:] == (side, side)
    return images if fits else interpolate(images.float(), (side, side), mode="bilinear", antialias=True)


def _wrong(found: str) -> LookalikeError:
    return LookalikeError(
        f"The loader gives {found}. A batch must be tensors (images, labels) or (images, labels, ids), or a dict of "
        "them, with images of the shape (batch, 3, height, width), and labels as (batch,) whole numbers or "
        "(batch, classes) zeros and ones."
    )
