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

from lookalike.data.sources.addresses import is_address, name_of_address, place_of, without_secrets
from lookalike.data.sources.containers import EMBEDDED, SHARD_SUFFIXES
from lookalike.data.sources.folder import Listing, is_passed_over, list_folder, read_folder
from lookalike.data.sources.manifest import list_table, local_name, read_table_of_photos
from lookalike.data.sources.photo_list import PhotoList
from lookalike.data.sources.pictures import Pictures, stamp_of
from lookalike.data.sources.remote import LOCAL, Remote, allowed_by, reaching
from lookalike.data.sources.table import Table
from lookalike.errors import LookalikeError
from lookalike.files import as_path
from lookalike.images.decode import UnreadableImage
from lookalike.images.formats import IMAGE_SUFFIXES
from lookalike.terminal import some_of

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
        values_of: for Parquet, gives the columns of the photos with these `row` numbers as they are, in Arrow.
    """

    title: str
    pictures: Pictures
    parts: Callable[[], Iterable[PhotoList]]
    whole: Callable[[], PhotoList]
    types: Mapping[str, Any] | None = None
    changed_at: float = field(default_factory=time.time)
    embedded: "Embedded | None" = None
    values_of: Callable[[Sequence[int]], Any] | None = None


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
    if missing := sorted({*about.parts} - {*embedded.files}):
        raise LookalikeError(f"{title} has lost {some_of(missing)}. Restore it, or run `lookalike embed` again.")
    pictures = Pictures(about.photos if is_address(about.photos) else Path(about.photos))
    return Source(title, pictures, embedded.lists, lambda: PhotoList(Path(), []), {}, embedded=embedded)


def _open(place: Path | str, remote: Remote, separator: str | None) -> Source:
    title = str(place)
    folder, name = _split(place)
    if not (isinstance(place, Path) and place.exists()) and is_pattern(title):
        while is_pattern(str(folder)) and not (isinstance(folder, Path) and folder.exists()):
            folder, above = _split(folder)
            name = f"{above}/{name}"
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
    if states:  # a web server's list gives no state, so each of its pictures is asked for its own
        stamps = {name: stamp_of(name, *state) for name, state in states.items() if state}
        listed.entries = [replace(photo, stamp=stamps.get(photo.name)) for photo in listed.entries]
    return Source(title, Pictures(place, remote), lambda: [listed], lambda: listed)


def is_pattern(place: str) -> bool:
    return "*" in place or _RANGE.search(place) is not None


def _split(place: Path | str) -> tuple[Path | str, str]:
    """Its folder and its name."""
    return (place.parent, place.name) if isinstance(place, Path) else place.rpartition("/")[::2]


def _listing(names: Iterable[str]) -> Listing:
    listing = Listing()
    for name in sorted(names):
        if not any(map(is_passed_over, name.split("/"))):
            listing.images.append(name) if name.lower().endswith(IMAGE_SUFFIXES) else listing.add_other(name)
    return listing


def _matching(pictures: Pictures, pattern: str) -> list[str]:
    """The names that `shard-{000..099}.tar` or `*/*.parquet` stands for."""
    if "*" not in pattern and (span := _RANGE.search(pattern)) and int(span[2]) - int(span[1]) < _MOST_SHARDS:
        numbers = range(int(span[1]), int(span[2]) + 1)
        names = [f"{pattern[: span.start()]}{number:0{len(span[1])}}{pattern[span.end() :]}" for number in numbers]
    elif isinstance(root := pictures.root, Path):
        names = sorted(path.relative_to(root).as_posix() for path in root.glob(pattern))
    else:
        as_deep = (name for name, _ in pictures.remote.walk(root) if name.count("/") == pattern.count("/"))
        names = sorted(fnmatch.filter(as_deep, pattern))
    if not (files := _of_one_kind(names)):
        raise LookalikeError(f"{pattern} matches no Parquet, JSON Lines or tar file in {pictures.root}. Check it.")
    return files


def _of_one_kind(names: Sequence[str]) -> list[str]:
    """Shards come first: img2dataset writes a Parquet file of their metadata beside each."""
    names = [name for name in names if not any(part.startswith(("_", ".")) for part in name.split("/"))]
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
    from lookalike.data.sources.parquet_files import bytes_column  # these import pyarrow
    from lookalike.data.sources.typed_tables import TypedTable

    changed_at, column = _changed_at([pictures.locate(name) for name in files]), None
    if files[0].lower().endswith(".parquet"):
        with pictures.open_parquet(files[0]) as file:
            column = bytes_column(file, files[0])
    if column or files[0].lower().endswith(SHARD_SUFFIXES):
        stamps = replace(pictures, containers=dict.fromkeys(files, 0)).stamps(files)
        for error in (stamp for stamp in stamps if isinstance(stamp, UnreadableImage)):
            raise LookalikeError(f"{error} Check {title}.")
        pictures = replace(pictures, containers=dict(zip(files, stamps, strict=True)), column=column or "")  # type: ignore[arg-type]
    table = TypedTable(title, files, pictures)

    def listed(part: Table) -> PhotoList:
        photos = _listed(part, pictures, separator)
        return replace(photos, remarks=[*table.remarks, *photos.remarks])

    def parts() -> Iterator[PhotoList]:
        with reaching(title):
            yield from (listed(part) for part in table.parts() if part.rows)

    values_of = table.parquet.take if table.parquet else None
    return Source(title, pictures, parts, lambda: listed(table.whole()), table.types, changed_at, values_of=values_of)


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
            if (name := name_of_address(cell)) != cell:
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
