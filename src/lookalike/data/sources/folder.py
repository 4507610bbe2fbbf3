"""A folder of images: what lies in it, and its rows."""

import errno
import os
import stat
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from lookalike.cache.folder import remembered
from lookalike.data.sources.cells import text_column
from lookalike.data.sources.layout import place_images, roles_of
from lookalike.data.sources.rows import Roles, Rows
from lookalike.errors import LookalikeError
from lookalike.images.decode import why_unreadable
from lookalike.images.formats import IMAGE_SUFFIXES
from lookalike.images.salvage import JPEG_START
from lookalike.terminal import counted, note, some_of

_SYSTEM_NAMES = {
    *("__macosx", "network trash folder", "temporary items"),  # macOS
    *("thumbs.db", "desktop.ini", "$recycle.bin", "recycler", "system volume information"),  # Windows
    *("@eadir", "#recycle", "#snapshot", "@sharebin", "@sharesnap", "@tmp"),  # Synology
    *("@recycle", "@recently-snapshot", "@transcode", "@__thumb"),  # QNAP
    *("~snapshot", "~snapshtable", "lost+found"),  # NetApp, Linux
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
        tables: those of them that may hold photos, or describe them.
    """

    images: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    unreachable: list[str] = field(default_factory=list)
    other_files: Counter[str] = field(default_factory=Counter)
    tables: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, names: Iterable[str]) -> Self:
        """From the names of all files, as a bucket lists them."""
        listing = cls()
        for name in sorted(names):
            if not any(map(is_passed_over, name.split("/"))):
                listing.images.append(name) if name.lower().endswith(IMAGE_SUFFIXES) else listing.add_other(name)
        return listing

    def add_other(self, name: str) -> None:
        self.other_files[suffix := Path(name).suffix.lower()] += 1
        if suffix in (".parquet", ".tar", ".gz", ".tgz", ".jsonl", ".ndjson", ".csv"):
            self.tables.append(name)

    def remarks(self, used: Collection[str]) -> list[str]:
        """On the other files, but for the `used` ones."""
        if not (others := self.other_files - Counter(Path(name).suffix.lower() for name in used)):
            return []
        endings = some_of([f"{count:,} {ending or 'with no ending'}" for ending, count in others.most_common()], 20)
        return [f"Passed over {counted(others.total(), 'other file')}: {endings}."]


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
            entries = remembered(here, "kinds of entries 2", _entries) if remember else _entries(here)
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
                listing.add_other(name)
    for names in (listing.images, listing.unreachable, listing.tables):
        names.sort()
    return replace(listing, skipped=dict(sorted(listing.skipped.items())))


def is_passed_over(name: str) -> bool:
    """Hidden files, and the bins and snapshots of the usual systems."""
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def list_images(folder: Path, *, remember: bool = False) -> list[str]:
    """The sorted paths of all pictures below a folder, relative to it. Hidden files and NAS folders are left out.

    What could not be followed is named on the terminal.
    """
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
            if not is_passed_over(entry.name):
                try:
                    lines.append(_kind(entry) + entry.name)
                except OSError:
                    lines.append(_UNKNOWN + entry.name)
    return "\0".join(lines)


def _kind(entry: os.DirEntry[str] | Path) -> str:
    if entry.is_file():
        return _IMAGE if is_image(entry) else _OTHER
    return _FOLDER if stat.S_ISDIR(entry.stat().st_mode) else _OTHER


def folder_rows(names: list[str], root: object) -> Rows:
    """A folder's images. Their label and their split, if they have one, are their columns."""
    labels, splits, notes = place_images(names, root)
    label_sets = {label: (label,) if label else () for label in set(labels)}  # shared by millions of images
    roles, no_role = roles_of(set(filter(None, splits))), Roles()
    return Rows.of(
        names,
        labels=[label_sets[label] for label in labels],
        roles=[roles.get(split or "", no_role) for split in splits],
        columns={"label": text_column(labels)} | ({"split": text_column(splits)} if notes.split_source else {}),
        notes=notes,
    )
