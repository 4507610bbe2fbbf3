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

# The step between 16 even levels that errs least on a Gaussian, in its deviations (Max, 1960).
_STEP = 0.3352
_LEVELS = np.arange(NUM_CENTRES) - (NUM_CENTRES - 1) / 2
_ROUNDING = 1e-4  # of a length: far more than float32 loses in a rotation
_FITTING_SAMPLE = 20_000
# The share of an error that counts, and the leeway of `fill_bounds`. An error points anywhere, so about a sixteenth of
# it moves a score. Cells miss a few hits anyway, and these lose far fewer.
_EXACT, _WITH_CELLS = (1.0, np.inf), (0.1, 2.0)


class Rotation(NamedTuple):
    """A vector's levels are those of (vector - mean) @ axes.

    Attributes:
        axes: float32 (dim, an even number), of one length, at which the levels lie 1 apart.
        sizes: float64 (3,): the step between levels, the length of the longest vector, and the unit of the errors.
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
        mean, axes, step = _fit(vectors[numbers[:: len(numbers) // _FITTING_SAMPLE + 1]])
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
        arrays |= Rotation(mean, axes, np.array([step, longest, unit * step]))._asdict()
        arrays["rows"] = np.column_stack([numbers[positions].astype(np.uint32), checksums[positions]])
        return cls(descriptors, rows, arrays)

    def arrays(self) -> dict[str, np.ndarray]:
        return dict(self._arrays)

    def search(self, queries: Descriptors, k: int, threads: int, wanted: Wanted) -> TopK:
        """A ValueError if a row that is read has changed since the codes were made."""
        rotation, vectors = self._rotation, queries.vectors.astype(np.float64, order="C")
        care = _EXACT if wanted.gates is None else _WITH_CELLS
        tables, numbers = _tables((queries.vectors - rotation.mean) @ rotation.axes, vectors, rotation.sizes, *care)
        if not np.isfinite(numbers).all():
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
    """The mean, the axes and the step."""
    norms(sample)
    dim, mean = sample.shape[1], sample.mean(axis=0, dtype=np.float64)
    size = max(dim + dim % 2, 4)
    step = _STEP * np.sqrt(np.square(sample - mean).sum(axis=1).mean() / size) or 1.0
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0][:dim]
    return mean.astype(np.float32), (rotation / step).astype(np.float32), float(step)


@kernel
def _encode(rotated: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's codes, and at least the length of its error, in steps."""
    codes, errors = np.zeros((len(rotated), rotated.shape[1] // 2), np.uint8), np.empty(len(rotated), np.float32)
    for row in range(len(rotated)):
        error, length = 0.0, 0.0
        for place in range(rotated.shape[1]):
            value = rotated[row, place]
            level = int(min(max(value + NUM_CENTRES / 2, 0), NUM_CENTRES - 1))
            codes[row, place >> 1] |= level << 4 * (place & 1)
            error, length = error + (value - _LEVELS[level]) ** 2, length + value * value
        errors[row] = np.sqrt(error) + _ROUNDING * (np.sqrt(length) + 1)
    return codes, errors


@kernel
def _tables(
    rotated: np.ndarray, queries: np.ndarray, sizes: np.ndarray, share: float, leeway: float
) -> tuple[np.ndarray, np.ndarray]:
    """The queries' tables, and their `Floats.numbers`. This `share` of each error counts."""
    step, longest, unit = sizes
    tables, numbers = np.empty((*rotated.shape, NUM_CENTRES)), np.empty((len(queries), 5))
    for row in range(len(queries)):
        squared_length, squared_offset = 0.0, 0.0
        for value in queries[row]:
            squared_length += value * value
        for place in range(rotated.shape[1]):
            squared_offset += (step * rotated[row, place]) ** 2
            for level in range(NUM_CENTRES):
                tables[row, place, level] = (rotated[row, place] - _LEVELS[level]) ** 2 * (-step * step / 2)
        span = (squared_length + longest * longest) * (1 + 1e-6)  # a score is rounded to float32
        rounding = (queries.shape[1] + 2) * 2.0**-52 * np.sqrt(squared_length) * longest
        numbers[row, SPAN], numbers[row, SLACK] = span, _ROUNDING * np.sqrt(squared_offset)
        numbers[row, ROUNDING], numbers[row, ERROR_UNIT], numbers[row, LEEWAY] = rounding, share * unit, leeway
    return tables, numbers
