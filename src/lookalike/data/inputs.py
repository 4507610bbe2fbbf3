"""From a picture of any shape to the square that a network takes. Imports no torch."""

import math
import os
from collections.abc import Iterable
from numbers import Real
from typing import TypeGuard

import numpy as np
from PIL import Image, ImageOps

from lookalike.data.images import Box, ImageSource
from lookalike.errors import LookalikeError
from lookalike.files import as_path
from lookalike.preprocessing import Preprocessing

_CROP_SHARE = 0.875  # of the shorter side, as in 224 of 256 pixels

Picture = str | os.PathLike[str] | bytes | Image.Image


def is_picture(value: object) -> TypeGuard[Picture]:
    return isinstance(value, str | os.PathLike | bytes | Image.Image)


def source_of(picture: object, name: str, box: Box | None = None) -> ImageSource:
    """Of what a user has passed in. `name` stands for it in messages, unless it is a path."""
    if not is_picture(picture):
        raise LookalikeError(f"{name} must be a path, bytes or a PIL image, not a {type(picture).__name__}.")
    if box is not None:
        edges = tuple(box) if isinstance(box, Iterable) else ()
        if len(edges) != 4 or not all(isinstance(edge, Real) and math.isfinite(edge) for edge in edges):
            raise LookalikeError(f"box={box!r} does not work: give left, top, right and bottom, in pixels.")
        box = edges
    content = picture if isinstance(picture, bytes | Image.Image) else as_path(name, picture)
    return ImageSource(content, box=box, name=name)


def parse_box(text: str) -> Box:
    try:
        left, top, right, bottom = (round(float(edge)) for edge in text.split(","))
    except (ValueError, OverflowError):
        raise LookalikeError(f"The crop {text} is not four numbers, such as 10,20,300,400.") from None
    return left, top, right, bottom


def stacked(pictures: Iterable[Image.Image]) -> np.ndarray:
    """uint8 (batch, 3, size, size)."""
    return np.stack([np.asarray(picture) for picture in pictures]).transpose(0, 3, 1, 2)


def load_input(source: ImageSource, preprocessing: Preprocessing) -> Image.Image:
    least = preprocessing.image_size / (_CROP_SHARE if preprocessing.resize == "crop" else 1)
    return resized(source.load(round(least)), preprocessing, crop_share=_CROP_SHARE)


def resized(picture: Image.Image, preprocessing: Preprocessing, crop_share: float = 1.0) -> Image.Image:
    size, method = (preprocessing.image_size,) * 2, Image.Resampling[preprocessing.interpolation.upper()]
    if preprocessing.resize == "squash":
        return picture.resize(size, method)
    if preprocessing.resize == "pad":  # with the colour that normalisation turns into zeros
        inside = tuple(max(round(size[0] * side / max(picture.size)), 1) for side in picture.size)
        colour = tuple(round(255 * mean) for mean in preprocessing.mean)
        return ImageOps.pad(picture.resize((inside[0], inside[1]), method), size, color=colour)
    side = crop_share * min(picture.size)
    left, top = ((length - side) / 2 for length in picture.size)
    return picture.resize(size, method, box=(left, top, left + side, top + side))
