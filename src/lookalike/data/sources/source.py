"""Any source of photos, as one stream: a folder, a table or shards, on disk or behind an address."""

import fnmatch
import posixpath
import re
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from lookalike.data.sources.containers import EMBEDDED, SHARD_SUFFIXES, reading_container
from lookalike.data.sources.folder import Listing, is_passed_over, list_folder, read_folder
from lookalike.data.sources.manifest import list_table, local_name, read_table_of_photos
from lookalike.data.sources.photo_list import PhotoList
from lookalike.data.sources.pictures import Pictures, stamp_of
from lookalike.data.sources.remote import LOCAL, Remote, allowed_by, is_address, place_of, reaching, without_secrets
from lookalike.data.sources.table import Table
from lookalike.errors import LookalikeError
from lookalike.files import as_path
from lookalike.images.decode import UnreadableImage
from lookalike.images.formats import IMAGE_SUFFIXES

if TYPE_CHECKING:
    from lookalike.data.sources.embedded import Embedded

_TYPED = (SHARD_SUFFIXES, (".parquet",), (".jsonl", ".ndjson"))
_RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}")
_MOST_SHARDS = 1_000_000


@dataclass(frozen=True)
class Source:
    """
    Attributes:
        parts: its photos, some at a time.
        whole: all at once, with their split.
        types: of a table's columns, as Arrow names them. None for a folder, and text where one is lacking.
        changed_at: when the table was last changed, in seconds since 1970.
        embedded: holds their embeddings already.
    """

    title: str
    pictures: Pictures
    parts: Callable[[], Iterable[PhotoList]]
    whole: Callable[[], PhotoList]
    types: Mapping[str, Any] | None = None
    changed_at: float = field(default_factory=time.time)
    embedded: "Embedded | None" = None


def open_source(given: object, label_separator: str | None = None, allow: Iterable[str] | str = ()) -> Source:
    """`allow` are the kinds of address that a table's cells may name, besides its own host or bucket."""
    allowed, address = allowed_by(allow), place_of(given)
    if address and address.lower().startswith("file://"):
        given, address = unquote(address.removeprefix("file://")), None
    with reaching(address):
        if address is None:
            return _open(as_path("The source", given), Remote(tuple(allowed)), label_separator)
        return _open(address.rstrip("/"), Remote((*allowed, "{}://{}".format(*urlsplit(address)))), label_separator)


def _embedded(title: str, folder: Pictures) -> Source:
    from lookalike.data.sources.embedded import Embedded  # which imports pyarrow

    embedded = Embedded(folder)
    if not (about := embedded.about).is_finished:
        raise LookalikeError(f"{title} is not finished. Run the same `lookalike embed` again: it goes on from there.")
    pictures = Pictures(about.photos if is_address(about.photos) else Path(about.photos))
    return Source(title, pictures, embedded.lists, lambda: PhotoList(Path(), []), {}, embedded=embedded)


def _open(place: Path | str, remote: Remote, separator: str | None) -> Source:
    title = str(place)
    folder, name = (place.parent, place.name) if isinstance(place, Path) else place.rsplit("/", 1)
    is_pattern = not (isinstance(place, Path) and place.exists()) and bool("*" in name or _RANGE.search(name))
    if is_pattern:
        return _typed(title, _matching(Pictures(folder, remote), name), Pictures(folder, remote), separator)
    if isinstance(place, Path) and not place.exists():
        raise LookalikeError(f"{place} does not exist. Check the path, and that its drive is mounted.")
    is_file = (
        place.is_file()
        if isinstance(place, Path)
        else name.lower().endswith((*sum(_TYPED, ()), ".csv", ".tsv", ".txt"))
    )
    if is_file and name.lower().endswith(sum(_TYPED, ())):
        return _typed(title, [name], Pictures(folder, remote), separator)
    if is_file:
        return _text_table(place, Pictures(folder, remote), separator)

    states = {} if isinstance(place, Path) else dict(remote.walk(place))
    listing = list_folder(place) if isinstance(place, Path) else _listing(states)
    if EMBEDDED in states or (isinstance(place, Path) and (place / EMBEDDED).is_file()):
        return _embedded(title, Pictures(place, remote))
    if not listing.images and (files := _of_one_kind(listing.tables)):
        return _typed(title, files, Pictures(place, remote), separator)
    if separator is not None:
        raise LookalikeError(f"--label-separator is for a table, and {title} is a folder. Leave it out.")
    listed = read_folder(Path(place), listing)
    if states:
        listed.entries = [replace(photo, stamp=stamp_of(photo.name, *states[photo.name])) for photo in listed.entries]
    return Source(title, Pictures(place, remote), lambda: [listed], lambda: listed)


def _listing(names: Iterable[str]) -> Listing:
    listing = Listing()
    for name in sorted(names):
        if not any(map(is_passed_over, name.split("/"))):
            listing.images.append(name) if name.lower().endswith(IMAGE_SUFFIXES) else listing.add_other(name)
    return listing


def _matching(pictures: Pictures, pattern: str) -> list[str]:
    """The names that `shard-{000..099}.tar` or `*.parquet` stands for."""
    if (span := _RANGE.search(pattern)) and int(span[2]) - int(span[1]) < _MOST_SHARDS:
        numbers = range(int(span[1]), int(span[2]) + 1)
        names = [f"{pattern[: span.start()]}{number:0{len(span[1])}}{pattern[span.end() :]}" for number in numbers]
    elif isinstance(root := pictures.root, Path):
        names = sorted(path.name for path in root.glob(pattern))
    else:
        names = sorted(fnmatch.filter((name for name, _ in pictures.remote.walk(root) if "/" not in name), pattern))
    if not (files := _of_one_kind(names)):
        raise LookalikeError(f"{pattern} matches no Parquet, JSON Lines or tar file in {pictures.root}. Check it.")
    return files


def _of_one_kind(names: Sequence[str]) -> list[str]:
    """Shards come first: img2dataset writes a Parquet file of their metadata beside each."""
    names = [name for name in names if not posixpath.basename(name).startswith(("_", "."))]
    kinds = ([name for name in names if name.lower().endswith(kind)] for kind in _TYPED)
    return next(filter(None, kinds), [])


def _text_table(place: Path | str, pictures: Pictures, separator: str | None) -> Source:
    with tempfile.TemporaryDirectory() as scratch:
        if isinstance(place, str):
            pictures.remote.download(place, file := Path(scratch, PurePosixPath(place).name))
        changed_at = _changed_at([place])
        table = replace(read_table_of_photos(file if isinstance(place, str) else place), path=place)
    listed = _listed(table, pictures, separator)
    return Source(str(place), pictures, lambda: [listed], lambda: listed, dict.fromkeys(table.header), changed_at)


def _typed(title: str, files: Sequence[str], pictures: Pictures, separator: str | None) -> Source:
    import pyarrow.parquet as parquet

    from lookalike.data.sources.typed_tables import TypedTable, bytes_column

    changed_at, column = _changed_at([pictures.locate(name) for name in files]), None
    if files[0].lower().endswith(".parquet"):
        with reading_container(files[0]), pictures.open_file(files[0]) as stream:
            column = bytes_column(parquet.read_schema(stream), files[0])
    if column or files[0].lower().endswith(SHARD_SUFFIXES):
        stamps = replace(pictures, containers=dict.fromkeys(files, 0)).stamps(files)
        for error in (stamp for stamp in stamps if isinstance(stamp, UnreadableImage)):
            raise LookalikeError(f"{error} Check {title}.")
        pictures = replace(pictures, containers=dict(zip(files, stamps, strict=True)), column=column or "")  # type: ignore[arg-type]
    table = TypedTable(title, files, pictures)

    def parts() -> Iterator[PhotoList]:
        with reaching(title):
            yield from (_listed(part, pictures, separator) for part in table.parts() if part.rows)

    return Source(title, pictures, parts, lambda: _listed(table.whole(), pictures, separator), table.types, changed_at)


def _listed(table: Table, pictures: Pictures, separator: str | None) -> PhotoList:
    def name_of(cell: str, row: int) -> str:
        if pictures.containers:
            return cell
        if cell.lower().startswith("file://"):
            cell = unquote(cell[len("file://") :])
        if not is_address(cell):
            name = local_name(pictures.root, cell)
            if isinstance(pictures.root, Path) or not posixpath.isabs(name) or LOCAL in pictures.remote.allowed:
                return name
        elif pictures.remote.allows(cell):
            if (name := without_secrets(cell)) != cell:
                pictures.signed[name] = cell
            return name
        kind = re.split("://|::", cell)[0].lower() if is_address(cell) else LOCAL
        raise LookalikeError(
            f"{table.path}, row {row} names {without_secrets(cell)}, and that kind of address is not allowed. "
            f"If you trust the table, give --allow {kind}, or data.allow={kind} in a run."
        )

    listed = list_table(table, Path(pictures.root), separator, name_of)
    if pictures.containers:
        listed.items = [replace(photo, stamp=pictures.stamp_of_member(photo.name)) for photo in listed.items or ()]
        listed.entries = [replace(photo, stamp=pictures.stamp_of_member(photo.name)) for photo in listed.entries]
    return listed


def _changed_at(files: Sequence[Path | str]) -> float:
    """That of a table behind an address is taken to be now: its changes win."""
    stats = [file.stat() for file in files if isinstance(file, Path) and file.exists()]
    return max((max(stat.st_mtime, stat.st_ctime) for stat in stats), default=time.time())
