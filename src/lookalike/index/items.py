"""What an index holds. An item has what its source says, and over that the user's edits."""

import hashlib
import time
from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple

from lookalike.data.sources.spelling import plain

LABEL, ID = "label", "id"  # columns that every index has
DIGEST_BYTES = 16

Values = tuple[str, ...]
Cells = Mapping[str, Values]  # by column, as its source spells it. A null is left out.

NOTHING: Mapping[str, Any] = {}


class Status(IntEnum):
    PRESENT = 0
    AWAY = 1  # its file is not there, and may come back
    REMOVED = 2  # only what keeps it out is left: its id, its name and its image's digest


class Edit(NamedTuple):
    """The user's values for one column.

    Attributes:
        values: none clears the column.
        over: the source's values, as the index last knew them. None if it knew none.
        is_new: whether no update has read the item's row since.
    """

    values: Values
    over: Values | None
    is_new: bool = True


class Item(NamedTuple):
    """
    Attributes:
        key: the table's `id` cell, or the id that it was added under.
        name: of its file, relative to the photos' folder unless it lies outside.
        digest: of that file's content. Empty for an item that only has an `upload`.
        stamp: changes whenever the file does.
        seen: a hash of all that the source said of it, so that an update passes over it. 0 asks for a closer look.
        born: when it arrived, in microseconds since 1970. 0 for those of the first run.
        is_added: it stays whether or not its source lists it.
        upload: the digest of an image that the index itself keeps, in its file's place.
        is_upload_seen: whether an update has read the item's row since that was given.
        missing_since: when an update found its file gone, in seconds since 1970.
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
    edits: Mapping[str, Edit] = NOTHING
    is_added: bool = False
    upload: bytes = b""
    is_upload_seen: bool = False
    missing_since: int = 0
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
        return bool(self.edits) or self.is_added or self.status == Status.REMOVED

    @property
    def exact_values(self) -> Cells:
        """Its cells, with the user's values in their place."""
        if not self.edits:
            return self.cells
        cleared = overruled(self.cells, dict.fromkeys(self.edits))
        given = {column: edit.values for column, edit in self.edits.items() if edit.values}
        return {column: values for column, values in (cleared | given).items() if values is not None}

    @property
    def values(self) -> Cells:
        """Those as they are shown and compared: with no blanks around them, and none empty."""
        cells = self.exact_values.items()
        return {column: kept for column, values in cells if (kept := tuple(filter(None, map(str.strip, values))))}

    @property
    def labels(self) -> Values:
        return self.exact_values.get(LABEL, ())

    @property
    def fields(self) -> dict[str, str]:
        """As text to show."""
        return {column: ", ".join(values) for column, values in self.values.items() if column != LABEL}

    def edited(self, given: Cells) -> "Item":
        known = {plain(column): edit.over for column, edit in self.edits.items()}
        edits = {
            column: Edit(values, known.get(plain(column), cell(self.cells, column) if self.cells else None))
            for column, values in given.items()
        }
        return self._replace(edits=overruled(self.edits, edits), seen=0)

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


def short_hash(content: bytes | bytearray) -> int:
    """64 bits, signed as SQLite's numbers are. For names, it is the order in which `eval.py` breaks ties."""
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), "little") - 2**63


def short_digest(sha256: str) -> bytes:
    return bytes.fromhex(sha256)[:DIGEST_BYTES]
