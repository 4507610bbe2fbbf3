"""A folder of photos. Its sub-folders give the labels and, if they are named so, the split."""

import errno
import os
import posixpath
import stat
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from lookalike.cache.folder import remembered
from lookalike.data.sources.photo_list import USUAL_SPLITS, Photo, PhotoList, Roles, roles_of
from lookalike.data.sources.table import tidy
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

Parts = tuple[str, ...]  # of a folder's path


@dataclass
class Listing:
    """All that lies below a folder, hidden and system files aside. Paths are relative, with forward slashes.

    Attributes:
        images: sorted.
        skipped: folders and links that could not be followed, with the reason.
        unreachable: those of them that may hold photos, such as a link to a drive that is away. A loop holds none.
        other_files: how many files that are no photos there are of each ending.
        tables: those of them that may hold photos.
    """

    images: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    unreachable: list[str] = field(default_factory=list)
    other_files: Counter[str] = field(default_factory=Counter)
    tables: list[str] = field(default_factory=list)

    def add_other(self, name: str) -> None:
        self.other_files[suffix := Path(name).suffix.lower()] += 1
        if suffix in (".parquet", ".tar", ".gz", ".tgz", ".jsonl", ".ndjson"):
            self.tables.append(name)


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


def read_folder(folder: Path, listing: Listing | None = None) -> PhotoList:
    """A photo's label is its folder, such as `cats` or `animals/cats`, less the part that names a split."""
    listing = listing or list_folder(folder)
    listed = PhotoList(folder, [], skipped=listing.skipped, unreachable=listing.unreachable)
    folders = {name: tuple(name.split("/")) if name else () for name in set(map(posixpath.dirname, listing.images))}
    placed = _place(sorted(folders.values()), listed)
    described = {}  # shared by a folder's photos, which may be millions
    for name, parts in folders.items():
        label, roles = placed.get(parts, (name, Roles()))
        described[name] = (unicodedata.normalize("NFC", label),) if label else (), roles
    no_fields: dict[str, tuple[str, ...]] = {}
    listed.entries = [Photo(name, *described[posixpath.dirname(name)], fields=no_fields) for name in listing.images]
    if listing.other_files:
        endings = [f"{count:,} {ending or 'with no ending'}" for ending, count in listing.other_files.most_common()]
        total = counted(listing.other_files.total(), "other file")
        listed.remarks.append(f"Passed over {total}, in no format that is read: {some_of(endings, most=20)}.")
    return listed


def _place(folders: list[Parts], listed: PhotoList) -> dict[Parts, tuple[str, Roles]]:
    """The label and the roles of each folder that is in a split. What is doubtful is noted in `listed`."""
    depth, roles = _find_splits(folders)
    if not roles:
        if doubtful := sorted(roles_of({parts[0] for parts in folders if len(parts) > 1})):
            listed.remarks.append(
                f"The folder {doubtful[0]} is read as a part of its photos' labels, since no split stands beside it."
            )
        return {}
    inside = {parts for parts in folders if len(parts) > depth and parts[depth] in roles}
    above = {parts[:length] for parts in inside for length in range(depth + 1)}
    start = depth if len(above) == depth + 1 else 0  # folders that only wrap the splits are no part of a label
    placed = {parts: ("/".join(parts[start:depth] + parts[depth + 1 :]), roles[parts[depth]]) for parts in inside}
    listed.split_source = f"the folders {some_of(sorted(roles))}"
    if strangers := sorted({"/".join(parts[: depth + 1]) for parts in set(folders) - inside - above}):
        listed.problems.append(
            f"{listed.root} is split by {listed.split_source}, but {some_of(strangers)} cannot be placed. "
            f"Move those photos into a split or out of the folder, or name their folder {USUAL_SPLITS}."
        )
    listed.problems += _misspelt(placed.values())
    return placed


def _find_splits(folders: list[Parts]) -> tuple[int, Mapping[str, Roles]]:
    """The first depth at which the folders are all splits, or two are splits that hold class folders."""
    for depth in range(max(map(len, folders), default=0)):
        names = {parts[depth] for parts in folders if len(parts) > depth}
        roles = roles_of(names)
        with_classes = {parts[depth] for parts in folders if len(parts) > depth + 1} & roles.keys()
        if len(set(roles.values())) > 1 and (len(roles) == len(names) or len(with_classes) > 1):
            return depth, roles
    return 0, {}


def _misspelt(placed: Collection[tuple[str, Roles]]) -> list[str]:
    """`train/Cats` and `test/cats` are one class spelt twice. `train/A` and `train/a` are two."""
    spellings: dict[str, list[tuple[str, Roles]]] = defaultdict(list)
    for label, roles in sorted(set(placed), key=lambda pair: pair[0]):
        spellings[tidy(label).casefold()].append((unicodedata.normalize("NFC", label), roles))
    return [
        f"The class folders {uses[0][0]} and {uses[-1][0]} differ by letter case or blanks alone. "
        "Spell them alike if they are one class, or rename one."
        for uses in spellings.values()
        if uses[0][0] != uses[-1][0] and len({roles for _, roles in uses}) == len(uses)
    ]
