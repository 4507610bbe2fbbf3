"""A query and its hits, as pictures with captions."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image

from lookalike.data.images import ImageSource, UnreadableImage

THUMBNAIL_SIZE, LARGE_THUMBNAIL_SIZE = 160, 400


@dataclass(frozen=True)
class Tile:
    picture: Image.Image | None
    name: str
    label: str | None = None
    details: Sequence[str] = ()
    verdict: str = ""  # "right", "wrong" or "junk", where it is known


@dataclass(frozen=True)
class Strip:
    heading: str
    query: Tile
    hits: Sequence[Tile]


def thumbnail(source: ImageSource, size: int = THUMBNAIL_SIZE) -> Image.Image | None:
    """None where the file has gone: a page is still worth having without one picture."""
    try:
        picture = source.load(size)
    except UnreadableImage:
        return None
    picture.thumbnail((size, size))
    picture.info.clear()  # a page may be shared, and metadata may say where a photo was taken
    return picture


def data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def jpeg_uri(picture: Image.Image) -> str:
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=80)
    return data_uri(buffer.getvalue(), "image/jpeg")
