"""What an index holds. An item points to a picture, and has what its source lists and what the user has told."""

import hashlib
import time
from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple

from lookalike.data.sources.table import plain

LABEL, ID = "label", "id"  # columns that every index has
DIGEST_BYTES = 16

Values = tuple[str, ...]
Cells = Mapping[str, Values]  # by column, as its source spells it. None is empty.

NOTHING: Mapping[str, Any] = {}


class Status(IntEnum):
    PRESENT = 0
    AWAY = 1  # its file is not there, and may come back
    REMOVED = 2  # only what keeps it out is left: its id, its name and its picture's digest


class Told(NamedTuple):
    """A user's word on one column. It holds until the table's cell changes."""

    values: Values  # none clears the column
    over: Values | None  # what the table's cell was. None until an update has seen it.
    at: float  # in seconds since 1970


class Item(NamedTuple):
    """
    Attributes:
        key: the table's `id` cell, or the id that it was added under.
        name: of its file, relative to the photos' folder unless it lies outside.
        digest: of that file's content. Empty for an item that only has an `upload`.
        stamp: changes whenever the file does.
        seen: a hash of all that the source said of it, so that an update passes over it. 0 asks for a closer look.
        born: when it arrived, in microseconds since 1970. 0 for those of the first run.
        told_since: when the user first said something of it, likewise.
        is_added: it stays whether or not its source lists it.
        upload: the digest of a picture that the index itself keeps, in its file's place.
        missing_since: when an update found its file gone, in seconds since 1970.
        home: its former name, while a copy of its file stands in for that one.
        has_record: False where the place of its signature is blank.
        number: the row that it was read from.
    """

    key: str | None
    name: str
    digest: bytes
    cells: Cells = NOTHING
    stamp: int = 0
    seen: int = 0
    status: Status = Status.PRESENT
    born: int = 0
    told: Mapping[str, Told] = NOTHING
    told_since: int = 0
    is_added: bool = False
    upload: bytes = b""
    missing_since: int = 0
    home: str | None = None
    has_record: bool = True
    number: int = -1

    @property
    def id(self) -> str:
        return self.key or self.name

    @property
    def picture(self) -> bytes:
        return self.upload or self.digest

    @property
    def is_edited(self) -> bool:
        """Whether it holds something that cannot be computed again."""
        return bool(self.told) or self.is_added or self.status == Status.REMOVED

    @property
    def values(self) -> Cells:
        """Its cells, with what was told in their place."""
        if not self.told:
            return self.cells
        told = {column: said.values for column, said in self.told.items()}
        return {column: values for column, values in overruled(self.cells, told).items() if values}

    @property
    def labels(self) -> Values:
        return self.values.get(LABEL, ())

    @property
    def fields(self) -> dict[str, str]:
        """As text to show."""
        return {column: ", ".join(values) for column, values in self.values.items() if column != LABEL}

    def telling(self, given: Cells, at: float) -> "Item":
        told = {column: Told(values, cell(self.cells, column), at) for column, values in given.items()}
        return self._replace(told=overruled(self.told, told), told_since=self.told_since or now(), home=None)

    def removed(self) -> "Item":
        kept = Item(self.key, self.name, self.digest, NOTHING, self.stamp, self.seen, Status.REMOVED, self.born)
        return kept._replace(missing_since=self.missing_since, has_record=False, number=self.number)

    def missing(self, since: int) -> "Item":
        status = Status.REMOVED if self.status == Status.REMOVED else Status.AWAY
        return self._replace(status=status, missing_since=self.missing_since or since, seen=0)


def cell(cells: Cells, column: str) -> Values:
    wanted = plain(column)
    return next((values for name, values in cells.items() if plain(name) == wanted), ())


def overruled(by_column: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """A given value takes the place of that column's, however it is spelt."""
    replaced = set(map(plain, given))
    return {column: value for column, value in by_column.items() if plain(column) not in replaced} | dict(given)


def now() -> int:
    return time.time_ns() // 1000


def short_hash(content: bytes) -> int:
    """64 bits, signed as SQLite's numbers are. For names, it is the order in which `eval.py` breaks ties."""
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), "little") - 2**63


def short_digest(sha256: str) -> bytes:
    return bytes.fromhex(sha256)[:DIGEST_BYTES]
