"""The one image loader: any common file to the RGB picture that a viewer shows."""

import functools
import io
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from lookalike.errors import LookalikeError, first_line

MAX_PIXELS = 500_000_000
MAX_FILE_BYTES = 2_000_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "HEIF", "BMP", "GIF", "PPM", "AVIF")
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff"),
    *(".heic", ".heif", ".hif", ".avif", ".bmp", ".gif", ".ppm", ".pgm"),
)

Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit is below a phone's 200 megapixels
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # it is an error here
pillow_heif.register_heif_opener()

Box = tuple[float, float, float, float]  # left, top, right, bottom, in pixels


class UnreadableImage(LookalikeError):
    def __init__(self, name: object, reason: str) -> None:
        super().__init__(str(name), reason)
        self.name, self.reason = str(name), reason

    def __str__(self) -> str:
        return f"{self.name} cannot be read: {self.reason}. Check the file."


@dataclass(frozen=True)
class ImageSource:
    """A picture and how to look at it.

    `as_viewed` applies the EXIF orientation and the colour profile. Benchmarks switch it off,
    because their ground truth refers to the stored pixels.
    """

    content: Path | bytes | Image.Image
    as_viewed: bool = True
    box: Box | None = None
    clockwise_turns: int = 0

    def __str__(self) -> str:
        return str(self.content) if isinstance(self.content, Path) else "The image"

    def load(self, least_size: int | None = None) -> Image.Image:
        """Decode to RGB. With `least_size`, a large image may shrink, but neither side below that."""
        try:
            return self._load(least_size)
        except LookalikeError:
            raise
        except Exception as error:  # decoders raise many kinds, from OSError to struct.error
            raise UnreadableImage(self, why_unreadable(error)) from error

    def _load(self, least_size: int | None) -> Image.Image:
        if isinstance(self.content, Image.Image):
            return self._view(self.content)
        check_file_size(self, self.content.stat().st_size if isinstance(self.content, Path) else len(self.content))
        file = self.content if isinstance(self.content, Path) else io.BytesIO(self.content)
        with Image.open(file, formats=FORMATS) as image:
            if least_size and self.box is None and image.width * image.height <= MAX_PIXELS:
                image.draft(None, (least_size, least_size))  # JPEG decodes up to 8 times smaller
            return self._view(image)

    def _view(self, image: Image.Image) -> Image.Image:
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if self.as_viewed:
            image = _in_srgb(ImageOps.exif_transpose(image))
        if self.box is not None:
            image = self._crop(image, self.box)
        return _to_rgb(image).rotate(-90 * self.clockwise_turns, expand=True)

    def _crop(self, image: Image.Image, box: Box) -> Image.Image:
        left, top, right, bottom = (round(edge) for edge in box)
        inside = max(left, 0), max(top, 0), min(right, image.width), min(bottom, image.height)
        if inside[0] >= inside[2] or inside[1] >= inside[3]:
            raise LookalikeError(
                f"The box {left},{top},{right},{bottom} holds no pixel of {self}, which is "
                f"{image.width} x {image.height}. Give left,top,right,bottom in pixels."
            )
        return image.crop(inside)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow would clip these at 255, which turns a 16-bit scan white.
        values = np.nan_to_num(np.asarray(image, np.float32))
        ranges = (65535,) if image.mode.startswith("I;16") else (1, 255, 65535)
        white = next((top for top in ranges if values.max() <= top), values.max())
        image = Image.fromarray((values.clip(0) * (255 / white)).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _in_srgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    transform = _srgb_transform(profile, image.mode) if profile and image.mode in ("RGB", "CMYK") else None
    return transform.point(image) if transform else image


@functools.lru_cache(maxsize=16)
def _srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None  # viewers ignore a broken profile too


def check_file_size(name: object, size: int) -> None:
    if size == 0:
        raise UnreadableImage(name, "it is empty")
    if size > MAX_FILE_BYTES:
        raise UnreadableImage(name, f"it is larger than the limit of {MAX_FILE_BYTES / 1e9:g} GB")


def why_unreadable(error: Exception) -> str:
    if isinstance(error, UnreadableImage):
        return error.reason
    if isinstance(error, Image.DecompressionBombError):
        return f"it has more than the limit of {MAX_PIXELS // 10**6} megapixels"
    if isinstance(error, UnidentifiedImageError):
        return "it is not an image in a known format"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    return f"it is cut off or damaged ({first_line(error)})"
