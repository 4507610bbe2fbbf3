"""The one decoder: any common file to the RGB picture that a viewer shows."""

import io
import math
import operator
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import IO, TypeGuard

from PIL import Image, UnidentifiedImageError

from lookalike.errors import LookalikeError, first_line
from lookalike.files import as_path
from lookalike.images import viewing
from lookalike.images.formats import (
    LONGEST_SIDE,
    MAX_PIXELS,
    MissingDecoder,
    TooLong,
    TooManyPixels,
    gate,
    is_jpeg_in_passes,
    open_image,
    require_few_enough,
)
from lookalike.images.salvage import salvage

MAX_FILE_BYTES = 2_000_000_000

# A picture above this size is shrunk as it is read, but keeps enough pixels that a resize to `least_size` is as good.
_LARGE_PIXELS, _HEADROOM, _LEAST_SIDE = 25_000_000, 4, 512
_NO_DAMAGE = (LookalikeError, MissingDecoder, MemoryError, Image.DecompressionBombError)

Box = tuple[float, float, float, float]  # left, top, right, bottom, in pixels

THUMBNAIL_SIZE, LARGE_THUMBNAIL_SIZE = 160, 400

Picture = str | os.PathLike[str] | bytes | Image.Image


class UnreadableImage(LookalikeError):
    def __init__(self, name: object, reason: str) -> None:
        super().__init__(str(name), reason)
        self.name, self.reason = str(name), reason

    def __str__(self) -> str:
        return f"{self.name} cannot be read: {self.reason}."


@dataclass(frozen=True)
class ImageSource:
    """A picture and how to look at it.

    Attributes:
        as_viewed: apply the EXIF orientation and the colour profile. Benchmarks switch it off,
            because their ground truth refers to the stored pixels.
        box_in_shares: the box's edges are shares of the picture's sides, and not pixels.
        name: for messages, and to tell a RAW file by its ending. A path gives it, and it stays when
            `dataclasses.replace` puts the file's bytes in the path's place.
        most_pixels: to decode. A JPEG that can be decoded smaller counts at that size.
    """

    content: Path | bytes | Image.Image
    as_viewed: bool = True
    box: Box | None = None
    clockwise_turns: int = 0
    box_in_shares: bool = False
    name: str = field(default="The image", compare=False)
    most_pixels: int = field(default=MAX_PIXELS, compare=False)

    def __post_init__(self) -> None:
        if isinstance(self.content, Path):
            object.__setattr__(self, "name", str(self.content))

    def __str__(self) -> str:
        return self.name

    def load(self, least_size: int | None = None) -> Image.Image:
        """Decode to RGB. With `least_size`, a large image may shrink, but neither side below that."""
        try:
            with gate.settings():
                if isinstance(self.content, Image.Image):
                    return self._view(self.content, least_size)
                content = self.content
                check_file_size(self, content.stat().st_size if isinstance(content, Path) else len(content))
                with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
                    return self._read(file, least_size)
        except LookalikeError:
            raise
        except Exception as error:  # decoders raise many kinds, from OSError to struct.error
            raise UnreadableImage(self, why_unreadable(error)) from error

    def _read(self, file: IO[bytes], least_size: int | None) -> Image.Image:
        try:
            return self._decode(
                open_image(file, self.name, None if self.box else least_size, self.most_pixels), least_size
            )
        except _NO_DAMAGE:
            raise
        except Exception as error:
            failure = error.with_traceback(None)  # its frames hold the pixels of the first try
        try:
            if salvaged := salvage(file, self.name):
                return self._decode(salvaged, least_size)
        except _NO_DAMAGE:
            raise
        except Exception:  # the first failure says more, unless it was that the format is unknown
            if isinstance(failure, UnidentifiedImageError):
                failure = EOFError("its header makes no sense")
        raise failure

    def _decode(self, image: Image.Image, least_size: int | None) -> Image.Image:
        (width, height), source = image.size, self
        if max(width, height) > LONGEST_SIDE:
            raise TooLong
        with gate.room_for(width * height):
            if width * height > self.most_pixels and is_jpeg_in_passes(image):
                require_few_enough(width * height, self.most_pixels)
            if least_size and self.box is None:
                image.draft(None, (least_size, least_size))  # JPEG decodes up to 8 times smaller
            elif self.box and width * height > self.most_pixels:
                factor = 2 ** math.ceil(math.log(width * height / self.most_pixels, 4))
                image.draft(None, (width // factor, height // factor))
                if not self.box_in_shares:
                    source = replace(self, box=tuple(edge * image.width / width for edge in self.box))  # type: ignore[arg-type]
            require_few_enough(image.width * image.height, self.most_pixels)
            return source._view(image, least_size)

    def _view(self, image: Image.Image, least_size: int | None) -> Image.Image:
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        image.load()
        orientation = viewing.orientation_of(image) if self.as_viewed else 1
        size = (image.height, image.width) if orientation in viewing.SIDEWAYS else image.size
        left, top, right, bottom = edges = self._edges(*size)
        factor = 1
        if least_size and (right - left) * (bottom - top) > _LARGE_PIXELS:
            factor = max(min(right - left, bottom - top) // max(_HEADROOM * least_size, _LEAST_SIDE), 1)
        picture = viewing.eight_bit_part(image, viewing.stored_edges(edges, size, orientation), factor)
        if self.as_viewed:
            picture = viewing.in_srgb(viewing.upright(picture, orientation), image.info.get("icc_profile"))
        picture = viewing.on_a_ground(picture)
        return picture.rotate(-90 * self.clockwise_turns, expand=True) if self.clockwise_turns else picture

    def _edges(self, width: int, height: int) -> viewing.Edges:
        sides = (width, height) * 2 if self.box and self.box_in_shares else (1,) * 4
        left, top, right, bottom = map(round, map(operator.mul, self.box or (0, 0, width, height), sides))
        inside = max(left, 0), max(top, 0), min(right, width), min(bottom, height)
        if inside[0] >= inside[2] or inside[1] >= inside[3]:
            raise LookalikeError(
                f"The box {left},{top},{right},{bottom} holds no pixel of {self}, which is "
                f"{width} x {height}. Give left,top,right,bottom in pixels."
            )
        return inside


def check_file_size(name: object, size: int) -> None:
    if size == 0:
        raise UnreadableImage(name, "it is empty")
    if size > MAX_FILE_BYTES:
        raise UnreadableImage(name, f"it is larger than the limit of {MAX_FILE_BYTES / 1e9:g} GB")


def why_unreadable(error: Exception) -> str:
    if isinstance(error, UnreadableImage):
        return error.reason
    if isinstance(error, MissingDecoder):
        return str(error)
    if isinstance(error, TooLong):
        return f"it has a side of more than the limit of {LONGEST_SIDE:,} pixels"
    if isinstance(error, Image.DecompressionBombError):
        limit = error.args[0] if isinstance(error, TooManyPixels) else MAX_PIXELS
        return f"it has more than the limit of {limit // 10**6} megapixels"
    if isinstance(error, UnidentifiedImageError):
        return "it is not an image in a known format"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    if "memory" in f"{type(error).__name__} {error}".lower():  # wording only: each decoder has its own way to say so
        return "there was too little free memory to decode it"
    return f"it is cut off or damaged ({first_line(error)})"


def thumbnail(source: ImageSource, size: int = THUMBNAIL_SIZE) -> Image.Image | None:
    """None where the file has gone: a page is still worth having without one picture."""
    try:
        picture = source.load(size)
    except UnreadableImage:
        return None
    picture.thumbnail((size, size))
    picture.info.clear()  # a page may be shared, and metadata may say where a photo was taken
    return picture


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
    with suppress(ValueError):
        left, top, right, bottom = map(float, text.split(","))
        if math.isfinite(left + top + right + bottom):
            return left, top, right, bottom
    raise LookalikeError(f"The crop {text} is not four numbers, such as 10,20,300,400.")
