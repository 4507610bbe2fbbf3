"""What the batches of a user's own DataLoader hold."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn.functional import interpolate

from lookalike.errors import LookalikeError
from lookalike.images.preprocess import Preprocessing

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


def _wrong(found: str) -> LookalikeError:
    return LookalikeError(
        f"The loader gives {found}. A batch must be tensors (images, labels) or (images, labels, ids), with images of "
        "the shape (batch, 3, height, width), and labels as (batch,) whole numbers or (batch, classes) zeros and ones."
    )
