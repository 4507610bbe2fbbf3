"""Runs the scan: over a whole gallery, shared among threads, or over each query's nearest cells."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, Self

import numpy as np

from lookalike.search.engines.hamming.words import read_only
from lookalike.search.engines.quantised.columns import PADDING, Columns
from lookalike.search.engines.quantised.floats import Floats
from lookalike.search.engines.quantised.scan import scan
from lookalike.search.engines.simd import LANES
from lookalike.search.results import TopK, Wanted
from lookalike.threads import map_at_once

SAMPLE_STEP = 61  # a prime, which a gallery's own order is unlikely to repeat
MIN_IMAGES_PER_HIT = 100  # in a smaller gallery, a sample saves less than it costs
MIN_BYTES_PER_THREAD = 2**22  # less is scanned before the thread has woken

_OPEN = np.array([np.inf])


def with_positions_times(sample: Columns, step: int) -> Columns:
    """A sample's columns, with the positions that its images have in the whole gallery."""
    return sample._replace(positions=np.where(sample.positions == PADDING, sample.positions, sample.positions * step))


class Scanner:
    """`sample` has every `SAMPLE_STEP`th image of `columns`."""

    def __init__(self, columns: Columns, sample: Columns) -> None:
        self.columns, self._sample = (Columns(*map(read_only, each)) for each in (columns, sample))
        self._plain = tuple(self._sample), tuple(self.columns)
        self._cells = np.column_stack([columns.cell_starts[:-1], columns.cell_starts[1:]])

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(*(Columns(*(arrays[f"{kind}{name}"] for name in Columns._fields)) for kind in ("", "sample_")))

    def arrays(self) -> dict[str, np.ndarray]:
        return self.columns._asdict() | {f"sample_{name}": array for name, array in self._sample._asdict().items()}

    def best(
        self, tables: np.ndarray, weights: np.ndarray, floats: Floats, k: int, threads: int, wanted: Wanted
    ) -> TopK:
        def run(rows: slice, spans: np.ndarray, gates: np.ndarray, rank: int) -> Any:
            own = floats.vectors, floats.rows, floats.queries[rows], floats.numbers[rows], floats.statuses[rows]
            sample, columns = self._plain
            return scan(sample, rank, columns, spans, gates, wanted.allowed, k, tables[rows], weights[rows], own)

        if wanted.gates is not None:
            found = [run(slice(row, row + 1), self._cells, gates, 0) for row, gates in enumerate(wanted.gates)]
            return TopK(*(found[0] if len(found) == 1 else map(np.vstack, zip(*found, strict=True))))

        def whole(rows: slice, rank: int) -> TopK:
            num_blocks = len(self.columns.blocks)
            num_shares = min(threads, len(tables[rows]) * self.columns.codes.size // MIN_BYTES_PER_THREAD)
            if num_shares <= 1:
                return TopK(*run(rows, np.array([[0, num_blocks]]), _OPEN, rank))
            shares = list(pairwise(num_blocks * share // num_shares for share in range(num_shares + 1)))
            found = map_at_once(lambda share: run(rows, np.array([share]), _OPEN, rank), shares, threads)
            positions, scores = map(np.hstack, zip(*found, strict=True))
            best = np.lexsort((positions, -scores))[:, :k]
            return TopK(np.take_along_axis(positions, best, axis=1), np.take_along_axis(scores, best, axis=1))

        # A sample gives a score that k images reach 99 times in 100, so the scan is strict from its start.
        expected, is_large = k / SAMPLE_STEP, len(self.columns.blocks) * LANES >= MIN_IMAGES_PER_HIT * k
        hits = whole(slice(None), int(expected + 2.5 * expected**0.5 + 2) if is_large else 0)
        for row in range(len(tables)):
            if hits.positions[row, -1] < 0:  # fewer reached it
                hits.positions[row], hits.scores[row] = whole(slice(row, row + 1), 0)
        return hits
