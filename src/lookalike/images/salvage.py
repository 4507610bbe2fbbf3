"""A second try at a file that Pillow gives up on, in case only its metadata or its last bytes are bad."""

import io
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

from PIL import Image

from lookalike.images.formats import gate, open_image

JPEG_START = b"\xff\xd8\xff"

_PNG_START = b"\x89PNG\r\n\x1a\n"
_JPEG_END = b"\xff\xd9"
_MARKER = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)
_SCAN, _APP0, _APP1, _APP2, _APP14 = 0xDA, 0xE0, 0xE1, 0xE2, 0xEE
_PNG_PIXELS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT")
_TIFF_DESCRIPTIONS = (
    *(269, 270, 271, 272, 282, 283, 285, 286, 287, 296, 305, 306, 315, 316, 33432),  # names, dates and the resolution
    *(700, 33723, 34377, 34665, 34853),  # XMP, IPTC, Photoshop's, EXIF and GPS
)
_MOST_METADATA = 64 << 20  # bytes, unpacked


def salvage(file: IO[bytes], name: str) -> Image.Image | None:
    """The picture opened without its metadata, then told what of that bears on its looks. None for other formats."""
    file.seek(0)
    start = file.read(12)
    for pattern, strip in (
        (JPEG_START, _bare_jpeg),
        (_PNG_START, _bare_png),
        (rb"II\*\0|MM\0\*", _bare_tiff),
        (rb"....ftypavi", _bare_avif),
    ):
        if re.match(pattern, start, re.DOTALL):
            file.seek(0)
            bare, info = strip(file.read())
            image = open_image(io.BytesIO(bare), name, None)
            image.info.update(info)
            return image
    return None


def _bare_jpeg(content: bytes) -> tuple[bytes, dict[Any, bytes]]:
    kept, profile, info, position = [content[:2]], [], dict[Any, bytes](), 2
    while (found := _MARKER.search(content, position)) and found[1][0] != _SCAN:
        kind, position = found[1][0], found.start(2) + max(int.from_bytes(found[2]), 2)
        body = content[found.end() : position]
        if kind < _APP0 or (kind in (_APP0, _APP14) and len(body) >= 12):  # those two say how colours are coded
            kept.append(content[found.start() : position])
        elif kind == _APP1:
            info.setdefault("exif" if body.startswith(b"Exif") else "xmp", body)
        elif kind == _APP2 and body.startswith(b"ICC_PROFILE\0"):
            profile.append(body)
    bare = b"".join([*kept, content[position:]])
    # The decoder fills in what a scan lacks. If the pixels are whole, nothing that follows them can change one.
    if _checksum(bare + _JPEG_END) != _checksum(bare + bytes(range(255)) + _JPEG_END):
        raise EOFError("pixels are missing")
    return bare + _JPEG_END, info | {"icc_profile": b"".join(part[14:] for part in sorted(profile))}


def _checksum(jpeg: bytes) -> int:
    with Image.open(io.BytesIO(jpeg), formats=["JPEG"]) as image, gate.room_for(2 * image.width * image.height):
        return zlib.crc32(image.tobytes())


def _bare_png(content: bytes) -> tuple[bytes, dict[Any, bytes]]:
    kept, info = list[bytes | memoryview]([_PNG_START]), dict[Any, bytes]()
    for kind, chunk in _chunks(content):
        if kind in _PNG_PIXELS:
            kept.append(chunk)
            continue
        body = bytes(chunk[8:-4])
        keyword, _, rest = body.partition(b"\0")
        with suppress(zlib.error):
            if kind == b"eXIf":
                info["exif"] = body
            elif kind == b"iCCP" and "icc_profile" not in info:
                info["icc_profile"] = _unpacked(rest[1:])
            elif kind == b"iTXt" and keyword == b"XML:com.adobe.xmp" and "xmp" not in info:
                text = rest[2:].split(b"\0", 2)[-1]  # after two flags, a language and a translated keyword
                info["xmp"] = _unpacked(text) if rest.startswith(b"\1") else text
    return b"".join(kept), info


def _bare_tiff(content: bytes) -> tuple[bytes, dict[Any, bytes]]:
    """The first directory, written again at the end without what only describes the picture."""
    order = "<" if content.startswith(b"II") else ">"
    (start,) = struct.unpack_from(f"{order}I", content, 4)
    (count,) = struct.unpack_from(f"{order}H", content, start)
    entries = struct.iter_unpack(f"{order}H10s", content[start + 2 : start + 2 + 12 * count])
    kept = [struct.pack(f"{order}H", tag) + rest for tag, rest in entries if tag not in _TIFF_DESCRIPTIONS]
    directory = struct.pack(f"{order}H", len(kept)) + b"".join(kept) + bytes(4)
    return b"".join([content[:4], struct.pack(f"{order}I", len(content)), memoryview(content)[8:], directory]), {}


def _bare_avif(content: bytes) -> tuple[bytes, dict[Any, bytes]]:
    """An item of an unknown kind is ignored. The orientation is a property of the picture, and stays."""
    return re.sub(rb"(infe.{8,10})Exif", rb"\1skip", content, count=1, flags=re.DOTALL), {}


def _chunks(content: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Each with its length, kind and checksum."""
    position = len(_PNG_START)
    while position + 8 <= len(content):
        length, kind = struct.unpack_from(">I4s", content, position)
        if kind == b"IEND" or not kind.isalpha():
            return
        yield kind, memoryview(content)[position : position + length + 12]
        position += length + 12


def _unpacked(packed: bytes) -> bytes:
    return zlib.decompressobj().decompress(packed, _MOST_METADATA)
