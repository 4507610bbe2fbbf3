"""From photos of any shape to the batches that a network takes, and through it. Imports no torch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

import numpy as np
from PIL import Image, ImageOps

from lookalike.errors import require_choice, require_count, require_number
from lookalike.files import bytes_digest, file_digest
from lookalike.images.decode import (
    ImageSource,
    UnreadableImage,
    check_file_size,
    why_unreadable,
)
from lookalike.threads import in_threads, map_ahead, map_lazily

if TYPE_CHECKING:
    from torch import Tensor

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MAX_IMAGE_SIZE = 4096

LEAST_SIDE = 64  # under `keep`: networks fail on less
CROP_SHARE = 0.875  # as in 224 of 256 pixels

Values = TypeVar("Values")

# Random crops take a part of the picture, so it is decoded larger than the network's input.
_AUGMENTATION_HEADROOM = 2
_MOST_BYTES_HELD = 50_000_000  # a larger file's pixels need the memory


@dataclass(frozen=True)
class Preprocessing:
    """What a set of weights expects, and how a picture gets its size: `squash`, `crop`, `zoom`, `pad` or `keep`.

    `crop` and `zoom` keep the middle `crop_share` of a side.
    """

    image_size: int
    mean: Sequence[float] = IMAGENET_MEAN
    std: Sequence[float] = IMAGENET_STD
    interpolation: str = "bilinear"
    resize: str = "squash"
    crop_share: float = CROP_SHARE

    def __post_init__(self) -> None:
        require_count("backbone.image_size", self.image_size, least=16, most=MAX_IMAGE_SIZE)
        require_choice("backbone.resize", self.resize, ("squash", "crop", "zoom", "pad", "keep"))
        require_number("backbone.crop_share", self.crop_share, least=0.1, most=1)
        require_choice("the interpolation", self.interpolation, ("nearest", "bilinear", "bicubic", "lanczos"))

    @property
    def square(self) -> "Preprocessing":
        """Training needs batches of one shape. A crop keeps things in proportion too."""
        return replace(self, resize="crop") if self.resize == "keep" else self

    def normalise(self, images: "Tensor") -> "Tensor":
        """From values of 0 to 255 to what the network takes."""
        mean, std = self._moments(images)
        return (images / 255 - mean) / std

    def restore(self, pixels: "Tensor") -> "Tensor":
        """The inverse of `normalise`."""
        mean, std = self._moments(pixels)
        return 255 * (pixels * std + mean)

    def _moments(self, images: "Tensor") -> "Tensor":
        import torch  # a search through ONNX Runtime does without it

        return torch.tensor([self.mean, self.std]).to(images.device, non_blocking=True)[:, :, None, None]


def stacked(pictures: Iterable[Image.Image]) -> np.ndarray:
    """uint8 (batch, 3, height, width). Pictures of several shapes are padded, and a fourth channel is 1 on each."""
    arrays = [np.asarray(picture) for picture in pictures]
    if len(shapes := {array.shape for array in arrays}) == 1:
        return np.stack(arrays).transpose(0, 3, 1, 2)
    padded = np.zeros((len(arrays), *np.max(list(shapes), axis=0)[:2], 4), np.uint8)
    for canvas, array in zip(padded, arrays, strict=True):
        canvas[: len(array), : array.shape[1]] = np.dstack([array, np.ones_like(array[..., 0])])
    return padded.transpose(0, 3, 1, 2)


def resized(picture: Image.Image, preprocessing: Preprocessing, crop_share: float = 1.0) -> Image.Image:
    size, method = (preprocessing.image_size,) * 2, Image.Resampling[preprocessing.interpolation.upper()]
    if preprocessing.resize == "squash":
        return picture.resize(size, method)
    inside = tuple(max(round(size[0] * side / max(picture.size)), 1) for side in picture.size)
    if preprocessing.resize == "keep":
        return picture.resize(
            (max(inside[0], min(LEAST_SIDE, size[0])), max(inside[1], min(LEAST_SIDE, size[0]))), method
        )
    if preprocessing.resize == "pad":  # with the colour that normalisation turns into zeros
        colour = tuple(round(255 * mean) for mean in preprocessing.mean)
        return ImageOps.pad(picture.resize((inside[0], inside[1]), method), size, color=colour)
    width, height = (
        crop_share * (side if preprocessing.resize == "zoom" else min(picture.size)) for side in picture.size
    )
    left, top = (picture.width - width) / 2, (picture.height - height) / 2
    return picture.resize(size, method, box=(left, top, left + width, top + height))


class Decoded(NamedTuple):
    picture: Image.Image
    digest: str  # of the very bytes that were decoded, as a file may change at any time. Empty for a PIL image.


def decode(source: ImageSource, preprocessing: Preprocessing, *, to_augment: bool = False) -> Decoded:
    """What the network takes or, `to_augment`, a larger picture in its own shape."""

    def load(source: ImageSource) -> Image.Image:
        if to_augment:
            return source.load(_AUGMENTATION_HEADROOM * preprocessing.image_size)
        least = preprocessing.image_size / (preprocessing.crop_share if preprocessing.resize in ("crop", "zoom") else 1)
        return resized(source.load(round(least)), preprocessing, preprocessing.crop_share)

    if not isinstance(path := source.content, Path):
        return Decoded(load(source), bytes_digest(path) if isinstance(path, bytes) else "")
    try:
        check_file_size(source, size := path.stat().st_size)
        if size <= _MOST_BYTES_HELD:
            content = path.read_bytes()
            return Decoded(load(replace(source, content=content)), bytes_digest(content))
        digest, picture = file_digest(path), load(source)
        if file_digest(path) != digest:
            raise UnreadableImage(source, "it changed while it was read")
        return Decoded(picture, digest)
    except (UnreadableImage, OSError) as error:
        raise UnreadableImage(source, why_unreadable(error)) from error


def decode_all(
    sources: Sequence[ImageSource], preprocessing: Preprocessing, threads: int, *, to_augment: bool = False
) -> list[Decoded | UnreadableImage]:
    """Errors are returned, for the caller to skip the file or to stop."""

    def attempt(source: ImageSource) -> Decoded | UnreadableImage:
        try:
            return decode(source, preprocessing, to_augment=to_augment)
        except UnreadableImage as error:
            return error

    return in_threads(attempt, sources, threads)


@dataclass(frozen=True)
class Encoded(Generic[Values]):
    """One batch. `values` and `digests` are of its readable photos, and there are no values if it has none."""

    values: Values | None
    digests: list[str]
    unreadable: dict[int, UnreadableImage]  # by place in the batch

    def whole(self) -> Values:
        """The values, for a caller that cannot do without a photo."""
        for error in self.unreadable.values():
            raise error
        assert self.values is not None
        return self.values


def encode_photos(
    encode: Callable[[np.ndarray], Values],
    batches: Iterable[Sequence[ImageSource]],
    preprocessing: Preprocessing,
    threads: int = 1,
) -> Iterator[Encoded[Values]]:
    """`encode` takes images as `stacked` gives them. The next batch is decoded while it works."""
    for outcomes in map_ahead(lambda batch: decode_all(batch, preprocessing, threads), batches):
        decoded = [outcome for outcome in outcomes if isinstance(outcome, Decoded)]
        yield Encoded(
            encode(stacked(each.picture for each in decoded)) if decoded else None,
            [each.digest for each in decoded],
            {place: error for place, error in enumerate(outcomes) if isinstance(error, UnreadableImage)},
        )


def encode_each(
    encode: Callable[[np.ndarray], np.ndarray],
    batches: Sequence[Sequence[ImageSource]],
    preprocessing: Preprocessing,
    threads: int,
) -> Iterator[Encoded[np.ndarray]]:
    """As `encode_photos`, but each thread decodes and encodes an image of its own, and goes on into the next batch."""

    def one(source: ImageSource) -> tuple[np.ndarray, str] | UnreadableImage:
        (decoded,) = decode_all([source], preprocessing, 1)
        return (encode(stacked([decoded.picture])), decoded.digest) if isinstance(decoded, Decoded) else decoded

    stream = map_lazily(one, chain.from_iterable(batches), threads)
    for outcomes in (list(islice(stream, len(batch))) for batch in batches):
        encoded = [outcome for outcome in outcomes if isinstance(outcome, tuple)]
        yield Encoded(
            np.concatenate([values for values, _ in encoded]) if encoded else None,
            [digest for _, digest in encoded],
            {place: error for place, error in enumerate(outcomes) if isinstance(error, UnreadableImage)},
        )
