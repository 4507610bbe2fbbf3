"""What is stored for an image: a float descriptor, a binary code or a quantised one, perhaps with classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import ClassVar, Self, TypeVar

import numpy as np

from lookalike.errors import require_count

MAX_BIT_WEIGHT = 3
NUM_CENTRES = 16  # of each part of a quantised signature
FULL_STRENGTH = 15
LABEL_CENTRES = "label_centres"  # an encoder's output: the last parts of a code, where those hold labels
LEAST_BYTES, MOST_BYTES = 8, 256  # of a quantised signature


def require_bytes(name: str, num_bytes: object) -> None:
    require_count(name, num_bytes, least=LEAST_BYTES, most=MOST_BYTES)


@dataclass(frozen=True, eq=False)
class _Rows:
    """Arrays with one row for each image."""

    _QUERY_ONLY: ClassVar[tuple[str, ...]] = ()

    def arrays(self) -> dict[str, np.ndarray]:
        """The array fields that are set, by name."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    def __getitem__(self, rows: slice | np.ndarray | Sequence[int]) -> Self:
        if isinstance(rows, slice) and rows == slice(None):
            return self
        index = rows if isinstance(rows, slice | np.ndarray) else list(rows)
        return replace(self, **{name: array[index] for name, array in self.arrays().items()})

    def stored(self) -> Self:
        """Without the fields that only a query needs."""
        return replace(self, **dict.fromkeys(self._QUERY_ONLY))

    def without_exponents(self) -> Self:
        """As a gallery ranks them. Some queries have exponents and some none, and they could not be joined."""
        return replace(self, exponents=None) if getattr(self, "exponents", None) is not None else self  # type: ignore[call-arg]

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
    """Float signatures, ranked by dot product.

    Attributes:
        vectors: float32 (N, D).
        exponents: float32 (N,), at least 1. An index raises a query's scores to this power. Queries only.
    """

    vectors: np.ndarray
    exponents: np.ndarray | None = None

    _QUERY_ONLY = ("exponents",)

    def __post_init__(self) -> None:
        self._require("vectors", np.float32, None, None)
        self._require("exponents", np.float32, len(self.vectors))

    def __len__(self) -> int:
        return len(self.vectors)


@dataclass(frozen=True, eq=False)
class Codes(_Rows):
    """Binary signatures.

    Attributes:
        bits: uint8 (N, ceil(num_bits / 8)) in faiss's layout: lowest bit first, padded with zeros.
        classes: uint16 (N, M), each image's likely classes, distinct within a row. uint32 past 65,536 classes.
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
        is_wide = self.classes is not None and self.classes.dtype == np.uint32
        self._require("classes", np.uint32 if is_wide else np.uint16, size, None)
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
        num_classes: int = 2**16,
        classes: np.ndarray | None = None,
        probabilities: np.ndarray | None = None,
        confidence: np.ndarray | None = None,
    ) -> Self:
        """Codes whose bits are set where `margins` (N, num_bits) is positive.

        With `weighted`, a bit weighs round(3 |margin| / the row's largest |margin|).
        """
        if classes is not None and np.max(classes, initial=0) >= num_classes:
            raise ValueError("classes must be below num_classes")
        return cls(
            bits=_pack(margins > 0),
            num_bits=margins.shape[1],
            classes=None if classes is None else np.asarray(classes, np.uint16 if num_classes <= 2**16 else np.uint32),
            probabilities=None if probabilities is None else np.asarray(probabilities, np.float16),
            bit_weights=_weigh(margins) if weighted else None,
            confidence=None if confidence is None else np.asarray(confidence, np.float32),
        )


@dataclass(frozen=True, eq=False)
class Quantised(_Rows):
    """Signatures from a quantiser with 16 centres a part, ranked by a sum of look-ups (Jégou et al., 2011).

    An image's score is the sum over parts of `tables[part, the image's centre]`, plus the query's weight for the
    image's class times the root of that class's stored probability. Sums of float16 are exact in float64, so
    the score does not depend on the order of the parts.

    Attributes:
        codes: uint8 (N, parts / 2) in faiss's layout: a byte holds two parts, the first in its low half.
        class_words: uint8 (N, 2), or (N, 3) past 4,096 classes. A little-endian number: 16 times the likeliest
            class, plus its *strength*, which is round(15 sqrt(probability)).
        tables: float16 (N, parts, 16). Queries only.
        class_weights: float16 (N, M), of any sign, for the first M classes. All others weigh 0. Queries only.
        wanted_classes: uint32 (N, M), the classes that those weights are for, if not the first M. Queries only.
        exponents: as in `Descriptors`.

    Example:
        >>> images = Quantised.from_centres(np.array([[0, 3, 0, 0], [2, 0, 0, 0]]))
        >>> query = Quantised.from_centres(np.zeros((1, 4)), tables=np.tile(np.arange(16), (1, 4, 1)))
        >>> Gallery(images).search(query, k=1).scores
        array([[3.]])
    """

    codes: np.ndarray
    class_words: np.ndarray | None = None
    tables: np.ndarray | None = None
    class_weights: np.ndarray | None = None
    wanted_classes: np.ndarray | None = None
    exponents: np.ndarray | None = None

    _QUERY_ONLY = ("tables", "wanted_classes", "class_weights", "exponents")

    def __post_init__(self) -> None:
        size = len(self.codes)
        self._require("codes", np.uint8, size, None)
        self._require("class_words", np.uint8, size, None)
        self._require("tables", np.float16, size, self.num_parts, NUM_CENTRES)
        self._require("wanted_classes", np.uint32, size, None)
        self._require("class_weights", np.float16, size, None)
        if self.wanted_classes is not None and self.wanted_classes.shape != getattr(self.class_weights, "shape", None):
            raise ValueError("wanted_classes must come with class_weights, in one shape")
        if self.codes.shape[1] < 2:
            raise ValueError("codes must have at least 2 bytes")
        if self.class_words is not None and self.class_words.shape[1] not in (2, 3):
            raise ValueError("class_words must have 2 or 3 bytes, which hold up to 1,048,576 classes")
        if self.class_words is None and self.class_weights is not None:
            raise ValueError("class_weights must come with class_words")

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def num_parts(self) -> int:
        return 2 * self.codes.shape[1]

    def centres(self) -> np.ndarray:
        """uint8 (N, parts), each from 0 to 15."""
        return np.stack([self.codes & 15, self.codes >> 4], axis=2).reshape(len(self), self.num_parts)

    def classes_and_strengths(self) -> tuple[np.ndarray, np.ndarray]:
        """What the class words hold: uint32 (N,) and uint8 (N,)."""
        assert self.class_words is not None
        words = np.zeros((len(self), 4), np.uint8)
        words[:, : self.class_words.shape[1]] = self.class_words
        return words.view("<u4")[:, 0] >> 4, words[:, 0] & 15

    @staticmethod
    def class_word_bytes(num_classes: int) -> int:
        """2 up to 4,096 classes, and then 3, which leaves a byte less for the codes."""
        return max(-(-(4 + (num_classes - 1).bit_length()) // 8), 2)

    @classmethod
    def from_centres(
        cls,
        centres: np.ndarray,
        *,
        tables: np.ndarray | None = None,
        num_classes: int = 0,
        classes: np.ndarray | None = None,
        probabilities: np.ndarray | None = None,
        wanted_classes: np.ndarray | None = None,
        class_weights: np.ndarray | None = None,
    ) -> Self:
        """Pack `centres` (N, parts) and, if given, each image's class (N,) of `num_classes` and its probability."""
        if centres.shape[1] % 2 or not np.all((centres >= 0) & (centres < NUM_CENTRES)):
            raise ValueError("centres must be from 0 to 15, for an even number of parts")
        class_words = None
        if classes is not None:
            if probabilities is None or not np.all((classes >= 0) & (classes < num_classes)):
                raise ValueError("classes must be below num_classes, and come with probabilities")
            strengths = np.rint(FULL_STRENGTH * np.sqrt(probabilities.clip(0, 1))).astype(np.uint32)
            words = (classes.astype(np.uint32) << 4 | strengths).astype("<u4")
            class_words = words.view(np.uint8).reshape(-1, 4)[:, : cls.class_word_bytes(num_classes)].copy()
        halves = centres.astype(np.uint8)
        return cls(
            codes=halves[:, ::2] | halves[:, 1::2] << 4,
            class_words=class_words,
            tables=None if tables is None else np.asarray(tables, np.float16),
            wanted_classes=None if wanted_classes is None else np.asarray(wanted_classes, np.uint32),
            class_weights=None if class_weights is None else np.asarray(class_weights, np.float16),
        )


Signatures = Descriptors | Codes | Quantised
AnySignatures = TypeVar("AnySignatures", bound=Signatures)


def concatenate(parts: Sequence[AnySignatures]) -> AnySignatures:
    """The rows of one or more parts, which have the same fields set."""
    if len(parts) == 1:
        return parts[0]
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


def from_outputs(outputs: Mapping[str, np.ndarray], weighted_bits: bool, num_classes: int) -> Signatures:
    """A quantised query is scored by its `tables` alone, so only what will be stored needs `centres`."""
    if "descriptor" in outputs:
        return Descriptors(outputs["descriptor"], outputs.get("exponent"))
    classes, probabilities = outputs.get("classes"), outputs.get("probabilities")
    if "margins" in outputs:
        return Codes.from_margins(
            outputs["margins"],
            weighted=weighted_bits,
            num_classes=num_classes,
            classes=classes,
            probabilities=probabilities,
            confidence=outputs.get("confidence"),
        )
    quantised = Quantised.from_centres(
        outputs.get("centres", np.zeros(outputs["tables"].shape[:2], np.uint8)),
        tables=outputs["tables"],
        num_classes=num_classes,
        classes=classes,
        probabilities=probabilities,
        class_weights=outputs.get("class_weights"),
    )
    return replace(quantised, exponents=outputs.get("exponent"))
