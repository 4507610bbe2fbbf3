"""Ranks quantised signatures: the best k by a scan that rules most images out, and whole rankings by every score."""

from collections.abc import Iterator

import numpy as np

from lookalike.errors import LookalikeError
from lookalike.search.bounds import to_bounds
from lookalike.search.columns import Columns, all_scores, to_columns
from lookalike.search.counting import Ladder, place
from lookalike.search.results import Hits, Placement
from lookalike.search.signatures import Quantised
from lookalike.search.table_scan import Queries, scan
from lookalike.search.threads import map_at_once

SAMPLE_STEP = 61  # a prime, which a gallery's own order is unlikely to repeat
MIN_IMAGES_PER_HIT = 100  # in a smaller gallery, a sample saves less than it costs
MIN_BYTES_PER_THREAD = 2**22  # less is scanned before the thread has woken


class QuantisedEngine:
    queries_at_once = 64

    def __init__(self, signatures: Quantised) -> None:
        self._size = len(signatures)
        self._columns = to_columns(signatures)
        self._sample = to_columns(signatures[::SAMPLE_STEP])

    def search(self, queries: Quantised, k: int, threads: int) -> Hits:
        tables, weights = self._unpack(queries)
        prepared, floors = Queries(tables, to_bounds(tables), weights), np.full(len(queries), -np.inf)
        if self._size >= MIN_IMAGES_PER_HIT * k:
            # A sample gives a score that k images all but surely reach, so the scan is strict from its start.
            expected = k / SAMPLE_STEP
            sampled = _best(self._sample, prepared, int(expected + 3 * expected**0.5 + 3), floors, 1)
            floors = np.nextafter(sampled.scores[:, -1], -np.inf)
        hits = _best(self._columns, prepared, k, floors, threads)
        for row in np.flatnonzero(hits.positions[:, -1] < 0):  # fewer reached it
            alone = Queries(tables[[row]], to_bounds(tables[[row]]), weights[[row]])
            hits.positions[row], hits.scores[row] = _best(self._columns, alone, k, np.full(1, -np.inf), threads)
        return hits

    def locate(self, queries: Quantised, targets: list[np.ndarray]) -> Iterator[Placement]:
        scores = np.empty(self._size)
        for tables, weights, wanted in zip(*self._unpack(queries), targets, strict=True):
            all_scores(self._columns, _by_byte(tables), weights, scores)
            ladder = Ladder(scores[wanted])
            yield place(ladder.buckets(scores), ladder.num_buckets, wanted)

    def count_candidates(self, queries: Quantised) -> list[int]:
        if queries.class_weights is None:
            return [self._size] * len(queries)
        counted = np.append(0, np.cumsum(self._columns.strengths > 0))
        return ((self._unpack(queries)[1] > 0) @ np.diff(counted[self._columns.cell_stops], prepend=0)).tolist()

    def _unpack(self, queries: Quantised) -> tuple[np.ndarray, np.ndarray]:
        """In float64: the tables of the columns, and a weight for each cell."""
        assert queries.tables is not None
        tables = _finite(queries.tables)
        if queries.class_words is None:
            return tables[:, 2:].copy(), _by_byte(tables[:, :2])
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


def _by_byte(tables: np.ndarray) -> np.ndarray:
    """Each two tables of 16 as one of 256: (all pairs, 256)."""
    return (tables[..., 1::2, :, None] + tables[..., ::2, None, :]).reshape(-1, 256)


def _best(columns: Columns, queries: Queries, k: int, floors: np.ndarray, threads: int) -> Hits:
    """Each query's best k images of those that score above its floor. Places that are left hold position -1."""

    def scan_share(start: int) -> Hits:
        hits = Hits(np.full((len(floors), k), -1), floors.repeat(k).reshape(-1, k))
        scan(columns, start, min(start + step, num_blocks), queries, hits)
        return hits

    num_blocks = len(columns.blocks)
    step = -(-num_blocks // max(min(threads, len(floors) * columns.codes.size // MIN_BYTES_PER_THREAD), 1))
    shares = map_at_once(scan_share, list(range(0, num_blocks, step)), threads)
    if len(shares) == 1:
        return shares[0]
    positions, scores = map(np.hstack, zip(*shares, strict=True))
    best = np.lexsort((positions, -scores))[:, :k]
    return Hits(np.take_along_axis(positions, best, axis=1), np.take_along_axis(scores, best, axis=1))
