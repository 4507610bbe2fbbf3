"""An index's folder.

index.json names the current files, with their checksums. A change appends to the journal, or writes new files, and then
replaces index.json. So a reader or a crash sees the old index or the new one, and a reader needs no lock.
"""

import json
import operator
import os
import re
import shutil
import threading
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from lookalike.errors import LookalikeError
from lookalike.files import remove_partial_files, write_json
from lookalike.index.items import Item, Status
from lookalike.index.storage.catalogue import Catalogue
from lookalike.index.storage.damage import (
    DAMAGE,
    DATA_FILE,
    FOREIGN_SIGNATURES,
    Damaged,
    StoredFile,
    damaged,
    new_name,
    reading,
)
from lookalike.index.storage.encoder import EncoderFiles, StoredEncoder
from lookalike.index.storage.journal import Change, Journal, write_change
from lookalike.index.storage.migrations import read_earlier_format
from lookalike.index.storage.snapshot import FORMAT_VERSION, UPLOADS, Header, Snapshot, State
from lookalike.index.storage.vectors import Layout, Records
from lookalike.threads import chunks

FORMAT = "lookalike index"
SECONDS_TO_WAIT = 30

_HEADER, _WRITE_LOCK, _UPDATE_LOCK = "index.json", "index.lock", "update.lock"
_PARTIAL_FILE = re.compile(rf"({DATA_FILE.pattern}|index\.json)\.\d+\.partial")


class Busy(LookalikeError):
    pass


class _NoIndex(LookalikeError):
    pass


class IndexStore:
    """Threads may share it. With `to_search`, a snapshot has its signatures and its encoder in memory."""

    def __init__(self, path: Path, *, to_search: bool = False) -> None:
        self.path = path
        self._to_search = to_search
        self._last: tuple[object, Snapshot] | None = None
        self._lock = threading.RLock()

    def exists(self) -> bool:
        """Whether the path is an index, be it unfinished or damaged."""
        try:
            self._read_json()
        except _NoIndex:
            return False
        except Damaged:
            pass
        return True

    def read(self, *, afresh: bool = False) -> Snapshot | None:
        """None for an index whose first run has not finished. What was read before is read again only `afresh`."""
        with self._lock:
            if afresh or (self._last and not self._last[1].catalogue.is_intact()):
                self._last = None
            while (content := self._read_json())["current"] is not None:
                if self._last and self._last[0] == content and content["format_version"] != 2:  # which changed in place
                    return self._last[1]
                try:
                    with reading(self.path):
                        snapshot = self._snapshot(content)
                    if self._to_search:
                        _ = snapshot.encoder.for_queries
                    self._last = content, snapshot
                    return snapshot
                except Damaged:
                    if content == self._read_json():  # otherwise an update has just replaced these files
                        raise
            return None

    def read_finished(self, *, afresh: bool = False) -> Snapshot:
        if (snapshot := self.read(afresh=afresh)) is None:
            raise LookalikeError(
                f"{self.path} is not finished. Run `lookalike index` again: it goes on from the work done."
            )
        return snapshot

    def open(self, header: Header, last: Snapshot | None = None) -> Snapshot:
        """Of the files that a header names, whether or not it is the current one."""
        encoder = last.encoder if last and last.header.encoder == header.encoder else None
        encoder = encoder or StoredEncoder(self.path, header.encoder)
        if last and (last.header.catalogue, last.header.signatures) == (header.catalogue, header.signatures):
            with suppress(ValueError):  # as when a backup has taken the journal's place
                last.journal.read_on(header.journal)
                return Snapshot(header, encoder, last.catalogue, last.journal, last.records)
        header.catalogue.verify(self.path)
        catalogue = Catalogue(self.path, header.catalogue.name, is_written=True)
        file = (self.path / header.signatures.name).open("rb")
        records = Records(file, header.signatures, header.layout.record_size, load=self._to_search)
        if records.count != catalogue.count:
            raise ValueError("its signatures are miscounted")
        (journal := Journal(self.path, header.journal.name, records)).read_on(header.journal)
        return Snapshot(header, encoder, catalogue, journal, records)

    def _snapshot(self, content: dict[str, Any]) -> Snapshot:
        last = self._last and self._last[1]
        if content["format_version"] < FORMAT_VERSION:
            return read_earlier_format(self.path, content["format_version"], content["current"], last)
        if content.get("checksum") != _checksum(content["current"]):
            raise ValueError(f"{_HEADER} has been changed")
        return self.open(Header.from_json(content["current"]), last)

    @contextmanager
    def updating(self) -> Iterator[None]:
        """Makes the index if its place is free, and keeps other updates out. Small changes go on."""
        if self.path.exists() and not self._is_blank() and not self.exists():
            raise LookalikeError(
                f"{self.path} is not a Lookalike index, and is left as it is. Give an index, or a new name for one."
            )
        self.path.mkdir(parents=True, exist_ok=True)
        with self._locked(_UPDATE_LOCK, 1):
            if self._is_blank():
                self.commit(None)
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keeps all other writers out. Hold it briefly."""
        with self._locked(_WRITE_LOCK, SECONDS_TO_WAIT):
            yield

    def migrated(self) -> Snapshot | None:
        """The index as it is now, in today's format. The old files go last. Call it while `writing`."""
        if (snapshot := self.read()) and snapshot.format_version < FORMAT_VERSION:
            self.commit(self.copy_rows(snapshot))
            self.remove_leftovers(keep_work=True)
        return self.read()

    def append(self, snapshot: Snapshot, change: Change, **state: Any) -> Header:
        """The header with which this change counts, once it is committed. Call it while `writing`."""
        if any(len(record) != snapshot.header.layout.record_size for record in change.records):
            raise damaged(self.path, FOREIGN_SIGNATURES)
        leaving = snapshot.numbered([*change.dropped, *(item.number for item in change.items if item.number >= 0)])
        num_present = len(snapshot) + _num_present(change.items) - _num_present(leaving)
        journal = write_change(self.path, snapshot.header.journal, change)
        return replace(
            snapshot.header, journal=journal, state=replace(snapshot.state, num_present=num_present, **state)
        )

    def write_rows(self, parts: Iterable[Change], encoder: EncoderFiles, layout: Layout, state: State) -> Header:
        """New files that hold these items, in this order. They count once the header is committed."""
        name, signatures = new_name("photos", ".sqlite"), StoredFile(new_name("signatures", ".bin"))
        catalogue, num_present = Catalogue(self.path, name), 0
        with (self.path / signatures.name).open("wb") as file:
            for items, records, _ in parts:
                if len(content := b"".join(records)) != len(items) * layout.record_size:
                    raise damaged(self.path, FOREIGN_SIGNATURES)
                catalogue.append(catalogue.count, items)
                file.write(content)
                signatures, num_present = signatures.extended(content), num_present + _num_present(items)
        catalogue.finish()
        catalogue.close()
        for written in (name, signatures.name):
            with (self.path / written).open("r+b") as file:
                os.fsync(file.fileno())
        journal = StoredFile.written(self.path, new_name("journal", ".bin"), b"")
        state = replace(state, num_present=num_present, has_removed=False)
        return Header(encoder, layout, StoredFile.measured(self.path, name), signatures, journal, state)

    def copy_rows(self, snapshot: Snapshot) -> Header:
        numbers = snapshot.holds().nonzero()[0].tolist()
        parts = (Change(snapshot.numbered(part), snapshot.records.read(part)) for part in chunks(numbers))
        return self.write_rows(parts, snapshot.header.encoder, snapshot.header.layout, snapshot.state)

    def commit(self, header: Header | None) -> None:
        current = header and json.loads(json.dumps(asdict(header)))
        content = {"format": FORMAT, "format_version": FORMAT_VERSION, "current": current}
        write_json(self.path / _HEADER, content | {"checksum": _checksum(current)})

    def remove_leftovers(self, *, keep_work: bool) -> None:
        """Call it while `writing`, with no update under way but the caller's."""
        current = json.dumps(self._read_json()["current"])
        remove_partial_files(self.path)
        for file in self.path.iterdir():
            needed = f'"{file.name.removesuffix("-journal")}"' in current
            if DATA_FILE.fullmatch(file.name) and not needed and not (keep_work and file.name.startswith("work-")):
                with suppress(PermissionError):  # Windows keeps what a reader has open, until a later update
                    shutil.rmtree(file) if file.is_dir() else file.unlink()
        if not keep_work and (uploads := list((self.path / UPLOADS).glob("*"))):
            wanted = set(uploads_of(self.read_finished()))
            for file in uploads:
                if file not in wanted:
                    file.unlink()

    @contextmanager
    def _locked(self, name: str, seconds: float) -> Iterator[None]:
        from filelock import FileLock, Timeout  # a search starts sooner without it

        try:
            lock = FileLock(self.path / name).acquire(seconds, poll_interval=0.005)
        except Timeout:
            raise Busy(f"Another process is updating {self.path}. Wait for it to finish.") from None
        with lock:
            yield

    def _is_blank(self) -> bool:
        return self.path.is_dir() and all(
            file.name in (_WRITE_LOCK, _UPDATE_LOCK) or _PARTIAL_FILE.fullmatch(file.name)
            for file in self.path.iterdir()
        )

    def _read_json(self) -> dict[str, Any]:
        if not self.path.exists():
            raise _NoIndex(f"There is no index at {self.path}. Make one with: lookalike index PHOTOS {self.path}")
        try:
            content: dict[str, Any] = json.loads((self.path / _HEADER).read_bytes())
            if content["format"] != FORMAT:
                raise ValueError("another program's index.json")
            if (version := operator.index(content["format_version"])) > FORMAT_VERSION:
                raise LookalikeError(
                    f"{self.path} has format {version}, newer than this Lookalike's "
                    f"{FORMAT_VERSION}. Upgrade Lookalike."
                )
            return content | {"current": content["current"]}
        except (*DAMAGE, NotADirectoryError, IsADirectoryError) as error:
            if self.path.is_dir() and any(map(_is_surely_ours, self.path.iterdir())):
                raise damaged(self.path, f"its {_HEADER} cannot be read") from error
            raise _NoIndex(
                f"{self.path} is not a Lookalike index. Give the folder that `lookalike index PHOTOS INDEX` made."
            ) from error


def uploads_of(snapshot: Snapshot) -> Iterator[Path]:
    return (snapshot.path_of(item) for item in snapshot.each(snapshot.rows(Catalogue.edited)) if item.upload)


def _num_present(items: Sequence[Item]) -> int:
    return sum(item.status == Status.PRESENT for item in items)


def _checksum(current: object) -> int:
    return zlib.crc32(json.dumps(current, sort_keys=True).encode())


def _is_surely_ours(file: Path) -> bool:
    return file.suffix in (".ckpt", ".npz", ".sqlite") and bool(DATA_FILE.fullmatch(file.name))
