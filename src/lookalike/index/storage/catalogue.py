"""The SQLite table of an index's photos. A photo's id is the number of its record in the signatures' file.

A change only adds rows, and marks those that leave. So a reader keeps seeing the revision that it opened, with no
lock held between its questions.
"""

import json
import operator
import os
import re
import sqlite3
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np

from lookalike.data.records import name_array, shuffle_keys
from lookalike.data.sources.table import plain, tidy
from lookalike.errors import LookalikeError
from lookalike.index.storage.damage import damaged, reading

LABEL = "label"  # the column that filters by label
DIGEST_LENGTH = 32
STAYS = 2**62  # as `left_in`

_SCHEMA = """
CREATE TABLE state (json TEXT NOT NULL);
CREATE TABLE photos (
    id INTEGER PRIMARY KEY,
    name BLOB NOT NULL,
    digest BLOB NOT NULL,
    labels TEXT NOT NULL,
    fields TEXT NOT NULL,
    size INTEGER NOT NULL,
    modified INTEGER NOT NULL,
    changed INTEGER NOT NULL,
    is_later INTEGER NOT NULL,
    left_at INTEGER,
    left_in INTEGER NOT NULL,  -- the first revision without it
    tie INTEGER NOT NULL  -- a hash of the name: of equal scores, the lower comes first
);
CREATE INDEX by_tie ON photos (tie, left_in);
CREATE INDEX by_digest ON photos (digest);
CREATE TABLE cells (heading BLOB, value BLOB, photo INTEGER, PRIMARY KEY (heading, value, photo)) WITHOUT ROWID;
CREATE TABLE edits (name BLOB PRIMARY KEY, is_removed INTEGER, digest BLOB, labels TEXT, fields TEXT);
"""
_ENTRY = "SELECT name, digest, labels, fields, size, modified, changed, is_later, left_at, id FROM photos"
_SECONDS_TO_WAIT = 600  # for a large update to commit
_NO_DAMAGE = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_PERM", "SQLITE_BUSY")
_AT_ONCE = 4096

Stamp = tuple[int, int, int]  # size and change times, to tell an untouched file without reading it


class Entry(NamedTuple):
    name: str  # relative to the photos' folder, unless it lies outside
    digest: bytes  # of the file's content
    labels: tuple[str, ...]
    fields: Mapping[str, str]
    stamp: Stamp
    is_later: bool = False  # whether it came after the quantiser was fitted
    left_at: int | None = None  # in seconds since 1970
    id: int = -1

    @property
    def label(self) -> str | None:
        """As text to show."""
        return ", ".join(self.labels) or None


class Edit(NamedTuple):
    """What `add` or `remove` has said of a name. Updates respect it."""

    is_removed: bool
    digest: bytes = b""  # by which the file is known again if it moves
    labels: Sequence[str] | None = None
    fields: Mapping[str, str] | None = None


@dataclass(frozen=True)
class State:
    photos: str = ""  # the photos' folder
    photos_from_index: str = ""  # the same as a relative path, for when both move together
    precisions: Sequence[str] = ()  # in which the backbone has encoded photos
    columns: Sequence[str] = ()
    fitted_on: int = 0  # the number of photos when its own quantiser was fitted
    revision: int = 0
    num_rows: int = 0
    num_photos: int = 0

    def __post_init__(self) -> None:
        if any(b"\0" in os.fsencode(text) for text in (self.photos, self.photos_from_index, *self.precisions)):
            raise ValueError("no path")
        counts = self.fitted_on, self.revision, self.num_photos, self.num_rows - self.num_photos
        if min(map(operator.index, counts)) < 0:
            raise ValueError("no count")


class Catalogue:
    """At the revision that was current when it was opened. Threads may share it."""

    def __init__(self, index: Path, file: str | None, *, create: bool = False) -> None:
        """Without a `file`, it is held in memory."""
        self.index = index
        self._lock = threading.RLock()
        if file and not create:
            (index / file).stat()  # SQLite would not say that it is missing
        address = f"{sqlite_uri((index / file).absolute())}?mode=rw{'c' * create}" if file else ":memory:"
        with self._translating():
            self._database = sqlite3.connect(
                address, _SECONDS_TO_WAIT, isolation_level=None, check_same_thread=False, uri=True
            )
            weakref.finalize(self, self._database.close)
            if create:
                self._database.executescript(f"BEGIN; {_SCHEMA} INSERT INTO state VALUES ('{{}}'); COMMIT;")
            self.state = State(**json.loads(self._database.execute("SELECT json FROM state").fetchone()[0]))

    def __len__(self) -> int:
        return self.state.num_photos

    @contextmanager
    def database(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._translating():
            yield self._database

    def ask(self, question: str, *values: Any) -> list[Any]:
        with self.database() as database:
            return database.execute(question, values).fetchall()

    def entries(self, ids: Iterable[int]) -> list[Entry]:
        wanted = list(map(int, ids))
        found = self._entries("id IN (SELECT value FROM json_each(?))", json.dumps(wanted))
        with reading(self.index):
            return list(map({entry.id: entry for entry in found}.__getitem__, wanted))

    def photos(self) -> Iterator[Entry]:
        for start in range(0, self.state.num_rows, _AT_ONCE):
            yield from self._entries(f"id BETWEEN ? AND ? AND {self._is_photo}", start, start + _AT_ONCE - 1)

    def named(self, name: str) -> Entry | None:
        found = self._entries(f"tie = ? AND name = ? AND {self._is_photo}", *ties([name]), os.fsencode(name))
        return next(iter(found), None)

    def copies(self, digest: bytes) -> list[Entry]:
        """The photos with this content, in tie-breaking order."""
        return self._entries(f"digest = ? AND {self._is_photo} ORDER BY +tie", digest)

    def ids(self, where: Mapping[str, Sequence[str]] | None = None, most: int = -1) -> np.ndarray:
        """Of the photos that have one of the values in each column. Tie-breaking order: the first are a sample."""
        conditions, values = [self._is_photo], list[bytes]()
        for column, choices in (where or {}).items():
            places = ",".join("?" * len(choices))
            conditions.append(f"id IN (SELECT photo FROM cells WHERE heading = ? AND value IN ({places}))")
            values += map(as_cell, [plain(column), *choices])
        with self.database() as database:
            rows = database.execute(
                f"SELECT id FROM photos WHERE {' AND '.join(conditions)} ORDER BY tie LIMIT {most}", values
            )
            ids = np.fromiter(map(operator.itemgetter(0), rows), np.int64)
        if ids.min(initial=0) < 0 or (not where and most < 0 and len(ids) != len(self)):
            raise damaged(self.index, "its photos are miscounted")
        return ids

    def values(self, column: str) -> dict[str, int]:
        """How many photos have each value."""
        counts = self.ask(
            "SELECT value, count(*) FROM cells CROSS JOIN photos ON id = photo "
            f"WHERE heading = ? AND {self._is_photo} GROUP BY value",
            as_cell(plain(column)),
        )
        with reading(self.index):
            return {value.decode(errors="surrogatepass"): count for value, count in counts}

    def later(self) -> list[int]:
        return [row for (row,) in self.ask(f"SELECT id FROM photos WHERE is_later AND {self._is_photo} ORDER BY +tie")]

    def rows_of(self, digests: Sequence[bytes], left_since: float) -> list[int | None]:
        """For each content, a row that holds it, also one that has left lately."""
        question = "SELECT max(id) FROM photos WHERE digest = ? AND +id < ? AND (left_at IS NULL OR left_at > ?)"
        with self.database() as database:
            limits = self.state.num_rows, left_since
            return [database.execute(question, (digest, *limits)).fetchone()[0] for digest in digests]

    def dropped(self, left_since: float) -> list[int]:
        """A row for each content that has left lately, and is no photo's."""
        rows = self.ask(
            "SELECT max(id) FROM photos GROUP BY digest HAVING max(left_in) < ? AND max(left_at) > ?", STAYS, left_since
        )
        return sorted(row for (row,) in rows)

    def edits(self, only: str | None = None) -> dict[str, Edit]:
        question = "SELECT name, is_removed, digest, labels, fields FROM edits"
        rows = self.ask(question) if only is None else self.ask(f"{question} WHERE name = ?", os.fsencode(only))
        with reading(self.index):
            return {os.fsdecode(row[0]): Edit(bool(row[1]), row[2], *map(json.loads, row[3:])) for row in rows}

    @property
    def _is_photo(self) -> str:
        return f"+id < {self.state.num_rows} AND left_in > {self.state.revision}"

    def _entries(self, condition: str, *values: Any) -> list[Entry]:
        with self.database() as database:
            rows = database.execute(f"{_ENTRY} WHERE {condition}", values)
            return [
                Entry(os.fsdecode(row[0]), row[1], tuple(json.loads(row[2])), json.loads(row[3]), row[4:7], *row[7:])
                for row in rows
            ]

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            with reading(self.index):
                yield
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorname", "").startswith(_NO_DAMAGE):
                raise LookalikeError(
                    f"The catalogue of {self.index} cannot be used ({error}). "
                    "Check its permissions and the free space, and run this again."
                ) from error
            raise damaged(self.index, str(error)) from error


def ties(names: Sequence[str]) -> list[int]:
    """In the order by which `eval.py` breaks ties, and signed, as SQLite's numbers are."""
    return [key - 2**63 for key in shuffle_keys(name_array(names)).tolist()]


def overruled(fields: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
    """A given value takes the place of that column's, however it is spelt."""
    replaced = set(map(plain, given))
    return {column: value for column, value in fields.items() if plain(column) not in replaced} | dict(given)


def with_fields(fields: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
    """An empty value clears its column."""
    return {column: value for column, value in overruled(fields, given).items() if value}


def as_cell(text: str) -> bytes:
    """What looks the same matches, such as a folder's name from macOS and that name typed."""
    return tidy(text).encode(errors="surrogatepass")


def sqlite_uri(path: PurePath) -> str:
    """SQLite takes no host, so that of a Windows share goes into the path."""
    return re.sub(r"^file://(?!/)", "file:////", path.as_uri())
