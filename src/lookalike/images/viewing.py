"""From stored pixels to what a viewer shows: upright, 8 bits deep, in sRGB, and on a ground where transparent."""

import functools
import io
from collections.abc import Iterator

import numpy as np
from PIL import ExifTags, Image, ImageCms

Edges = tuple[int, int, int, int]  # left, top, right, bottom

# By EXIF orientation: how to turn the stored pixels, and whether the picture's x and y then run against theirs.
_TURNS = {
    2: (Image.Transpose.FLIP_LEFT_RIGHT, True, False),
    3: (Image.Transpose.ROTATE_180, True, True),
    4: (Image.Transpose.FLIP_TOP_BOTTOM, False, True),
    5: (Image.Transpose.TRANSPOSE, False, False),
    6: (Image.Transpose.ROTATE_270, True, False),
    7: (Image.Transpose.TRANSVERSE, True, True),
    8: (Image.Transpose.ROTATE_90, False, True),
}
SIDEWAYS = (5, 6, 7, 8)

_WHITES = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
_BAND_PIXELS = 4_000_000
_NEARLY_WHITE, _NEARLY_ALL = 235, 0.9


def orientation_of(image: Image.Image) -> int:
    """1, which is upright, where the metadata does not tell. Cameras and editors store it in any type."""
    try:
        value = image.getexif().get(ExifTags.Base.Orientation, 1)
        number = int(value[0] if isinstance(value, tuple | bytes) else value)
    except MemoryError:
        raise
    except Exception:  # broken EXIF can raise anything
        return 1
    return number if number in _TURNS else 1


def upright(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_TURNS[orientation][0]) if orientation in _TURNS else image


def stored_edges(edges: Edges, size: tuple[int, int], orientation: int) -> Edges:
    """Where a part of the upright picture, whose size is `size`, lies among the stored pixels."""
    left, top, right, bottom = edges
    _, mirror_x, mirror_y = _TURNS.get(orientation, (None, False, False))
    if mirror_x:
        left, right = size[0] - right, size[0] - left
    if mirror_y:
        top, bottom = size[1] - bottom, size[1] - top
    return (top, left, bottom, right) if orientation in SIDEWAYS else (left, top, right, bottom)


def eight_bit_part(image: Image.Image, edges: Edges, factor: int) -> Image.Image:
    """This part, `factor` times smaller, as L, LA, RGB, RGBA or CMYK. A large image is never copied whole."""
    white = _white_level(image) if image.mode.startswith(("I", "F")) else None
    mode = "L" if white or Image.getmodebase(image.mode) == "L" else "RGB"
    mode = "CMYK" if image.mode == "CMYK" else mode + "A" * (image.has_transparency_data and not white)
    left, top, right, bottom = edges
    part = Image.new(mode, (-((left - right) // factor), -((top - bottom) // factor)))
    for row, band in _bands(image, edges, factor):
        if white:  # Pillow would clip at 255, which turns a 16-bit scan white
            band = Image.fromarray((_values(band) * (255 / white)).round().astype(np.uint8))
        part.paste(band.convert(mode).reduce(factor), (0, (row - top) // factor))
    return part


def in_srgb(image: Image.Image, profile: object) -> Image.Image:
    mode = image.mode.removesuffix("A")
    if not isinstance(profile, bytes) or not (transform := _srgb_transform(profile, mode)):
        return image
    shown = transform.point(image.convert(mode))
    if mode != image.mode:
        shown.putalpha(image.getchannel("A"))
    return shown


def on_a_ground(image: Image.Image) -> Image.Image:
    """RGB. What is transparent turns white, or black if the shapes themselves are white and would vanish."""
    if not image.mode.endswith("A"):
        return image if image.mode == "RGB" else image.convert("RGB")
    shades = image.convert("L").histogram(mask=image.getchannel("A"))
    ground = "black" if sum(shades[_NEARLY_WHITE:]) > _NEARLY_ALL * sum(shades) else "white"
    return Image.alpha_composite(Image.new("RGBA", image.size, ground), image.convert("RGBA")).convert("RGB")


def _bands(image: Image.Image, edges: Edges, factor: int) -> Iterator[tuple[int, Image.Image]]:
    left, top, right, bottom = edges
    height = factor * max(_BAND_PIXELS // (factor * (right - left)), 1)
    for row in range(top, bottom, height):
        yield row, image.crop((left, row, right, min(row + height, bottom)))


def _white_level(image: Image.Image) -> float:
    """Sensors keep 10, 12 or 14 bits in a file of 16, which does not say so. The brightest pixel does."""
    brightest = max(float(_values(band).max()) for _, band in _bands(image, (0, 0, *image.size), 1))
    white = next((white for white in _WHITES if brightest <= white), brightest)
    return brightest if 1 < brightest < white / 4 else white


def _values(image: Image.Image) -> np.ndarray:
    return np.nan_to_num(np.asarray(image, np.float32), posinf=0).clip(0)


@functools.lru_cache(maxsize=16)
def _srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None  # viewers ignore a broken profile too
