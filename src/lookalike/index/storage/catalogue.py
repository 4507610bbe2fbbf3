"""A SQLite table of items. An item's number is that of its record in the signatures' file. Rows are only ever added."""

import json
import os
import re
import sqlite3
import sys
import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import chain, repeat
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from lookalike.data.sources.spelling import plain
from lookalike.errors import LookalikeError
from lookalike.index.filters import RANGES, Column, Condition, Typed, typed
from lookalike.index.items import LABEL, Edit, Item, Status, short_hash
from lookalike.index.storage.damage import damaged, reading
from lookalike.index.storage.mapping import Watched
from lookalike.threads import chunks

_TABLES = """
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
CREATE TABLE items (
    number INTEGER PRIMARY KEY, key BLOB, name BLOB, picture BLOB, cells TEXT, stamp INTEGER, seen INTEGER,
    status INTEGER, born INTEGER,
    more TEXT,  -- its other fields, where they are not the usual
    tie INTEGER,  -- a hash of the name: of equal scores, the lower comes first
    is_edited INTEGER
);
CREATE TABLE columns (number INTEGER PRIMARY KEY, json TEXT);
CREATE TABLE cells (heading INTEGER, value, item INTEGER, PRIMARY KEY (heading, value, item)) WITHOUT ROWID;
CREATE TEMP TABLE arriving (heading INTEGER, value, item INTEGER);
"""
_INDEXES = """
INSERT OR IGNORE INTO cells SELECT * FROM arriving ORDER BY 1, 2, 3;
DELETE FROM arriving;
CREATE INDEX IF NOT EXISTS by_tie ON items (tie, status);
CREATE INDEX IF NOT EXISTS by_key ON items (key) WHERE key IS NOT NULL;
CREATE INDEX IF NOT EXISTS by_picture ON items (substr(picture, 1, 6));
CREATE INDEX IF NOT EXISTS edited ON items (is_edited) WHERE is_edited;
"""
_ITEM = "SELECT key, name, picture, cells, stamp, seen, status, born, more, number FROM items"
_USUAL = Item(None, "", b"")
_RARE = slice(Item._fields.index("edits"), Item._fields.index("number"))
_USUAL_RARE = _USUAL[_RARE]
_NO_DAMAGE = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_PERM", "SQLITE_BUSY")
_MOST_CELLS_COUNTED = 200_000
_STATUSES, _PRESENT = tuple(Status), Status.PRESENT
_ROWS_IN_A_STATEMENT = 256
_AS_FILE_NAMES = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()

_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Catalogue:
    """Threads may share it."""

    def __init__(self, index: Path, file: str | None = None, *, is_written: bool = False) -> None:
        """A `file` that `is_written` is only read, with no lock. Without one, the table is temporary."""
        self.index = index
        self._lock = threading.RLock()
        self._watched = Watched((index / file).open("rb")) if file and is_written else None
        self._by_value: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        mode = "immutable=1" if is_written else "mode=rwc"
        address = f"{sqlite_uri((index / file).absolute())}?{mode}" if file else ""
        with translating(index):
            self._database = sqlite3.connect(address, check_same_thread=False, uri=True)
            self.close = weakref.finalize(self, self._database.close)
            if not is_written:
                self._database.executescript(_TABLES)
            stored = [Column(*json.loads(text)) for (text,) in self._ask("SELECT json FROM columns ORDER BY number")]
            self.columns = {plain(column.name): column for column in stored}
            self.count: int = self._ask("SELECT coalesce(max(number) + 1, 0) FROM items")[0][0]

    def is_intact(self) -> bool:
        return not self._watched or self._watched.is_intact()

    def append(self, first: int, items: Sequence[Item]) -> None:
        """They can be asked for after `finish`."""
        texts, numbers = defaultdict[str, list[str]](list), defaultdict[str, list[int]](list)
        for number, item in enumerate(items, first):
            for name, values in item.exact_values.items() if item.status is _PRESENT else ():
                for text in values:
                    if kept := text.strip():
                        texts[name].append(kept)
                        numbers[name].append(number)
        cells, columns = list[tuple[int, Typed, int]](), dict(self.columns)
        for name, own in texts.items():
            known = columns.setdefault(column := plain(name), Column(name))
            as_typed = {text: typed(column, text) for text in set(own)}
            cells += zip(repeat(list(columns).index(column)), map(as_typed.get, own), numbers[name])  # type: ignore[arg-type]
            kinds = Counter(map(type, map(as_typed.get, own)))
            counts = known.numbers + kinds[int] + kinds[float], known.flags + kinds[str], known.texts + kinds[bytes]
            columns[column] = Column(known.name, *counts)
        with self._using() as database:
            _insert(database, "items", list(map(_as_row, range(first, first + len(items)), items)))
            _insert(database, "arriving", cells)
            self.columns, self.count = columns, first + len(items)

    def finish(self) -> None:
        """Sorting once is far faster than keeping the indexes in order row by row."""
        with self._using() as database:
            database.executemany("REPLACE INTO columns VALUES (?, ?)", enumerate(map(_to_json, self.columns.values())))
            database.executescript(_INDEXES)

    def numbered(self, numbers: Iterable[int]) -> list[Item]:
        return self._items("number IN (SELECT value FROM json_each(?))", json.dumps(list(numbers)))

    def named(self, names: Iterable[str]) -> list[Item]:
        wanted = set(names)
        found = self._items("tie IN (SELECT value FROM json_each(?))", json.dumps(list(map(tie, wanted))))
        return [item for item in found if item.name in wanted]

    def keyed(self, keys: Sequence[str]) -> list[Item]:
        return self._items(f"key IN ({_places(keys)})", *map(os.fsencode, keys))

    def showing(self, pictures: Sequence[bytes]) -> list[Item]:
        found = self._items(f"substr(picture, 1, 6) IN ({_places(pictures)})", *(each[:6] for each in pictures))
        wanted = set(pictures)
        return [item for item in found if item.picture in wanted]

    def edited(self) -> np.ndarray:
        """Of those that have edits or an upload."""
        return self._array("SELECT number FROM items WHERE is_edited")

    def away(self) -> np.ndarray:
        return self._array(f"SELECT number FROM items WHERE status = {Status.AWAY}")

    def born_after(self, moment: int) -> np.ndarray:
        """Of those that are searched."""
        return self._array("SELECT number FROM items WHERE born > ? AND status = 0", moment)

    def seen(self) -> np.ndarray:
        """Of every row, in their order."""
        return self._array("SELECT seen FROM items ORDER BY number")

    def present(self, start: int = 0) -> np.ndarray:
        """(rows, 2): the number and the tie of those from `start` on, in tie-breaking order."""
        since, order = (f"number >= {start}", "+tie") if start else ("1", "tie")
        rows = self._array(f"SELECT number, tie FROM items WHERE {since} AND status = 0 ORDER BY {order}, number")
        return rows.reshape(-1, 2)

    def order(self) -> np.ndarray:
        """The numbers that `present` gives, as uint32."""
        with self._using() as database:
            rows = database.execute("SELECT number FROM items WHERE status = 0 ORDER BY tie, number")
            return np.fromiter(chain.from_iterable(rows), np.uint32)

    @cached_property
    def all_present(self) -> np.ndarray:
        """`present`, for a table that no longer grows."""
        return self.present()

    def matching(self, condition: Condition, start: int) -> np.ndarray:
        """The numbers, from `start` on, of the items that have one of its values, or one in its range."""
        if condition.column not in self.columns or start >= self.count:
            return np.empty(0, np.int64)
        test = f"IN ({_places(condition.values)})"
        if condition.operator in RANGES:
            is_text = isinstance(condition.values[0], bytes)
            test = f"{RANGES[condition.operator]} ? AND value " + (">= x''" if is_text else "< ''")
        question = f"SELECT item FROM cells WHERE heading = ? AND value {test} AND item >= {start}"
        return self._array(question, self._heading(condition.column), *condition.values)

    def rows_by_value(self, column: str) -> tuple[np.ndarray, np.ndarray]:
        """The rows with each of a column's values, and where each value's start. For a table that no longer grows."""
        if column not in self._by_value:
            cells, heading = "FROM cells WHERE heading = ?", self._heading(column)
            sizes = self._array(f"SELECT count(*) {cells} GROUP BY value ORDER BY value", heading)
            self._by_value[column] = self._array(f"SELECT item {cells} ORDER BY value", heading), sizes.cumsum() - sizes
        return self._by_value[column]

    def commonest(self, column: str, most: int) -> list[Typed]:
        """Of the column's first many values."""
        some = f"SELECT value FROM cells WHERE heading = ? LIMIT {_MOST_CELLS_COUNTED}"
        question = f"SELECT value FROM ({some}) GROUP BY 1 ORDER BY count(*) DESC LIMIT ?"
        return [value for (value,) in self._ask(question, self._heading(column), most)]

    @cached_property
    def label_counts(self) -> Counter[str]:
        """For a table that no longer grows."""
        counts = self._ask("SELECT value, count(*) FROM cells WHERE heading = ? GROUP BY value", self._heading(LABEL))
        with reading(self.index):
            return Counter({value.decode(errors="surrogatepass"): count for value, count in counts})

    def _heading(self, column: str) -> int:
        return list(self.columns).index(column) if column in self.columns else -1

    @contextmanager
    def _using(self) -> Iterator[sqlite3.Connection]:
        with self._lock, translating(self.index):
            try:
                yield self._database
            finally:
                if not self.is_intact():
                    raise damaged(self.index, "its catalogue was written over while it was open")

    def _ask(self, question: str, *values: Any) -> list[Any]:
        with self._using() as database:
            return database.execute(question, values).fetchall()

    def _array(self, question: str, *values: Any) -> np.ndarray:
        with self._using() as database:
            return np.fromiter(chain.from_iterable(database.execute(question, values)), np.int64)

    def _items(self, condition: str, *values: Any) -> list[Item]:
        with self._using() as database:
            return list(map(_from_row, database.execute(f"{_ITEM} WHERE {condition}", values)))


@contextmanager
def translating(index: Path) -> Iterator[None]:
    try:
        with reading(index):
            yield
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorname", "").startswith(_NO_DAMAGE):
            raise LookalikeError(
                f"The catalogue of {index} cannot be used ({error}). "
                "Check its permissions and the free space, and run this again."
            ) from error
        raise damaged(index, str(error)) from error


def tie(name: str) -> int:
    return short_hash(os.fsencode(name))


def as_json(item: Item) -> dict[str, Any]:
    """Its fields that are not the usual."""
    fields = zip(Item._fields, item, _USUAL, strict=True)
    return {name: value.hex() if isinstance(value, bytes) else value for name, value, usual in fields if value != usual}


def from_json(fields: dict[str, Any], item: Item = _USUAL) -> Item:
    fields |= {name: bytes.fromhex(fields[name]) for name in ("digest", "upload") if name in fields}
    if "cells" in fields:
        fields["cells"] = {column: tuple(values) for column, values in fields["cells"].items()}
    if edits := fields.pop("told", fields.get("edits")):  # as format 3 calls them, with a time in place of `is_new`
        fields["edits"] = {
            column: Edit(tuple(values), None if over is None else tuple(over), bool(is_new) or over is None)
            for column, (values, over, is_new) in edits.items()
        }
    fields = {name: value for name, value in fields.items() if name in Item._fields}
    return item._replace(**fields | {"status": _STATUSES[fields.get("status", item.status)]})


def _insert(database: sqlite3.Connection, table: str, rows: Sequence[tuple[Any, ...]]) -> None:
    """Many rows to a statement, as running one costs several times as much as a row."""
    for some in chunks(rows, _ROWS_IN_A_STATEMENT):
        places = ",".join([f"({_places(some[0])})"] * len(some))
        database.execute(f"INSERT INTO {table} VALUES {places}", list(chain.from_iterable(some)))


def _as_row(number: int, item: Item) -> tuple[Any, ...]:
    """Python hands a bytearray to SQLite several times as fast as bytes."""
    name, more = bytearray(item.name, *_AS_FILE_NAMES), None
    if item[_RARE] != _USUAL_RARE:
        rare = _USUAL._replace(**dict(zip(Item._fields[_RARE], item[_RARE], strict=True)))  # type: ignore[arg-type]
        more = _to_json(as_json(rare._replace(digest=item.digest) if item.upload else rare))
    key, cells = item.key and bytearray(item.key, *_AS_FILE_NAMES), _to_json(item.cells) if item.cells else None
    state = item.stamp, item.seen, int(item.status), item.born
    is_edited = more is not None and (item.is_edited or item.upload != b"")
    return number, key, name, bytearray(item.picture), cells, *state, more, short_hash(name), int(is_edited)


def _from_row(row: Sequence[Any]) -> Item:
    key, name, picture, cells, stamp, seen, status, born, more, number = row
    listed = {column: tuple(values) for column, values in json.loads(cells).items()} if cells else _USUAL.cells
    state = stamp, seen, _STATUSES[status], born
    item = Item(key and os.fsdecode(key), os.fsdecode(name), picture, listed, *state, number=number)
    if more is None:
        return item
    rare = json.loads(more)
    return from_json(rare, item._replace(digest=b"") if "upload" in rare else item)


def _places(values: Sequence[Any]) -> str:
    return ",".join("?" * len(values))


def sqlite_uri(path: PurePath) -> str:
    """SQLite takes no host, so that of a Windows share goes into the path."""
    return re.sub(r"^file://(?!/)", "file:////", path.as_uri())
