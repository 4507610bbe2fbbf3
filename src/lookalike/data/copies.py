"""Finding files that hold the same bytes, while reading as little as can be."""

import os
import zlib
from collections.abc import Callable, Hashable
from pathlib import Path

import numpy as np

from lookalike.cache import remembered
from lookalike.data.records import Records
from lookalike.files import file_digest

_SAMPLE_BYTES = 512


def copies_among(records: Records, these: np.ndarray, those: np.ndarray) -> np.ndarray:
    """The ids in `these` whose file has the bytes of one of `those`. A file that is not there has no copy."""
    for mark in (os.path.getsize, _sample, _digest):
        if not len(these) or not len(those):
            return these[:0]
        ours, theirs = _marks(records, these, mark), _marks(records, those, mark)
        shared = set(ours).intersection(theirs) - {None}
        these, those = these[[each in shared for each in ours]], those[[each in shared for each in theirs]]
    return these


def _marks(records: Records, ids: np.ndarray, mark: Callable[[bytes], Hashable]) -> list[Hashable]:
    root, marks = os.fsencode(records.root), list[Hashable]()
    for name in records.names[ids].tolist():
        try:
            marks.append(mark(os.path.join(root, name)))  # noqa: PTH118 (a Path costs more than the file's size does)
        except OSError:
            marks.append(None)
    return marks


def _sample(path: bytes) -> int:
    """Among a million files nearly every size is shared, and their middles tell them apart."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        size = file.seek(0, os.SEEK_END)
        file.seek(size // 2)
        return size << 32 | zlib.crc32(file.read(_SAMPLE_BYTES))


def _digest(path: bytes) -> str:
    return remembered(Path(os.fsdecode(path)), "digest", file_digest)
