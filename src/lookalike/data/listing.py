"""Finding the photos in a folder."""

import errno
import os
import stat
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from lookalike.cache import remembered
from lookalike.data.decoders import IMAGE_SUFFIXES
from lookalike.data.images import why_unreadable
from lookalike.data.salvage import JPEG_START
from lookalike.errors import LookalikeError
from lookalike.terminal import note

_SYSTEM_NAMES = {
    "@eadir",
    "__macosx",
    "thumbs.db",
    "desktop.ini",
    "$recycle.bin",
    "#recycle",
    "system volume information",
    "lost+found",
}
_IMAGE, _FOLDER, _OTHER, _UNKNOWN = "ifo?"


@dataclass
class Listing:
    """All that lies below a folder, hidden and system files aside. Paths are relative, with forward slashes.

    Attributes:
        images: sorted.
        skipped: folders and links that could not be followed, with the reason.
        unreachable: those of them that may hold photos, such as a link to a drive that is away. A loop holds none.
        other_files: how many files that are no photos there are of each ending.
    """

    images: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    unreachable: list[str] = field(default_factory=list)
    other_files: Counter[str] = field(default_factory=Counter)


def list_folder(folder: Path, *, remember: bool = False) -> Listing:
    """With `remember`, a folder that has not changed since an earlier call is not read again."""
    if not folder.is_dir():
        problem = "is a file, not a folder" if folder.exists() else "does not exist"
        raise LookalikeError(f"{folder} {problem}. Give a folder of photos.")
    listing, waiting = Listing(), [("", frozenset[Path]())]
    while waiting:
        prefix, above = waiting.pop()
        here = folder / prefix
        try:
            if (place := here.resolve()) in above:
                listing.skipped[prefix[:-1]] = "it is a link to a folder that holds it"
                continue
            entries = remembered(here, "kinds of entries", _entries) if remember else _entries(here)
        except OSError as error:
            if not prefix:
                raise LookalikeError(f"{folder} cannot be opened: {why_unreadable(error)}. Check it.") from error
            _skip(listing, prefix[:-1], here, error)
            continue
        for entry in filter(None, entries.split("\0")):
            kind, name = entry[0], prefix + entry[1:]
            try:
                kind = _kind(folder / name) if kind == _UNKNOWN else kind  # a link's target comes and goes unseen
            except OSError as error:
                _skip(listing, name, folder / name, error)
            if kind == _IMAGE:
                listing.images.append(name)
            elif kind == _FOLDER:
                waiting.append((f"{name}/", above | {place}))
            elif kind == _OTHER:
                listing.other_files[Path(name).suffix.lower()] += 1
    return Listing(
        sorted(listing.images), dict(sorted(listing.skipped.items())), sorted(listing.unreachable), listing.other_files
    )


def list_images(folder: Path, *, remember: bool = False) -> list[str]:
    """The images of `list_folder`. What could not be followed is named on the terminal."""
    listing = list_folder(folder, remember=remember)
    for name, reason in listing.skipped.items():
        note(f"Skipped {folder / name}: {reason}.")
    return listing.images


def is_image(file: os.DirEntry[str] | Path) -> bool:
    """By its ending or, as JPEG files go by many, by its first bytes."""
    if file.name.lower().endswith(IMAGE_SUFFIXES):
        return True
    with Path(file).open("rb") as content:
        return content.read(len(JPEG_START)) == JPEG_START


def _skip(listing: Listing, name: str, path: Path, error: OSError) -> None:
    if error.errno == errno.ELOOP:
        listing.skipped[name] = "it is a link that leads back to itself"
        return
    away = isinstance(error, FileNotFoundError) and path.is_symlink()
    listing.skipped[name] = f"it is a link to {path.readlink()}, which is not there" if away else why_unreadable(error)
    listing.unreachable.append(name)


def _entries(folder: Path) -> str:
    """Each entry's kind, as one letter, and its name: all as one text, which the cache can hold."""
    lines = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.name.startswith(".") and entry.name.lower() not in _SYSTEM_NAMES:
                try:
                    lines.append(_kind(entry) + entry.name)
                except OSError:
                    lines.append(_UNKNOWN + entry.name)
    return "\0".join(lines)


def _kind(entry: os.DirEntry[str] | Path) -> str:
    if entry.is_file():
        return _IMAGE if is_image(entry) else _OTHER
    return _FOLDER if stat.S_ISDIR(entry.stat().st_mode) else _OTHER
