"""What is stored for an image: a float descriptor, or a binary code with its few likely classes."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import ClassVar, Self, TypeVar

import numpy as np

MAX_BIT_WEIGHT = 3


@dataclass(frozen=True, eq=False)
class _Rows:
    """Arrays with one row for each image."""

    _QUERY_ONLY: ClassVar[tuple[str, ...]] = ()

    def arrays(self) -> dict[str, np.ndarray]:
        """The array fields that are set, by name."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    def __getitem__(self, rows: slice | np.ndarray | Sequence[int]) -> Self:
        index = rows if isinstance(rows, slice | np.ndarray) else list(rows)
        return replace(self, **{name: array[index] for name, array in self.arrays().items()})

    def stored(self) -> Self:
        """Without the fields that only a query needs."""
        return replace(self, **dict.fromkeys(self._QUERY_ONLY))

    @property
    def bytes_per_image(self) -> int:
        return sum(array.itemsize * array.shape[1] for array in self.stored().arrays().values())

    def _require(self, name: str, dtype: type, *shape: int | None) -> None:
        """Kernels check no bounds, so a field that is set must have its type and shape (None: any size)."""
        array = getattr(self, name)
        if array is None:
            return
        fits = array.ndim == len(shape) and all(
            wanted in (None, found) for wanted, found in zip(shape, array.shape, strict=True)
        )
        if array.dtype != dtype or not fits:
            raise ValueError(f"{name} must be {np.dtype(dtype)} {shape}, not {array.dtype} {array.shape}")


@dataclass(frozen=True, eq=False)
class Descriptors(_Rows):
    """Float signatures, ranked by dot product. `vectors` is float32 (N, D)."""

    vectors: np.ndarray

    def __post_init__(self) -> None:
        self._require("vectors", np.float32, None, None)

    def __len__(self) -> int:
        return len(self.vectors)


@dataclass(frozen=True, eq=False)
class Codes(_Rows):
    """Binary signatures.

    Attributes:
        bits: uint8 (N, ceil(num_bits / 8)) in faiss's layout: lowest bit first, padded with zeros.
        classes: uint16 (N, M), each image's likely classes, distinct within a row.
        probabilities: float16 (N, M), of those classes. An unused place holds 0.
        bit_weights: uint8 (N, 2, bytes), the low and the high bit of each bit's weight. Queries only.
        confidence: float32 (N,), how far the adaptive rule trusts the classes. Queries only.
    """

    bits: np.ndarray
    num_bits: int
    classes: np.ndarray | None = None
    probabilities: np.ndarray | None = None
    bit_weights: np.ndarray | None = None
    confidence: np.ndarray | None = None

    _QUERY_ONLY = ("bit_weights", "confidence")

    def __post_init__(self) -> None:
        size, num_bytes = len(self.bits), -(-self.num_bits // 8)
        self._require("bits", np.uint8, size, num_bytes)
        self._require("classes", np.uint16, size, None)
        self._require("probabilities", np.float16, size, None)
        self._require("bit_weights", np.uint8, size, 2, num_bytes)
        self._require("confidence", np.float32, size)
        if getattr(self.classes, "shape", None) != getattr(self.probabilities, "shape", None):
            raise ValueError("classes and probabilities must come together, in one shape")

    def __len__(self) -> int:
        return len(self.bits)

    @classmethod
    def from_margins(
        cls,
        margins: np.ndarray,
        *,
        weighted: bool = False,
        classes: np.ndarray | None = None,
        probabilities: np.ndarray | None = None,
        confidence: np.ndarray | None = None,
    ) -> Self:
        """Codes whose bits are set where `margins` (N, num_bits) is positive.

        With `weighted`, a bit weighs round(3 |margin| / the row's largest |margin|).
        """
        return cls(
            bits=_pack(margins > 0),
            num_bits=margins.shape[1],
            classes=None if classes is None else np.asarray(classes, np.uint16),
            probabilities=None if probabilities is None else np.asarray(probabilities, np.float16),
            bit_weights=_weigh(margins) if weighted else None,
            confidence=None if confidence is None else np.asarray(confidence, np.float32),
        )


Signatures = Descriptors | Codes
AnySignatures = TypeVar("AnySignatures", bound=Signatures)


def concatenate(parts: Sequence[AnySignatures]) -> AnySignatures:
    """The rows of one or more parts, which have the same fields set."""
    arrays = [part.arrays() for part in parts]
    if any(each.keys() != arrays[0].keys() for each in arrays):
        raise ValueError("signatures with different fields cannot be joined")
    joined = {name: np.concatenate([each[name] for each in arrays]) for name in arrays[0]}
    return replace(parts[0], **joined)  # type: ignore[arg-type, type-var]


def _pack(flags: np.ndarray) -> np.ndarray:
    return np.packbits(flags, axis=-1, bitorder="little")


def _weigh(margins: np.ndarray) -> np.ndarray:
    sizes = np.abs(margins, dtype=np.float64)
    largest = sizes.max(axis=1, keepdims=True)
    # Where every margin is 0, no bit is surer than another.
    shares = np.divide(sizes, largest, out=np.ones_like(sizes), where=largest > 0)
    weights = np.rint(MAX_BIT_WEIGHT * shares).astype(np.uint8)
    return _pack(np.stack([weights & 1, weights >> 1], axis=1))
