"""Ranks quantised signatures: the best k by a scan that rules most images out, and whole rankings by every score."""

from collections.abc import Iterator, Mapping

import numpy as np

from lookalike.search.engines.hamming.words import read_only
from lookalike.search.engines.quantised.columns import PADDING, Columns, all_scores, to_columns
from lookalike.search.engines.quantised.floats import Floats
from lookalike.search.engines.quantised.queries import unpack
from lookalike.search.engines.quantised.scanner import SAMPLE_STEP, Scanner, with_positions_times
from lookalike.search.engines.ranks import Ladder, place
from lookalike.search.results import Placement, TopK, Wanted
from lookalike.search.signatures import Quantised

_NO_FLOATS = Floats(
    read_only(np.empty((0, 0), np.float32)),
    read_only(np.empty((0, 2), np.uint32)),
    np.empty((0, 0)),
    np.empty((0, 5)),
    np.empty(0, int),
)


class QuantisedEngine:
    queries_at_once = 64

    def __init__(self, scanner: Scanner, size: int) -> None:
        self.scanner, self._size = scanner, size
        # Where the first byte stands for the class, it has a weight for each of its values.
        self._num_classes = max(int(scanner.columns.runs[:, 1].max()) + 1, 256)

    @classmethod
    def build(cls, signatures: Quantised, cells: np.ndarray | None = None, num_cells: int = 1) -> "QuantisedEngine":
        sample = to_columns(signatures[::SAMPLE_STEP], None if cells is None else 0 * cells[::SAMPLE_STEP])
        columns = to_columns(signatures, cells, num_cells)
        return cls(Scanner(columns, with_positions_times(sample, SAMPLE_STEP)), len(signatures))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], size: int) -> "QuantisedEngine":
        return cls(Scanner.from_arrays(arrays), size)

    def arrays(self) -> dict[str, np.ndarray]:
        return self.scanner.arrays()

    def search(self, queries: Quantised, k: int, threads: int, wanted: Wanted) -> TopK:
        return self.scanner.best(*unpack(queries, self._num_classes), _NO_FLOATS, k, threads, wanted)

    def locate(self, queries: Quantised, targets: list[np.ndarray]) -> Iterator[Placement]:
        scores, columns = np.empty(self._size), self.scanner.columns
        for tables, weights, wanted in zip(*unpack(queries, self._num_classes), targets, strict=True):
            by_byte = (tables[1::2, :, None] + tables[::2, None, :]).reshape(-1, 256)
            if len(by_byte) > columns.shape[0]:
                weights, by_byte = by_byte[0], by_byte[1:]
            all_scores(columns, by_byte, weights, scores)
            ladder = Ladder(scores[wanted])
            yield place(ladder.buckets(scores), ladder.num_buckets, wanted)

    def count_candidates(self, queries: Quantised) -> list[int]:
        if queries.class_weights is None:
            return [self._size] * len(queries)
        columns: Columns = self.scanner.columns
        counted = np.append(0, np.cumsum((columns.strengths > 0) & (columns.positions != PADDING)))
        is_wanted = unpack(queries, self._num_classes)[1][:, columns.runs[:, 1]] > 0
        return (is_wanted @ np.diff(counted[columns.runs[:, 0]], prepend=0)).tolist()
