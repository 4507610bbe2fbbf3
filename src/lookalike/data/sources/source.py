"""Any source of images, as one stream of rows: a folder, a table, shards or an index, on disk or at an address."""

import fnmatch
import posixpath
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urlsplit

import numpy as np

from lookalike.data.sources import embedded
from lookalike.data.sources.addresses import is_address, name_of_address, place_of, without_secrets
from lookalike.data.sources.beside import described, tables_beside
from lookalike.data.sources.containers import EMBEDDED, SHARD_SUFFIXES, is_index
from lookalike.data.sources.folder import Listing, folder_rows, list_folder
from lookalike.data.sources.manifest import image_columns, local_name, read_manifest, read_rows
from lookalike.data.sources.pictures import Pictures, stamp_of
from lookalike.data.sources.remote import LOCAL, Remote, allowed_by, reaching
from lookalike.data.sources.rows import Notes, Rows
from lookalike.data.sources.spelling import plain
from lookalike.data.sources.table import Table
from lookalike.data.sources.table_files import TableFiles, bytes_column
from lookalike.errors import LookalikeError
from lookalike.files import as_path
from lookalike.images.decode import UnreadableImage

_KINDS = (SHARD_SUFFIXES, (".parquet",), (".jsonl", ".ndjson"))
_TYPED = sum(_KINDS, ())
_RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}")
_MOST_SHARDS = 1_000_000
_NO_NOTES = Notes()

Reading = Literal["parts", "whole", "keys"]  # some rows at a time; all at once; only their ids and names


@dataclass(frozen=True)
class Source:
    """
    Attributes:
        read: gives the rows as they stand. Several may be of one item.
        may_repeat: False where each row is known to be an item of its own.
        embeddings: of a source that holds them already.
        uploads: of an index, the folder of the images that only it holds.
    """

    title: str
    pictures: Pictures
    read: Callable[[Reading], Iterable[Rows]]
    is_folder: bool = False
    may_repeat: bool = True
    embeddings: embedded.Embeddings | None = None
    uploads: Path | None = None

    def whole(self) -> Rows:
        with reaching(self.title):
            return next(iter(self.read("whole")))

    def items(self) -> Iterator[Rows]:
        """One row for each id and image, some at a time, all with the same types. Joined rows come last."""
        with reaching(self.title):
            if not len(repeated := self._repeated()):
                yield from self.read("parts")
                return

            def those(rows: Rows, *, repeats: bool) -> Rows:
                return rows.take(np.flatnonzero(np.isin(_hashes(rows), repeated) == repeats).tolist())

            joined = Rows.concatenate([those(rows, repeats=True) for rows in self.read("parts")]).joined()
            kinds = {name: column.type for name, column in joined.columns.items()}
            yield from (those(rows, repeats=False).with_types(kinds) for rows in self.read("parts"))
            yield joined

    def _repeated(self) -> np.ndarray:
        hashes = np.concatenate([np.empty(0, np.int64), *map(_hashes, self.read("keys") if self.may_repeat else ())])
        hashes.sort()
        return hashes[1:][hashes[1:] == hashes[:-1]]


def _hashes(rows: Rows) -> np.ndarray:
    return np.fromiter(map(hash, zip(rows.keys, rows.names, strict=True)), np.int64)


def open_source(given: object, label_separator: str | None = None, allow: Iterable[str] | str = ()) -> Source:
    """`allow` are the kinds of address that a table's cells may name, besides its own host or bucket."""
    allowed, address = allowed_by(allow), place_of(given)
    if address and address.lower().startswith("file://"):
        given, address = unquote(address.removeprefix("file://")), None
    with reaching(address):
        if address is None:
            return _open(as_path("The source", given), Remote(tuple(allowed)), label_separator)
        return _open(address.rstrip("/"), Remote((*allowed, "{}://{}".format(*urlsplit(address)))), label_separator)


def is_pattern(place: str) -> bool:
    return "*" in place or _RANGE.search(place) is not None


def _open(place: Path | str, remote: Remote, separator: str | None) -> Source:
    title, (folder, name) = str(place), _folder_and_name(place)
    if not (isinstance(place, Path) and place.exists()) and is_pattern(title):
        while is_pattern(str(folder)) and not (isinstance(folder, Path) and folder.exists()):
            folder, above = _folder_and_name(folder)
            name = f"{above}/{name}"
        return _tables(title, _matching(Pictures(folder, remote), name), Pictures(folder, remote), separator)
    if isinstance(place, Path) and not place.exists():
        raise LookalikeError(f"{place} does not exist. Check the path, and that its drive is mounted.")
    if isinstance(place, Path) and is_index(place):
        from lookalike.index.as_source import index_source

        return index_source(place, remote)
    if not (place.is_file() if isinstance(place, Path) else name.lower().endswith((*_TYPED, ".csv", ".tsv", ".txt"))):
        return _folder(title, Pictures(place, remote), separator)
    pictures = Pictures(folder, remote)
    if name.lower().endswith(_TYPED):
        return _tables(title, [name], pictures, separator)
    rows = read_rows(table := _read_table(pictures, name), separator, partial(_names, table, pictures))
    return Source(title, pictures, lambda _: [rows])


def _folder(title: str, pictures: Pictures, separator: str | None) -> Source:
    root = pictures.root
    states = {} if isinstance(root, Path) else dict(pictures.remote.walk(root))
    if EMBEDDED in states or (isinstance(root, Path) and (root / EMBEDDED).is_file()):
        stored = embedded.Embeddings.finished(pictures)
        images = Pictures(embedded.as_root(stored.about.photos), pictures.remote)
        return Source(title, images, stored.rows, may_repeat=False, embeddings=stored)
    listing = list_folder(root) if isinstance(root, Path) else Listing.of(states)
    if not listing.images and (files := _of_one_kind(listing.tables)):
        notes = Notes(skipped=listing.skipped, unreachable=listing.unreachable, remarks=listing.remarks(used=files))
        return _tables(title, files, pictures, separator, notes)
    rows = folder_rows(listing.images, root)
    if beside := tables_beside(listing.tables, listing.images):
        rows = described(rows, beside, partial(_read_table, pictures), root, separator)
    elif separator is not None:
        raise LookalikeError(f"--label-separator is for a table, and {title} is a folder. Leave it out.")
    notes = replace(rows.notes, skipped=listing.skipped, unreachable=listing.unreachable)
    # A web server's list gives no state, so each of its images is asked for its own.
    stamps = [stamp_of(name, *states[name]) if states.get(name) else None for name in rows.names]
    rows = replace(rows, stamps=stamps, notes=notes.remarking(*listing.remarks(used=beside)))
    return Source(title, pictures, lambda _: [rows], is_folder=True, may_repeat=bool(beside))


def _tables(
    title: str, files: Sequence[str], pictures: Pictures, separator: str | None, rest: Notes = _NO_NOTES
) -> Source:
    """`rest` tells of what else their folder holds."""
    column = None
    if files[0].lower().endswith(".parquet"):
        with pictures.open_parquet(files[0]) as file:
            column, about = bytes_column(file, files[0]), file.schema_arrow.metadata or {}
        if b"fit" in about and b"photos" in about:  # an index's export: its paths start at the index's photos
            rows = partial(embedded.stored_rows, pictures, files)
            return Source(title, Pictures(embedded.as_root(about[b"photos"].decode()), pictures.remote), rows)
    if column or files[0].lower().endswith(SHARD_SUFFIXES):
        stamps = replace(pictures, containers=dict.fromkeys(files, 0)).stamps(files)
        for error in (stamp for stamp in stamps if isinstance(stamp, UnreadableImage)):
            raise LookalikeError(f"{error} Check {title}.")
        pictures = replace(pictures, containers=dict(zip(files, stamps, strict=True)), column=column or "")  # type: ignore[arg-type]
    tables = TableFiles(title, files, pictures)
    keys = [*image_columns(list(tables.types)), *(name for name in tables.types if plain(name) == "id")]

    def read(how: Reading) -> Iterator[Rows]:
        for table in [tables.whole()] if how == "whole" else tables.parts(keys if how == "keys" else None):
            rows = read_rows(table, separator, partial(_names, table, pictures))
            stamps = list(map(pictures.stamp_of_member, rows.names)) if pictures.containers else rows.stamps
            notes = replace(rows.notes, skipped=rest.skipped, unreachable=rest.unreachable)
            yield replace(rows, stamps=list(stamps), notes=notes.remarking(*tables.remarks, *rest.remarks))

    return Source(title, pictures, read)


def _read_table(pictures: Pictures, name: str) -> Table:
    if name.lower().endswith(_TYPED):
        return TableFiles(name, [name], pictures).whole()
    with tempfile.TemporaryDirectory() as scratch:
        return replace(read_manifest(pictures.as_file(name, Path(scratch))), path=pictures.locate(name))


def _names(table: Table, pictures: Pictures, cells: list[str]) -> list[str]:
    """Each image's name for its cell. `pictures` learns the addresses whose names lack their queries."""

    def name_of(cell: str, row: int) -> str:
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

    return cells if pictures.containers else list(map(name_of, cells, table.rows))


def _folder_and_name(place: Path | str) -> tuple[Path | str, str]:
    return (place.parent, place.name) if isinstance(place, Path) else place.rpartition("/")[::2]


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
    kinds = ([name for name in names if name.lower().endswith(kind)] for kind in _KINDS)
    return next(filter(None, kinds), [])
