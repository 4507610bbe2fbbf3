"""Ranks quantised signatures: the best k by a scan that rules most images out, and whole rankings by every score."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from lookalike.errors import LookalikeError
from lookalike.search.engines.quantised.columns import all_scores, to_columns
from lookalike.search.engines.quantised.scan import Pass, scan
from lookalike.search.engines.ranks import Ladder, place
from lookalike.search.results import Placement, TopK
from lookalike.search.signatures import Quantised
from lookalike.threads import map_at_once

SAMPLE_STEP = 61  # a prime, which a gallery's own order is unlikely to repeat
MIN_IMAGES_PER_HIT = 100  # in a smaller gallery, a sample saves less than it costs
MIN_BYTES_PER_THREAD = 2**22  # less is scanned before the thread has woken


class QuantisedEngine:
    queries_at_once = 64

    def __init__(self, signatures: Quantised) -> None:
        self._size = len(signatures)
        self._columns = to_columns(signatures)
        self._sample = to_columns(signatures[::SAMPLE_STEP])

    def search(self, queries: Quantised, k: int, threads: int) -> TopK:
        tables, weights = self._unpack(queries)
        # A sample gives a score that k images reach 99 times in 100, so the scan is strict from its start.
        expected = k / SAMPLE_STEP
        rank = int(expected + 2.5 * expected**0.5 + 2) if self._size >= MIN_IMAGES_PER_HIT * k else 0
        hits = self._best(tables, weights, k, rank, threads)
        for row, last in enumerate(hits.positions[:, -1].tolist()):
            if last < 0:  # fewer reached it
                hits.positions[row], hits.scores[row] = self._best(tables[[row]], weights[[row]], k, 0, threads)
        return hits

    def locate(self, queries: Quantised, targets: list[np.ndarray]) -> Iterator[Placement]:
        scores = np.empty(self._size)
        for tables, weights, wanted in zip(*self._unpack(queries), targets, strict=True):
            by_byte = (tables[1::2, :, None] + tables[::2, None, :]).reshape(-1, 256)
            if queries.class_words is None:
                weights, by_byte = by_byte[0], by_byte[1:]
            all_scores(self._columns, by_byte, weights, scores)
            ladder = Ladder(scores[wanted])
            yield place(ladder.buckets(scores), ladder.num_buckets, wanted)

    def count_candidates(self, queries: Quantised) -> list[int]:
        if queries.class_weights is None:
            return [self._size] * len(queries)
        counted = np.append(0, np.cumsum(self._columns.strengths > 0))
        return ((self._unpack(queries)[1] > 0) @ np.diff(counted[self._columns.cell_stops], prepend=0)).tolist()

    def _best(self, tables: np.ndarray, weights: np.ndarray, k: int, rank: int, threads: int) -> TopK:
        """Of the images that score as much as the sample's at this `rank`, or of all if that is 0."""
        trial, num_blocks = Pass(self._sample, 0, len(self._sample.blocks), rank), len(self._columns.blocks)
        num_shares = min(threads, len(tables) * self._columns.codes.size // MIN_BYTES_PER_THREAD)
        if num_shares <= 1:
            return scan(trial, Pass(self._columns, 0, num_blocks, k), tables, weights)
        edges = pairwise(num_blocks * share // num_shares for share in range(num_shares + 1))
        shares = [Pass(self._columns, start, stop, k) for start, stop in edges]
        found = map_at_once(lambda share: scan(trial, share, tables, weights), shares, threads)
        positions, scores = map(np.hstack, zip(*found, strict=True))
        best = np.lexsort((positions, -scores))[:, :k]
        return TopK(np.take_along_axis(positions, best, axis=1), np.take_along_axis(scores, best, axis=1))

    def _unpack(self, queries: Quantised) -> tuple[np.ndarray, np.ndarray]:
        """In float64: the tables, and a weight for each class or, without classes, room for one for each cell."""
        assert queries.tables is not None
        tables = _finite(queries.tables)
        if queries.class_words is None:
            return tables, np.empty((len(queries), 256))
        weights = np.zeros((len(queries), len(self._columns.cell_stops)))
        if queries.class_weights is not None:
            given = _finite(queries.class_weights)
            if queries.wanted_classes is None:
                weights[:, : given.shape[1]] = given[:, : weights.shape[1]]
            else:
                rows, places = np.nonzero(queries.wanted_classes < weights.shape[1])
                np.add.at(weights, (rows, queries.wanted_classes[rows, places]), given[rows, places])
        return tables, weights


def _finite(halves: np.ndarray) -> np.ndarray:
    numbers = halves.astype(np.float64, order="C")
    if not np.isfinite(numbers).all():
        raise LookalikeError(
            "Some queries hold NaN or numbers too large to compare, so the model has probably diverged. "
            "Train it again, with a lower learning rate."
        )
    return numbers
