"""Signatures on disk: one record of fixed size for each item."""

import operator
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, BinaryIO, Self

import numpy as np

from lookalike.index.storage.damage import StoredFile
from lookalike.index.storage.mapping import StoredArrays, Watched
from lookalike.search import Codes, Descriptors, Quantised, Signatures
from lookalike.search.checksums import row_checksums
from lookalike.threads import chunks

_TYPES = ("<f4", "<f2", "|u1", "<u2", "<u4")
ORDER, CHECKSUMS = "order", "row_checksums"  # the arrays that every gallery file has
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
        _ = self.example

    @classmethod
    def like(cls, example: Signatures, feature_bytes: int = 0) -> Self:
        fields = {field: [array.dtype.str, array.shape[1]] for field, array in example.stored().arrays().items()}
        return cls(fields, example.num_bits if isinstance(example, Codes) else None, feature_bytes)

    @cached_property
    def example(self) -> Signatures:
        """None at all, of this kind."""
        return self.unpack(np.zeros((0, self.record_size), np.uint8))

    @cached_property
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
    """Those of a file, and then those of the journal. Threads may share it. Damage is a ValueError.

    Args:
        gallery: what was built from the file, with its own open file. It has a checksum for each record, so that only
            those that are read are checked. Without it, all are checked now.

    Attributes:
        stored: uint8 (rows, size), the file's records. They have not been checked.
        order: the numbers of those that are searched, in tie-breaking order. None without a gallery.
        gallery_arrays: as `Gallery` takes them. A small index has none.
    """

    def __init__(
        self, file: BinaryIO, stored: StoredFile, size: int, gallery: tuple[StoredArrays, BinaryIO] | None = None
    ) -> None:
        self._files = [Watched(file), *([Watched(gallery[1])] if gallery else [])]
        self.stored = self._files[0].content(stored.size).reshape(-1, size)
        self.gallery_arrays = gallery[0].read(self._files[1]) if gallery else {}
        self.order, self._checksums = (self.gallery_arrays.pop(name, None) for name in (ORDER, CHECKSUMS))
        if self._checksums is None:
            stored.verify_content(self.stored)
        self.count = len(self.stored)
        self._recent = np.empty((0, size), np.uint8)
        self._lock = threading.RLock()

    def is_intact(self) -> bool:
        return all(file.is_intact() for file in self._files)

    def table(self, numbers: np.ndarray) -> np.ndarray:
        """uint8 (numbers, size)."""
        is_stored = numbers < len(self.stored)
        rows = self.stored[own := numbers[is_stored]]
        if self._checksums is not None and (row_checksums(rows) != self._checksums[own]).any():
            raise ValueError("a signature has been changed")
        if len(own) == len(numbers):
            return rows
        table = np.empty((len(numbers), self.stored.shape[1]), np.uint8)
        table[is_stored], table[~is_stored] = rows, self._recent[numbers[~is_stored] - len(self.stored)]
        return table

    def verify(self, numbers: np.ndarray) -> None:
        for some in chunks(numbers) if self._checksums is not None else ():
            self.table(some)

    def append(self, content: bytes) -> None:
        rows = np.frombuffer(content, np.uint8).reshape(-1, self.stored.shape[1])
        with self._lock:
            if (stop := (used := self.count - len(self.stored)) + len(rows)) > len(self._recent):
                grown = np.empty((stop + stop // 4 + _SPARE_ROWS, rows.shape[1]), np.uint8)
                grown[:used] = self._recent[:used]
                self._recent = grown
            self._recent[used:stop] = rows
            self.count += len(rows)


def as_records(table: np.ndarray) -> list[bytes]:
    """The rows of uint8 (rows, size)."""
    return np.ascontiguousarray(table).view(f"V{table.shape[1]}").ravel().tolist()


def from_arrays(arrays: Mapping[str, np.ndarray], num_bits: int | None) -> Signatures:
    if "vectors" in arrays:
        return Descriptors(arrays["vectors"])
    if "codes" in arrays:
        return Quantised(arrays["codes"], arrays.get("class_words"))
    return Codes(arrays["bits"], operator.index(num_bits or 0), arrays.get("classes"), arrays.get("probabilities"))


def pack(signatures: Signatures, features: np.ndarray | None = None) -> list[bytes]:
    """Each one's record."""
    arrays = [*signatures.stored().arrays().values(), *([] if features is None else [features])]
    return as_records(np.hstack([np.ascontiguousarray(each).reshape(len(each), -1).view(np.uint8) for each in arrays]))


def stored_classes(signatures: Signatures) -> np.ndarray | None:
    """(N, M), the likeliest first."""
    if isinstance(signatures, Quantised) and signatures.class_words is not None:
        return signatures.classes_and_strengths()[0][:, None]
    return signatures.classes if isinstance(signatures, Codes) else None
