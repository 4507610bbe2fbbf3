"""Signatures on disk: one record of fixed size for each, so that a file can be mapped, and grows at its end."""

import mmap
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from lookalike.search import Codes, Descriptors, Quantised, Signatures

_TYPES = ("<f4", "<f2", "|u1", "<u2", "<u4")


@dataclass(frozen=True)
class SignatureFile:
    """`fields` lie side by side in a record. Each has a NumPy type and a length."""

    name: str
    fields: Mapping[str, Sequence[Any]]
    num_bits: int | None = None

    def __post_init__(self) -> None:
        if not all(kind in _TYPES and operator.index(length) > 0 for kind, length in self.fields.values()):
            raise ValueError("no type of a signature")
        self.unpack(np.zeros((0, self.record_size), np.uint8))

    @classmethod
    def like(cls, example: Signatures, name: str) -> Self:
        fields = {field: [array.dtype.str, array.shape[1]] for field, array in example.stored().arrays().items()}
        return cls(name, fields, example.num_bits if isinstance(example, Codes) else None)

    @property
    def record_size(self) -> int:
        return sum(np.dtype(kind).itemsize * length for kind, length in self.fields.values())

    def map(self, folder: Path, count: int) -> np.ndarray:
        """uint8 (count, record_size). Records past `count` belong to a later change, or to one that was killed."""
        with (folder / self.name).open("rb") as file:
            if (size := count * self.record_size) > file.seek(0, 2):
                raise ValueError(f"{self.name} is cut off")
            content = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) if size else b""
        return np.frombuffer(content, np.uint8).reshape(count, self.record_size)

    def unpack(self, records: np.ndarray) -> Signatures:
        """As views: nothing is read."""
        arrays, start = {}, 0
        for field, (kind, length) in self.fields.items():
            stop = start + np.dtype(kind).itemsize * length
            arrays[field], start = records[:, start:stop].view(kind), stop
        return from_arrays(arrays, self.num_bits)


def from_arrays(arrays: Mapping[str, np.ndarray], num_bits: int | None) -> Signatures:
    if "vectors" in arrays:
        return Descriptors(arrays["vectors"])
    if "codes" in arrays:
        return Quantised(arrays["codes"], arrays.get("class_words"))
    return Codes(arrays["bits"], operator.index(num_bits or 0), arrays.get("classes"), arrays.get("probabilities"))


def pack(signatures: Signatures) -> np.ndarray:
    """uint8 (N, record_size)."""
    parts = [np.ascontiguousarray(array).view(np.uint8) for array in signatures.stored().arrays().values()]
    return parts[0] if len(parts) == 1 else np.hstack(parts)


def stored_classes(signatures: Signatures) -> np.ndarray | None:
    """(N, M), the likeliest first."""
    if isinstance(signatures, Quantised) and signatures.class_words is not None:
        return signatures.classes_and_strengths()[0][:, None]
    return signatures.classes if isinstance(signatures, Codes) else None
