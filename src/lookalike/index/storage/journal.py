"""The changes since an index's catalogue was written: a file that only grows, and its rows in memory."""

import json
import os
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lookalike.index.items import Item
from lookalike.index.storage.catalogue import Catalogue, as_json, from_json
from lookalike.index.storage.damage import StoredFile
from lookalike.index.storage.vectors import Records

_SIZES = struct.Struct("<QQ")  # of a change's JSON, and of the records that follow it


class Change(NamedTuple):
    """Each of the `items` gets a new row, in place of that of its `number`. The `dropped` rows go without one."""

    items: Sequence[Item] = ()
    records: Sequence[bytes] = ()
    dropped: Sequence[int] = ()


def write_change(index: Path, journal: StoredFile, change: Change) -> StoredFile:
    """It counts once index.json has the new size. What lies past the old one was left by a writer that was killed."""
    if not change.items and not change.dropped:
        return journal
    text = json.dumps({"items": list(map(as_json, change.items)), "dropped": change.dropped}).encode()
    content = b"".join([_SIZES.pack(len(text), sum(map(len, change.records))), text, *change.records])
    with (index / journal.name).open("r+b") as file:
        file.truncate(file.seek(journal.size))
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    return journal.extended(content)


class Journal:
    """As far as it has been read. It only grows, so that snapshots of several moments can share it.

    Attributes:
        left: the rows that no longer hold, in the order in which they went.
        origins: for each of its rows, the row that it replaced, or -1.
    """

    def __init__(self, index: Path, name: str, records: Records) -> None:
        self.file: StoredFile | None = StoredFile(name)  # None if reading has failed
        self.catalogue = Catalogue(index)
        self.catalogue.finish()
        self.left: list[int] = []
        self.places_in_left: dict[int, int] = {}
        self.origins: dict[int, int] = {}
        self._records = records

    def read_on(self, stored: StoredFile) -> None:
        """A ValueError if that is no longer form of what has been read."""
        if (known := self.file) == stored:
            return
        if known is None or known.name != stored.name or known.size > stored.size:
            raise ValueError("another journal")
        content, self.file, start = stored.read(self.catalogue.index, known), None, 0
        items: list[Item] = []
        first = self._records.count
        while start < len(content):
            text_size, records_size = _SIZES.unpack_from(content, start)
            text_start = start + _SIZES.size
            change = json.loads(content[text_start : text_start + text_size])
            self._records.append(content[text_start + text_size : (start := text_start + text_size + records_size)])
            arriving = list(map(from_json, change["items"]))
            for number in [*change["dropped"], *(item.number for item in arriving if item.number >= 0)]:
                self.places_in_left.setdefault(number, len(self.left))
                self.left.append(number)
            items += arriving
        if first + len(items) != self._records.count:
            raise ValueError("the journal's signatures are miscounted")
        self.origins |= {number: item.number for number, item in enumerate(items, first)}
        self.catalogue.append(first, items)
        self.catalogue.finish()
        self.file = stored
