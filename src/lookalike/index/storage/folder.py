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

import numpy as np

from lookalike.data.sources.containers import INDEX_FORMAT, INDEX_HEADER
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
from lookalike.index.storage.mapping import StoredArrays
from lookalike.index.storage.migrations import read_earlier_format
from lookalike.index.storage.snapshot import FIRST_CHECKED_FORMAT, FORMAT_VERSION, UPLOADS, Header, Snapshot, State
from lookalike.index.storage.vectors import CHECKSUMS, ORDER, Layout, Records
from lookalike.search import Codes, Gallery, Quantised
from lookalike.search import gallery as galleries
from lookalike.search.checksums import row_checksums
from lookalike.threads import chunks, in_threads

SECONDS_TO_WAIT = 30
FEWEST_FOR_CELLS = 100_000  # fewer images say too little of later queries' recall, and are soon read whole

_WRITE_LOCK, _UPDATE_LOCK = "index.lock", "update.lock"
_PARTIAL_FILE = re.compile(rf"({DATA_FILE.pattern}|index\.json)\.\d+\.partial")


class Busy(LookalikeError):
    pass


class _NoIndex(LookalikeError):
    pass


class IndexStore:
    """Threads may share it. With `to_search`, a snapshot has its encoder in memory."""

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

    def is_free(self) -> bool:
        """Whether nothing is there, or only what a first run has left that was stopped."""
        return not self.path.exists() or self._is_blank() or (self.exists() and self.read() is None)

    def read(self, *, afresh: bool = False) -> Snapshot | None:
        """None for an index whose first run has not finished. What was read before is read again only `afresh`."""
        with self._lock:
            if afresh or (self._last and not self._last[1].is_intact()):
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

    def open(self, header: Header, last: Snapshot | None = None, version: int = FORMAT_VERSION) -> Snapshot:
        """Of the files that a header names, whether or not it is the current one."""
        encoder = last.encoder if last and last.header.encoder == header.encoder else None
        encoder = encoder or StoredEncoder(self.path, header.encoder)
        if last and (last.header.catalogue, last.header.gallery) == (header.catalogue, header.gallery):
            with suppress(ValueError):  # as when a backup has taken the journal's place
                last.journal.read_on(header.journal)
                return Snapshot(header, encoder, last.catalogue, last.journal, last.records, version)

        def open_records() -> Records:
            gallery = (arrays, (self.path / arrays.file.name).open("rb")) if (arrays := header.gallery) else None
            file = (self.path / header.signatures.name).open("rb")
            return Records(file, header.signatures, header.layout.record_size, gallery)

        checks: list[Any] = [open_records, lambda: header.catalogue.verify(self.path)]
        records, _ = in_threads(operator.call, checks, 2)
        catalogue = Catalogue(self.path, header.catalogue.name, is_written=True)
        if records.count != catalogue.count:
            raise ValueError("its signatures are miscounted")
        (journal := Journal(self.path, header.journal.name, records)).read_on(header.journal)
        return Snapshot(header, encoder, catalogue, journal, records, version)

    def _snapshot(self, content: dict[str, Any]) -> Snapshot:
        last = self._last and self._last[1]
        if content["format_version"] < FIRST_CHECKED_FORMAT:
            return read_earlier_format(self.path, content["format_version"], content["current"], last)
        if content.get("checksum") != _checksum(content["current"]):
            raise ValueError(f"{INDEX_HEADER} has been changed")
        return self.open(Header.from_json(content["current"]), last, content["format_version"])

    @contextmanager
    def updating(self, seconds_to_wait: float = 1) -> Iterator[None]:
        """Makes the index if its place is free, and keeps other updates out. Small changes go on."""
        if self.path.exists() and not self._is_blank() and not self.exists():
            raise LookalikeError(
                f"{self.path} is not a Lookalike index, and is left as it is. Give an index, or a new name for one."
            )
        self.path.mkdir(parents=True, exist_ok=True)
        with self._locked(_UPDATE_LOCK, seconds_to_wait):
            if self._is_blank():
                self.commit(None)
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keeps all other writers out. Hold it briefly."""
        with self._locked(_WRITE_LOCK, SECONDS_TO_WAIT):
            yield

    def migrated(self) -> Snapshot | None:
        """The index as it is now, in a format that takes changes. The old files go last. Call it while `writing`."""
        if (snapshot := self.read()) and snapshot.format_version < FIRST_CHECKED_FORMAT:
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
        state = {"num_present": num_present, "is_backup": False, **state}
        return replace(snapshot.header, journal=journal, state=replace(snapshot.state, **state))

    def write_rows(self, parts: Iterable[Change], encoder: EncoderFiles, layout: Layout, state: State) -> Header:
        """New files that hold these items, in this order. They count once the header is committed."""
        name, signatures = new_name("photos", ".sqlite"), StoredFile(new_name("signatures", ".bin"))
        catalogue, checksums = Catalogue(self.path, name), [np.empty(0, np.uint32)]
        with (self.path / signatures.name).open("wb") as file:
            for items, records, _ in parts:
                if len(content := b"".join(records)) != len(items) * layout.record_size:
                    raise damaged(self.path, FOREIGN_SIGNATURES)
                catalogue.append(catalogue.count, items)
                file.write(content)
                signatures = signatures.extended(content)
                checksums.append(row_checksums(np.frombuffer(content, np.uint8).reshape(-1, layout.record_size)))
        catalogue.finish()
        order = catalogue.order()
        catalogue.close()
        for written in (name, signatures.name):
            with (self.path / written).open("r+b") as file:
                os.fsync(file.fileno())
        journal = StoredFile.written(self.path, new_name("journal", ".bin"), b"")
        state = replace(state, num_present=len(order), has_removed=False, is_backup=False)
        header = Header(encoder, layout, StoredFile.measured(self.path, name), signatures, journal, state)
        arrays = {ORDER: order, CHECKSUMS: np.concatenate(checksums), **self._gallery_arrays(header, order)}
        return replace(header, gallery=StoredArrays.written(self.path, "gallery", arrays))

    def _gallery_arrays(self, header: Header, order: np.ndarray) -> dict[str, np.ndarray]:
        """A small index builds its gallery when it is opened."""
        layout, recall = header.layout, header.state.recall
        has_cells = recall is not None and len(order) >= FEWEST_FOR_CELLS and not isinstance(layout.example, Codes)
        if len(order) < galleries.LARGE and not has_cells:
            return {}
        encoder = StoredEncoder(self.path, header.encoder)
        table = np.memmap(self.path / header.signatures.name, np.uint8, "r").reshape(-1, layout.record_size)
        gallery = Gallery(layout.unpack(np.asarray(table)), encoder.metadata.rule, among=order)
        if recall is not None and has_cells:
            codebook = encoder.codebook if isinstance(layout.example, Quantised) else None
            gallery = gallery.with_cells(recall, codebook, len(encoder.metadata.class_names))
        return gallery.arrays()

    def copy_rows(self, snapshot: Snapshot) -> Header:
        numbers = snapshot.holding().nonzero()[0].tolist()
        parts = (Change(snapshot.numbered(part), snapshot.signatures.as_records(part)) for part in chunks(numbers))
        return self.write_rows(parts, snapshot.header.encoder, snapshot.header.layout, snapshot.state)

    def commit(self, header: Header | None) -> None:
        current = header and json.loads(json.dumps(asdict(header)))
        content = {"format": INDEX_FORMAT, "format_version": FORMAT_VERSION, "current": current}
        write_json(self.path / INDEX_HEADER, content | {"checksum": _checksum(current)})

    def remove_leftovers(self, *, keep_work: bool) -> None:
        """Call it while `writing`, with no update under way but the caller's."""
        current = json.dumps(self._read_json()["current"])
        remove_partial_files(self.path)
        for file in self.path.iterdir():
            needed = f'"{file.name.removesuffix("-journal")}"' in current
            if DATA_FILE.fullmatch(file.name) and not needed and not (keep_work and file.name.startswith("work-")):
                with suppress(PermissionError):  # Windows keeps what a reader has open, until a later update
                    shutil.rmtree(file) if file.is_dir() else file.unlink()
        if not keep_work and (self.path / UPLOADS).is_dir():
            remove_partial_files(self.path / UPLOADS)
            for file in self.read_finished().unused_uploads():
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
            content: dict[str, Any] = json.loads((self.path / INDEX_HEADER).read_bytes())
            if content["format"] != INDEX_FORMAT:
                raise ValueError("another program's index.json")
            if (version := operator.index(content["format_version"])) > FORMAT_VERSION:
                raise LookalikeError(
                    f"{self.path} has format {version}, newer than this Lookalike's "
                    f"{FORMAT_VERSION}. Upgrade Lookalike."
                )
            return content | {"current": content["current"]}
        except (*DAMAGE, NotADirectoryError, IsADirectoryError) as error:
            if self.path.is_dir() and any(map(_is_surely_ours, self.path.iterdir())):
                raise damaged(self.path, f"its {INDEX_HEADER} cannot be read") from error
            raise _NoIndex(
                f"{self.path} is not a Lookalike index. Give the folder that `lookalike index PHOTOS INDEX` made."
            ) from error


def _num_present(items: Sequence[Item]) -> int:
    return sum(item.status == Status.PRESENT for item in items)


def _checksum(current: object) -> int:
    return zlib.crc32(json.dumps(current, sort_keys=True).encode())


def _is_surely_ours(file: Path) -> bool:
    return file.suffix in (".ckpt", ".npz", ".sqlite") and bool(DATA_FILE.fullmatch(file.name))
