"""Finding the photos in a folder, and telling which of them can be read."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lookalike.cache import remembered
from lookalike.data.images import ImageSource, UnreadableImage
from lookalike.errors import LookalikeError
from lookalike.terminal import progress_bar

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff"),
    *(".heic", ".heif", ".hif", ".avif", ".bmp", ".gif", ".ppm", ".pgm"),
)
_SYSTEM_NAMES = {
    "@eadir",
    "__macosx",
    "thumbs.db",
    "$recycle.bin",
    "#recycle",
    "system volume information",
    "lost+found",
}
_JPEG_START = b"\xff\xd8\xff"


def list_images(folder: Path, *, remember: bool = False) -> list[str]:
    """The sorted paths, relative to `folder` and with forward slashes, of all images below it.

    With `remember`, a folder that has not changed since an earlier call is not read again.
    """
    if not folder.is_dir():
        problem = "is a file, not a folder" if folder.exists() else "does not exist"
        raise LookalikeError(f"{folder} {problem}. Give a folder of photos.")
    return sorted(_walk(folder, prefix="", above=frozenset(), remember=remember))


def unreadable_files(paths: Sequence[Path]) -> dict[int, str]:
    """Why each file that cannot be decoded cannot, by its position. Verdicts are cached."""
    with ThreadPoolExecutor(os.cpu_count()) as threads, progress_bar() as bar:
        verdicts = bar.track(threads.map(_verdict, paths), len(paths), description="Checking the photos")
        return {position: reason for position, reason in enumerate(verdicts) if reason}


def _verdict(path: Path) -> str:
    def decode(path: Path) -> str:
        try:
            ImageSource(path).load(least_size=1)
        except UnreadableImage as error:
            return error.reason
        return ""

    return remembered(path, "readable", decode) if path.exists() else decode(path)


def _walk(folder: Path, prefix: str, above: frozenset[Path], remember: bool) -> Iterator[str]:
    place = folder.resolve()
    if place in above:  # a link back up the tree
        return
    entries = remembered(folder, "entries", _entries) if remember else _entries(folder)
    for entry in filter(None, entries.split("\0")):
        if entry.endswith("/"):
            yield from _walk(folder / entry, prefix + entry, above | {place}, remember)
        else:
            yield prefix + entry


def _entries(folder: Path) -> str:
    """The images in one folder and, with a slash, its sub-folders: as one text, which the cache can hold."""
    names = []
    with os.scandir(folder) as entries:
        for entry in entries:
            name = entry.name.lower()
            if name.startswith(".") or name in _SYSTEM_NAMES:
                continue
            if entry.is_dir():
                names.append(f"{entry.name}/")
            elif name.endswith(IMAGE_SUFFIXES) or _is_jpeg(entry):
                names.append(entry.name)
    return "\0".join(names)


def _is_jpeg(entry: os.DirEntry[str]) -> bool:
    if not entry.is_file() or not os.access(entry, os.R_OK):
        return False
    with Path(entry).open("rb") as file:
        return file.read(len(_JPEG_START)) == _JPEG_START
