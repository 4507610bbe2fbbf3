"""Ranks float descriptors exactly, from codes of an eighth of their size.

After a random rotation, each number is kept in 4 bits, beside the length of the whole vector's error. The scan rules
out the images whose codes are too far from the query, and scores the few others from their floats.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from lookalike.search.checksums import row_checksums
from lookalike.search.engines.dense import DescriptorEngine, norms
from lookalike.search.engines.hamming.words import read_only
from lookalike.search.engines.quantised.columns import Columns, Slots, arranged, with_strengths
from lookalike.search.engines.quantised.floats import DAMAGED, ERROR_UNIT, LEEWAY, ROUNDING, SLACK, SPAN, Floats
from lookalike.search.engines.quantised.scanner import SAMPLE_STEP, Scanner, with_positions_times
from lookalike.search.engines.simd import MAX_BYTE, kernel
from lookalike.search.results import Placement, TopK, Wanted
from lookalike.search.signatures import NUM_CENTRES, Descriptors
from lookalike.threads import chunks

# The 16 levels that err least on a Gaussian, in its deviations (Max, 1960).
_POSITIVE_LEVELS = np.array([0.1284, 0.3880, 0.6568, 0.9423, 1.2562, 1.6180, 2.0690, 2.7326])
_LEVELS = np.append(-_POSITIVE_LEVELS[::-1], _POSITIVE_LEVELS)
_EDGES = ((_LEVELS[1:] + _LEVELS[:-1]) / 2).astype(np.float32)
_ROUNDING = 1e-4  # of a length: far more than float32 loses in a rotation
_MOST_SPAN = float(np.finfo(np.float32).max / 2)
_FITTING_SAMPLE = 20_000
# Cells miss a few hits anyway. With them, a bound allows for only so many deviations of an error, and loses far fewer.
_DEVIATIONS_OF_ERROR, _LEEWAY = 1.5, 1.5


class Rotation(NamedTuple):
    """A vector's levels are those of (vector - mean) @ axes.

    Attributes:
        axes: float32 (dim, an even number), of one length, at which the numbers have a deviation of 1.
        sizes: float64 (3,): the true deviation, the length of the longest vector, and the unit of the errors.
    """

    mean: np.ndarray
    axes: np.ndarray
    sizes: np.ndarray


class CompactEngine:
    """With `rows`, the gallery's position i is the descriptor at `rows[i]`."""

    queries_at_once = 32

    def __init__(self, descriptors: Descriptors, rows: np.ndarray | None, arrays: Mapping[str, np.ndarray]) -> None:
        self._descriptors, self._rows, self._arrays = descriptors, rows, arrays
        self._rotation = Rotation(*(read_only(arrays[name]) for name in Rotation._fields))
        self._floats = read_only(_as_records(descriptors.vectors)), read_only(arrays["rows"])
        self.scanner = Scanner.from_arrays(arrays)

    @classmethod
    def build(
        cls, descriptors: Descriptors, rows: np.ndarray | None, cells: np.ndarray | None = None, num_cells: int = 1
    ) -> Self:
        vectors = descriptors.vectors
        numbers = np.arange(len(vectors)) if rows is None else rows
        mean, axes, deviation = _fit(vectors[numbers[:: len(numbers) // _FITTING_SAMPLE + 1]])
        codes, errors = np.empty((len(numbers), axes.shape[1] // 2), np.uint8), np.empty(len(numbers), np.float32)
        checksums, longest = np.empty(len(numbers), np.uint32), 0.0
        for some in chunks(np.argsort(numbers), 1024):  # in the order in which they lie
            part = vectors[numbers[some]]
            codes[some], errors[some] = _encode((part - mean) @ axes)
            checksums[some] = row_checksums(np.ascontiguousarray(part).view(np.uint8))
            longest = max(longest, norms(part).max())
        unit = float(errors.max()) / (MAX_BYTE - 1)
        strengths = (errors / unit).astype(np.uint8) + np.uint8(1)

        def columns_of(every: slice, cells: np.ndarray, num_cells: int) -> tuple[Columns, np.ndarray]:
            """A block's limit is that of its greatest error, so like errors lie together."""
            slots = Slots.of(np.lexsort((strengths[every], cells)), np.bincount(cells, minlength=num_cells))
            classes = np.zeros(len(slots.positions), np.uint8)
            columns = arranged(slots, codes.shape[1], lambda some: codes[every][slots.positions[some]], classes)
            return with_strengths(columns, strengths[every][slots.positions]), slots.positions

        in_one = np.zeros(len(numbers), np.uint8)
        columns, positions = columns_of(slice(None), in_one if cells is None else cells, num_cells)
        sample, _ = columns_of(slice(None, None, SAMPLE_STEP), in_one[::SAMPLE_STEP], 1)
        arrays = Scanner(columns, with_positions_times(sample, SAMPLE_STEP)).arrays()
        arrays |= Rotation(mean, axes, np.array([deviation, longest, unit * deviation]))._asdict()
        arrays["rows"] = np.column_stack([numbers[positions].astype(np.uint32), checksums[positions]])
        return cls(descriptors, rows, arrays)

    def arrays(self) -> dict[str, np.ndarray]:
        return dict(self._arrays)

    def search(self, queries: Descriptors, k: int, threads: int, wanted: Wanted) -> TopK:
        """A ValueError if a row that is read has changed since the codes were made."""
        tables, vectors, numbers = _prepared(
            np.ascontiguousarray(queries.vectors), *self._rotation, wanted.gates is None
        )
        if not sum(numbers[:, SPAN].tolist()) < _MOST_SPAN:  # as with NaN
            norms(queries.vectors)
        floats = Floats(*self._floats, vectors, numbers, np.zeros(len(vectors), int))
        positions, scores = self.scanner.best(tables, np.zeros((len(vectors), 1)), floats, k, threads, wanted)
        for row in floats.statuses.nonzero()[0].tolist():
            if not floats.statuses[row] & DAMAGED:  # a score lies just between two float32 numbers
                positions[row], scores[row] = self._dense.search(queries[[row]], k, threads, wanted)
            if floats.statuses[row] & DAMAGED or not self._are_whole(positions[row]):
                raise ValueError("a signature has been changed")
        return TopK(positions, scores.astype(np.float32))

    def locate(self, queries: Descriptors, targets: list[np.ndarray]) -> Iterator[Placement]:
        return self._dense.locate(queries, targets)

    def count_candidates(self, queries: Descriptors) -> list[int]:
        return self._dense.count_candidates(queries)

    def _are_whole(self, positions: np.ndarray) -> bool:
        known = self._arrays["rows"]
        rows, checksums = known[np.isin(known[:, 0], positions if self._rows is None else self._rows[positions])].T
        return np.array_equal(row_checksums(self._descriptors.vectors[rows].view(np.uint8)), checksums)

    @cached_property
    def _dense(self) -> DescriptorEngine:
        return DescriptorEngine(self._descriptors, self._rows)


def _as_records(vectors: np.ndarray) -> np.ndarray:
    """A contiguous array whose rows start with the vectors. Those that are the starts of records are not copied."""
    if vectors.strides[1] != vectors.itemsize or vectors.strides[0] < vectors[0].nbytes:
        return np.ascontiguousarray(vectors)
    return np.lib.stride_tricks.as_strided(vectors, (len(vectors), vectors.strides[0] // vectors.itemsize))


def _fit(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The mean, the axes and the deviation."""
    norms(sample)
    dim, mean = sample.shape[1], sample.mean(axis=0, dtype=np.float64)
    size = max(dim + dim % 2, 4)
    deviation = np.sqrt(np.square(sample - mean).sum(axis=1).mean() / size) or 1.0
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0][:dim]
    return mean.astype(np.float32), (rotation / deviation).astype(np.float32), float(deviation)


@kernel
def _encode(rotated: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's codes, and at least the length of its error, in deviations."""
    codes, errors = np.zeros((len(rotated), rotated.shape[1] // 2), np.uint8), np.empty(len(rotated), np.float32)
    for row in range(len(rotated)):
        error, length = 0.0, 0.0
        for place in range(rotated.shape[1]):
            value = rotated[row, place]
            level = 0
            for edge in range(NUM_CENTRES - 1):
                level += value > _EDGES[edge]
            codes[row, place >> 1] |= level << 4 * (place & 1)
            error, length = error + (value - _LEVELS[level]) ** 2, length + value * value
        errors[row] = np.sqrt(error) + _ROUNDING * (np.sqrt(length) + 1)
    return codes, errors


@kernel
def _prepared(
    queries: np.ndarray, mean: np.ndarray, axes: np.ndarray, sizes: np.ndarray, is_exact: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The queries' tables, and their `Floats.queries` and `Floats.numbers`."""
    (deviation, longest, unit), (dim, size) = sizes, axes.shape
    tables, numbers, rotated = (
        np.empty((len(queries), size, NUM_CENTRES)),
        np.empty((len(queries), 5)),
        np.empty(size, np.float32),
    )
    for row in range(len(queries)):
        rotated[:], squared_length, squared_offset = 0, 0.0, 0.0
        for axis in range(dim):
            squared_length += np.float64(queries[row, axis]) ** 2
            centred = queries[row, axis] - mean[axis]
            for place in range(size):
                rotated[place] += centred * axes[axis, place]
        for place in range(size):
            squared_offset += (deviation * rotated[place]) ** 2
            for level in range(NUM_CENTRES):
                tables[row, place, level] = (rotated[place] - _LEVELS[level]) ** 2 * (-deviation * deviation / 2)
        numbers[row, SPAN] = (squared_length + longest * longest) * (1 + 1e-6)  # a score is rounded to float32
        numbers[row, SLACK] = _ROUNDING * np.sqrt(squared_offset)
        numbers[row, ROUNDING] = (dim + 2) * 2.0**-52 * np.sqrt(squared_length) * longest
        # An error points anywhere, so only its share along one axis moves a score.
        numbers[row, ERROR_UNIT] = unit if is_exact else unit * min(_DEVIATIONS_OF_ERROR / np.sqrt(size), 1)
        numbers[row, LEEWAY] = np.inf if is_exact else _LEEWAY
    return tables, queries.astype(np.float64), numbers
