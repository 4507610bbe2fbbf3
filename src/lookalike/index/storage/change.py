"""Writing to a catalogue and its signatures' files, all or nothing."""

import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from typing import Any, BinaryIO

from lookalike.data.sources.table import plain
from lookalike.index.storage.catalogue import LABEL, STAYS, Catalogue, Edit, Entry, Stamp, as_cell, ties
from lookalike.index.storage.damage import FOREIGN_SIGNATURES, damaged
from lookalike.index.storage.vectors import SignatureFile

_CACHE_KILOBYTES = 200_000  # readers are held up only once a change outgrows this, and while it commits


@contextmanager
def changing(catalogue: Catalogue, files: Sequence[SignatureFile]) -> Iterator["Change"]:
    """Hold the index's lock. Records reach the disk first, and count only once the catalogue names them."""
    with catalogue.database() as database, ExitStack() as stack:
        streams = [stack.enter_context((catalogue.index / file.name).open("r+b")) for file in files]
        database.executescript(f"PRAGMA cache_size = -{_CACHE_KILOBYTES}; PRAGMA synchronous = EXTRA; BEGIN IMMEDIATE")
        stack.callback(database.rollback)
        change = Change(catalogue, database, list(zip(files, streams, strict=True)))
        yield change
        for stream in streams:
            stream.flush()
            os.fsync(stream.fileno())
        if change.state != catalogue.state:
            database.execute("UPDATE state SET json = ?", [json.dumps(asdict(change.state))])
        database.commit()
        catalogue.state = change.state


class Change:
    def __init__(
        self, catalogue: Catalogue, database: sqlite3.Connection, files: list[tuple[SignatureFile, BinaryIO]]
    ) -> None:
        self.state = catalogue.state
        self._index = catalogue.index
        self._database = database
        self._files = files
        self._revision = self.state.revision + bool(self.state.num_rows)  # what fills a new catalogue is revision 0

    def set(self, **state: Any) -> None:
        self.state = replace(self.state, **state)

    def append(self, entries: Sequence[Entry], *records: bytes) -> None:
        """`records` are those of all entries, for each file in turn."""
        first = self.state.num_rows
        for (file, stream), content in zip(self._files, records, strict=True):
            if len(content) != len(entries) * file.record_size:
                raise damaged(self._index, FOREIGN_SIGNATURES)
            stream.seek(first * file.record_size)
            stream.write(content)
        numbered = list(enumerate(entries, first))
        self._database.executemany(
            f"INSERT INTO photos VALUES ({','.join('?' * 12)})",
            map(_row, numbered, ties([entry.name for entry in entries])),
        )
        present = [(row, entry) for row, entry in numbered if entry.left_at is None]
        cells = [(LABEL, label, row) for row, entry in present for label in entry.labels]
        cells += [(column, value, row) for row, entry in present for column, value in entry.fields.items()]
        headings = {column: as_cell(plain(column)) for column in dict.fromkeys(cell[0] for cell in cells)}
        self._database.executemany(
            "INSERT OR IGNORE INTO cells VALUES (?, ?, ?)",
            ((headings[column], as_cell(value), row) for column, value, row in cells),
        )
        self.set(
            revision=self._revision,
            num_rows=first + len(entries),
            num_photos=self.state.num_photos + len(present),
            columns=list(dict.fromkeys([*self.state.columns, *headings])),
        )

    def arriving(self, entries: Sequence[Entry]) -> list[Entry]:
        """Marks those whose content the index's own quantiser was not fitted on."""
        question = "SELECT 1 FROM photos WHERE digest = ? AND NOT is_later"
        if not self.state.fitted_on:
            return list(entries)
        return [
            entry._replace(is_later=not self._database.execute(question, [entry.digest]).fetchone())
            for entry in entries
        ]

    def retire(self, ids: Sequence[int]) -> None:
        now = int(time.time())
        self._database.executemany(
            "UPDATE photos SET left_in = ?, left_at = ? WHERE id = ?", ((self._revision, now, row) for row in ids)
        )
        if ids:
            self.set(revision=self._revision, num_photos=self.state.num_photos - len(ids))

    def restamp(self, stamps: Iterable[tuple[int, Stamp]]) -> None:
        self._database.executemany(
            "UPDATE photos SET size = ?, modified = ?, changed = ? WHERE id = ?",
            ((*stamp, row) for row, stamp in stamps),
        )

    def remember(self, edits: Mapping[str, Edit]) -> None:
        self._database.executemany(
            "INSERT OR REPLACE INTO edits VALUES (?, ?, ?, ?, ?)",
            ((os.fsencode(name), *edit[:2], *map(json.dumps, edit[2:])) for name, edit in edits.items()),
        )

    def forget(self, names: Iterable[str]) -> None:
        self._database.executemany("DELETE FROM edits WHERE name = ?", ([os.fsencode(name)] for name in names))


def _row(numbered: tuple[int, Entry], tie: int) -> tuple[Any, ...]:
    row, entry = numbered
    texts = json.dumps(entry.labels), json.dumps(entry.fields)
    left_in = STAYS if entry.left_at is None else 0
    return row, os.fsencode(entry.name), entry.digest, *texts, *entry.stamp, entry.is_later, entry.left_at, left_in, tie
