"""Getting at the pictures that a source names."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from lookalike.files import file_digest
from lookalike.images.decode import ImageSource, UnreadableImage, check_file_size, why_unreadable


class Absent(UnreadableImage):
    """It is not there, as against there and unreadable."""


def stamp_of(name: str, *state: object) -> int:
    """64 bits that change whenever a picture's name or state does, to tell an untouched one without reading it."""
    return int.from_bytes(hashlib.blake2b(ascii((name, *state)).encode(), digest_size=8).digest(), signed=True)


def failure(name: str, error: Exception) -> UnreadableImage:
    kind = Absent if isinstance(error, FileNotFoundError | NotADirectoryError) else UnreadableImage
    return kind(name, why_unreadable(error))


class Pictures:
    """By their names below `root`. A picture that fails gives its error in its place."""

    at_once = 512

    def __init__(self, root: Path) -> None:
        self.root = root

    def stamps(self, names: Sequence[str]) -> list[int | UnreadableImage]:
        return list(map(self._stamp, names))

    def open(self, names: Sequence[str]) -> list[tuple[ImageSource, str] | UnreadableImage]:
        """Each with the SHA-256 of its content."""
        return list(map(self._open, names))

    def _stamp(self, name: str) -> int | UnreadableImage:
        try:
            stat = os.stat(os.path.join(self.root, name))  # noqa: PTH116, PTH118 - a million Paths take seconds to make
            check_file_size(name, stat.st_size)
        except (UnreadableImage, OSError) as error:
            return failure(name, error)
        return stamp_of(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)

    def _open(self, name: str) -> tuple[ImageSource, str] | UnreadableImage:
        try:
            return ImageSource(path := self.root / name), file_digest(path)
        except OSError as error:
            return failure(name, error)
