"""Signatures on disk: one record of fixed size for each item."""

import operator
import threading
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, Self

import numpy as np

from lookalike.index.storage.damage import StoredFile
from lookalike.search import Codes, Descriptors, Quantised, Signatures

_TYPES = ("<f4", "<f2", "|u1", "<u2", "<u4")
_SPARE_ROWS = 4096  # memory that is never written to costs nothing


@dataclass(frozen=True)
class Layout:
    """`fields` lie side by side in a record. Each has a NumPy type and a length.

    Attributes:
        feature_bytes: follow them. They are what the signature is made from, kept while the fit is provisional.
    """

    fields: Mapping[str, Sequence[Any]]
    num_bits: int | None = None
    feature_bytes: int = 0

    def __post_init__(self) -> None:
        if not all(kind in _TYPES and operator.index(length) > 0 for kind, length in self.fields.values()):
            raise ValueError("no type of a signature")
        self.unpack(np.zeros((0, self.record_size), np.uint8))

    @classmethod
    def like(cls, example: Signatures, feature_bytes: int = 0) -> Self:
        fields = {field: [array.dtype.str, array.shape[1]] for field, array in example.stored().arrays().items()}
        return cls(fields, example.num_bits if isinstance(example, Codes) else None, feature_bytes)

    @property
    def signature_bytes(self) -> int:
        return sum(np.dtype(kind).itemsize * length for kind, length in self.fields.values())

    @property
    def record_size(self) -> int:
        return self.signature_bytes + self.feature_bytes

    def unpack(self, records: np.ndarray) -> Signatures:
        """Of uint8 (rows, size), as views."""
        arrays, start = {}, 0
        for field, (kind, length) in self.fields.items():
            stop = start + np.dtype(kind).itemsize * length
            arrays[field], start = records[:, start:stop].view(kind), stop
        return from_arrays(arrays, self.num_bits)


class Records:
    """Those of a file, and then those of the journal. Threads may share it.

    A search copies the file into memory: a mapped one would kill the process if it were overwritten.
    """

    def __init__(self, file: BinaryIO, stored: StoredFile, size: int, *, load: bool) -> None:
        weakref.finalize(self, file.close)
        self._file, self._stored, self._size = file, stored, size
        self.count = self._first = stored.size // size  # the first that is in memory
        self._table = np.empty((0, size), np.uint8)
        self._lock = threading.RLock()
        for _ in self.table(0) if load else stored.parts(file):
            pass

    def table(self, count: int) -> np.ndarray:
        """uint8 (count, size)."""
        with self._lock:
            if self._first:
                table, start = np.empty((self.count + _SPARE_ROWS, self._size), np.uint8), 0
                for part in self._stored.parts(self._file):
                    table.reshape(-1)[start : (start := start + len(part))] = np.frombuffer(part, np.uint8)
                table[self._first : self.count] = self._table[: self.count - self._first]
                self._table, self._first = table, 0
            return self._table[:count]

    def read(self, numbers: Sequence[int]) -> list[bytes]:
        with self._lock:
            return [self._one(number) for number in numbers]

    def append(self, content: bytes) -> None:
        rows = np.frombuffer(content, np.uint8).reshape(-1, self._size)
        with self._lock:
            if (stop := (used := self.count - self._first) + len(rows)) > len(self._table):
                grown = np.empty((stop + stop // 4 + _SPARE_ROWS, self._size), np.uint8)
                grown[:used], self._table = self._table[:used], grown
            self._table[used:stop] = rows
            self.count += len(rows)

    def _one(self, number: int) -> bytes:
        if number >= self._first:
            return self._table[number - self._first].tobytes()
        self._file.seek(number * self._size)
        return self._file.read(self._size)


def from_arrays(arrays: Mapping[str, np.ndarray], num_bits: int | None) -> Signatures:
    if "vectors" in arrays:
        return Descriptors(arrays["vectors"])
    if "codes" in arrays:
        return Quantised(arrays["codes"], arrays.get("class_words"))
    return Codes(arrays["bits"], operator.index(num_bits or 0), arrays.get("classes"), arrays.get("probabilities"))


def pack(signatures: Signatures, features: np.ndarray | None = None) -> list[bytes]:
    """Each one's record."""
    arrays = [*signatures.stored().arrays().values(), *([] if features is None else [features])]
    rows = np.hstack([np.ascontiguousarray(array).reshape(len(array), -1).view(np.uint8) for array in arrays])
    return rows.view(f"V{rows.shape[1]}").ravel().tolist()


def stored_classes(signatures: Signatures) -> np.ndarray | None:
    """(N, M), the likeliest first."""
    if isinstance(signatures, Quantised) and signatures.class_words is not None:
        return signatures.classes_and_strengths()[0][:, None]
    return signatures.classes if isinstance(signatures, Codes) else None
