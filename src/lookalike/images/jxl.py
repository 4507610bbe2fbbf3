"""The size in a JPEG XL file's header (ISO/IEC 18181). Its decoder gives it only with all the pixels."""

import os
import struct
from typing import IO

CODESTREAM, CONTAINER = b"\xff\x0a", b"\0\0\0\x0cJXL "

_RATIOS = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))
_HEADER_BYTES, _MOST_BOXES = 12, 1000


def jxl_size(file: IO[bytes]) -> tuple[int, int]:
    """Width and height, as stored."""
    bits = int.from_bytes(_codestream_start(file)[len(CODESTREAM) :], "little")

    def take(count: int) -> int:
        nonlocal bits
        bits, value = divmod(bits, 1 << count)
        return value

    def side() -> int:
        return 8 * (take(5) + 1) if is_small else take((9, 13, 18, 30)[take(2)]) + 1

    is_small = take(1)
    height, ratio = side(), take(3)
    return height * _RATIOS[ratio - 1][0] // _RATIOS[ratio - 1][1] if ratio else side(), height


def _codestream_start(file: IO[bytes]) -> bytes:
    file.seek(0)
    if (start := file.read(_HEADER_BYTES)).startswith(CODESTREAM):
        return start
    start = b""
    for _ in range(_MOST_BOXES):
        size, kind = struct.unpack(">I4s", file.read(8))
        size = int.from_bytes(file.read(8)) - 16 if size == 1 else size - 8 if size else _HEADER_BYTES + 4
        content = file.read(min(max(size, 0), _HEADER_BYTES + 4))
        start += {b"jxlc": content, b"jxlp": content[4:]}.get(kind, b"")  # a part begins with its number
        if len(start) >= _HEADER_BYTES:
            return start
        file.seek(max(size, 0) - len(content), os.SEEK_CUR)
    raise OSError("it has no picture")
