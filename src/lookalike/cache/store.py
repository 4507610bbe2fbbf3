"""Values by key in a folder, for any number of processes at once and with no lock between them.

Each writer appends to a *segment* of its own: NAME.values, and then NAME.index, which says where each value lies.
A value counts only if its checksum fits. So whatever a kill, a full disk or a deleted file leaves is a miss at worst.
"""

import contextlib
import functools
import hashlib
import os
import threading
import time
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

_ENTRY = np.dtype([("hash", "<u8"), ("start", "<u8"), ("size", "<u4"), ("checksum", "<u4")])
_PLACE = np.dtype([("segment", "<u4"), ("start", "<u8"), ("size", "<u4"), ("checksum", "<u4")])
ENTRY_BYTES = _ENTRY.itemsize


class Store:
    """Threads may share it, and loader workers may take it along. Of two values for a key, the later holds."""

    def __init__(self, folder: Path, segment_bytes: int) -> None:
        self.folder = folder
        self._segment_bytes = segment_bytes
        self._names: list[str] = []
        self._read_so_far: dict[str, tuple[int, int]] = {}  # by name: the segment's number, and its entries
        self._runs: list[tuple[np.ndarray, np.ndarray]] = []  # sorted hashes and their places; each under half the last
        self._used: set[int] = set()
        self._own = ""
        self._own_state = (0, 0)  # the process that writes to it, and its size

    def get(self, keys: Sequence[str]) -> list[bytes | None]:
        known = self._runs
        if None in (values := self._look_up(keys)):
            self._refresh()
        return values if self._runs is known else self._look_up(keys)  # another thread may have read the new entries

    def put(self, keys: Sequence[str], values: Sequence[bytes]) -> None:
        entries = np.empty(len(keys), _ENTRY)
        entries["hash"], entries["size"] = _hashes(keys), list(map(len, values))
        entries["checksum"] = list(map(_checksum, keys, values))
        with _thread_lock(os.getpid()):
            (process, size), self._own_state = self._own_state, (0, 0)  # a failed write ends the segment
            if process != os.getpid() or size >= self._segment_bytes or not Path(f"{self._own}.index").exists():
                self.folder.mkdir(parents=True, exist_ok=True)
                self._own, size = str(self.folder / f"{time.time_ns()}-{os.urandom(4).hex()}"), 0
            entries["start"] = size + entries["size"].cumsum() - entries["size"]
            for ending, content in {"values": b"".join(values), "index": entries.tobytes()}.items():
                with Path(f"{self._own}.{ending}").open("ab") as file:
                    file.write(content)
            self._own_state = os.getpid(), size + int(entries["size"].sum())

    def _look_up(self, keys: Sequence[str]) -> list[bytes | None]:
        hashes, rows_to_find, by_segment = _hashes(keys), np.ones(len(keys), bool), defaultdict(list)
        for known, places in reversed(self._runs):
            last = known.searchsorted(hashes, side="right") - 1
            rows = np.flatnonzero((known[last] == hashes) & rows_to_find)
            rows_to_find[rows] = False
            for row, (segment, *place) in zip(rows.tolist(), places[last[rows]].tolist(), strict=True):
                by_segment[segment].append((row, *place))
        values: list[bytes | None] = [None] * len(keys)
        for segment, wanted in by_segment.items():
            with contextlib.suppress(OSError), open(self._names[segment], "rb", buffering=0) as file:  # noqa: PTH123
                length = file.seek(0, os.SEEK_END)
                for row, start, size, checksum in wanted:
                    if start + size <= length:
                        file.seek(start)
                        value = file.read(size)
                        values[row] = value if _checksum(keys[row], value) == checksum else None
                if segment not in self._used:  # the longest unused are the first to be removed
                    self._used.add(segment)
                    os.utime(file.name)
        return values

    def _refresh(self) -> None:
        """Reads the entries that were written since the last time."""
        with _thread_lock(os.getpid()):
            news = [self._new_entries(file) for file in sorted(_files(self.folder, ".index"), key=os.fspath)]
            if not (parts := [part for part in news if part is not None]):
                return
            runs = list(self._runs)
            while runs and len(runs[-1][0]) <= 2 * sum(len(hashes) for hashes, _ in parts):
                parts.insert(0, runs.pop())
            hashes, places = map(np.concatenate, zip(*parts, strict=True))
            order = np.argsort(hashes, kind="stable")
            self._runs = [*runs, (hashes[order], places[order])]

    def _new_entries(self, file: os.DirEntry[str]) -> tuple[np.ndarray, np.ndarray] | None:
        if file.name not in self._read_so_far:
            self._names.append(file.path.removesuffix("index") + "values")
            self._read_so_far[file.name] = len(self._names) - 1, 0
        segment, count = self._read_so_far[file.name]
        try:
            if (more := os.path.getsize(file) // ENTRY_BYTES - count) <= 0:  # noqa: PTH202
                return None
            entries = np.fromfile(file.path, _ENTRY, more, offset=count * ENTRY_BYTES)
        except OSError:
            return None
        self._read_so_far[file.name] = segment, count + len(entries)
        places = np.full(len(entries), segment, _PLACE)
        places[["start", "size", "checksum"]] = entries[["start", "size", "checksum"]]
        return (entries["hash"], places) if len(entries) else None


class Segment(NamedTuple):
    last_used: float
    size: int
    num_entries: int
    path: Path

    def remove(self) -> None:
        with contextlib.suppress(OSError):  # gone already or, on Windows, being read
            self.path.with_suffix(".index").unlink(missing_ok=True)
            self.path.unlink()


def segments(folders: Iterable[Path]) -> list[Segment]:
    """Of the stores in these folders, the longest unused first."""
    found = []
    for file in (file for folder in folders for file in _files(folder, ".values")):
        with contextlib.suppress(OSError):
            path, index_bytes = Path(file.path), 0
            with contextlib.suppress(FileNotFoundError):
                index_bytes = path.with_suffix(".index").stat().st_size
            stat = path.stat()
            found.append(Segment(stat.st_mtime, stat.st_size + index_bytes, index_bytes // ENTRY_BYTES, path))
    return sorted(found)


def _files(folder: Path, ending: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as files:
            return [file for file in files if file.name.endswith(ending)]
    except OSError:
        return []


def _hashes(keys: Sequence[str]) -> np.ndarray:
    return np.frombuffer(b"".join(hashlib.blake2b(key.encode(), digest_size=8).digest() for key in keys), "<u8")


def _checksum(key: str, value: bytes) -> int:
    """It covers the key, which also tells apart two keys of one hash."""
    return zlib.crc32(value, zlib.crc32(key.encode()))


@functools.cache
def _thread_lock(process: int) -> threading.Lock:
    """A forked process must not inherit one that is held."""
    return threading.Lock()
