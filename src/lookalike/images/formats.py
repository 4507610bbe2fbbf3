"""Opening a picture's file with the right decoder. Only what lies in the file decides, except that it is RAW."""

import math
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from types import ModuleType
from typing import IO, Any, cast

from PIL import ExifTags, Image, JpegImagePlugin, TiffImagePlugin, TiffTags

from lookalike.images import jxl

MAX_PIXELS = 500_000_000
LONGEST_SIDE = 2**18  # resizing takes memory in step with a side, however thin the picture
RAW_SUFFIXES = (
    *(".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".sr2", ".srf", ".raf", ".orf", ".rw2", ".rwl"),
    *(".pef", ".srw", ".mrw", ".3fr", ".iiq", ".erf", ".kdc", ".dcr", ".mef", ".mos"),
)
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".heic", ".heif", ".hif", ".avif"),
    *(".bmp", ".gif", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k", ".j2c", ".jpf", ".jpx", ".jxl", *RAW_SUFFIXES),
)
PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")


_RAW_STARTS = (b"II*\0\x10\0\0\0CR", b"\0\0\0\x18ftypcrx ", b"FUJIFILM", b"IIRO", b"IIRS", b"MMOR", b"IIU\0", b"\0MRM")
_PIXELS_IN_FLIGHT = 250_000_000
_NO_PILLOW_WARNINGS = ("ignore", None, Warning, re.compile(r"PIL\."), 0)


class MissingDecoder(Exception):
    """The text is the reason why the file cannot be read."""


class TooManyPixels(Image.DecompressionBombError):
    """Its argument is the limit."""


class TooLong(Image.DecompressionBombError):
    """A side is longer than `LONGEST_SIDE`."""


def require_few_enough(pixels: int, most_pixels: int) -> None:
    if pixels > most_pixels:
        raise TooManyPixels(most_pixels)


class _Gate:
    """Pillow's settings belong to the whole process, so the threads that decode change them together and undo it."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._threads = self._pixels = 0
        self._pillows_limit: int | None = None

    @contextmanager
    def settings(self) -> Iterator[None]:
        """Our limit for Pillow's, which is below a phone's 200 megapixels, and no warnings on odd metadata."""
        filters = cast(list[Any], warnings.filters)  # `catch_warnings` is not safe on threads
        with self._changed:
            if not self._threads:
                self._pillows_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
            self._threads += 1
            filters.insert(0, _NO_PILLOW_WARNINGS)
        try:
            yield
        finally:
            with self._changed, suppress(ValueError):
                self._threads -= 1
                if not self._threads:
                    Image.MAX_IMAGE_PIXELS = self._pillows_limit
                filters.remove(_NO_PILLOW_WARNINGS)

    @contextmanager
    def room_for(self, pixels: int) -> Iterator[None]:
        """Waits until these fit beside those of the other threads. A picture that never would is decoded alone."""
        if pixels > MAX_PIXELS:
            raise Image.DecompressionBombError
        with self._changed:
            self._changed.wait_for(lambda: not self._pixels or self._pixels + pixels <= _PIXELS_IN_FLIGHT)
            self._pixels += pixels
        try:
            yield
        finally:
            with self._changed:
                self._pixels -= pixels
                self._changed.notify_all()


gate = _Gate()


def open_image(file: IO[bytes], name: str, least_size: int | None, most_pixels: int = MAX_PIXELS) -> Image.Image:
    """Most formats are not decoded yet. `least_size` lets a RAW file be developed at half its size."""
    start = file.read(64)
    file.seek(0)
    if name.lower().endswith(RAW_SUFFIXES) or start.startswith(_RAW_STARTS):
        with suppress(_rawpy().LibRawFileUnsupportedError):
            return _develop(file, least_size, most_pixels)
        file.seek(0)  # another format under that ending
    if start.startswith((jxl.CODESTREAM, jxl.CONTAINER)):
        return _open_jxl(file, most_pixels)
    if start[4:8] == b"ftyp" and (b"hei" in start or b"mif1" in start) and b"avif" not in start:
        # Not registered as a plugin, which would change Pillow for the whole process.
        return cast(Image.Image, _needed("pillow_heif", "pillow-heif", "a HEIC file").HeifImageFile(file))
    image = Image.open(file, formats=PILLOW_FORMATS)
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        tags = image.tag_v2
        if ExifTags.Base.DNGVersion in tags or (
            tags.get(ExifTags.Base.NewSubfileType) == 1 and ExifTags.Base.SubIFDs in tags
        ):  # what Pillow sees is only the thumbnail
            return _develop(file, least_size, most_pixels)
        _forget_tiff_metadata(image)
    return image


def is_jpeg_in_passes(image: Image.Image) -> bool:
    """Such a file's decoder holds all of it at full size, however small it is asked for. Call it on opening."""
    if not isinstance(image, JpegImagePlugin.JpegImageFile) or image.fp is None:
        return False
    image.fp.seek(-8 - 2 * image.layers, 1)  # where the first pass's header starts, if that has every channel
    return "progressive" in image.info or image.fp.read(8 + 2 * image.layers)[:2] != b"\xff\xda"


def _open_jxl(file: IO[bytes], most_pixels: int) -> Image.Image:
    plugin = _needed("pillow_jxl.JpegXLImagePlugin", "'lookalike[jxl]'", "a JPEG XL file")
    require_few_enough(pixels := math.prod(jxl.jxl_size(file)), most_pixels)
    file.seek(0)
    try:
        with gate.room_for(pixels):
            image = plugin.JXLImageFile(file)
    except RuntimeError as error:  # its text advises rebuilding the library
        raise OSError("the JPEG XL decoder gave up") from error
    if not image.jpeg:  # the decoder has turned it by its own header, which overrules EXIF
        image.info.pop("exif", None)
    return cast(Image.Image, image)


def _develop(file: IO[bytes], least_size: int | None, most_pixels: int) -> Image.Image:
    file.seek(0)
    with _rawpy().imread(file) as raw:
        width, height = raw.sizes.width, raw.sizes.height
        half = least_size is not None and min(width, height) >= 2 * least_size
        require_few_enough(width * height // (4 if half else 1), most_pixels)
        with gate.room_for(3 * width * height):  # LibRaw holds three times the bytes that Pillow would
            return Image.fromarray(raw.postprocess(use_camera_wb=True, half_size=half).squeeze())


def _forget_tiff_metadata(image: TiffImagePlugin.TiffImageFile) -> None:
    """Pillow reads these as it loads a TIFF's pixels, and gives those up if they are broken."""
    if not isinstance(image.info.get("xmp", b""), bytes):
        del image.info["xmp"]
    exif = image.getexif()
    for group in TiffTags.TAGS_V2_GROUPS:
        if group in exif:
            del exif[group]


def _rawpy() -> ModuleType:
    return _needed("rawpy", "'lookalike[raw]'", "a camera's RAW file")


def _needed(module: str, package: str, what: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError:
        raise MissingDecoder(f"it is {what}, which needs: pip install {package}") from None
