"""Ranks quantised signatures: the best k by a scan that rules most images out, and whole rankings by every score."""

from collections.abc import Iterator

import numpy as np

from lookalike.errors import LookalikeError
from lookalike.search.bounds import Bounds, to_bounds
from lookalike.search.columns import Columns, all_scores, to_columns
from lookalike.search.counting import Ladder, place
from lookalike.search.lanes import LANES
from lookalike.search.results import Hits, Placement
from lookalike.search.signatures import Quantised
from lookalike.search.table_scan import scan
from lookalike.search.threads import map_at_once

SAMPLE_STEP = 61  # a prime, which a gallery's own order is unlikely to repeat
MIN_IMAGES_PER_HIT = 100  # in a smaller gallery, a sample saves less than it costs
MIN_BYTES_PER_THREAD = 2**22  # less is scanned before the thread has woken


class QuantisedEngine:
    queries_at_once = 64

    def __init__(self, signatures: Quantised) -> None:
        self._columns = to_columns(signatures)
        self._sample = to_columns(signatures[::SAMPLE_STEP])

    def search(self, queries: Quantised, k: int, threads: int) -> Hits:
        tables, weights = self._unpack(queries)
        bounds, floors = to_bounds(tables), np.full(len(queries), -np.inf)
        if self._columns.size >= MIN_IMAGES_PER_HIT * k:
            # A sample gives a score that k images all but surely reach, so the scan is strict from its start.
            expected = k / SAMPLE_STEP
            sampled = _best(self._sample, tables, weights, bounds, int(expected + 3 * expected**0.5 + 3), floors, 1)
            floors = np.nextafter(sampled.scores[:, -1], -np.inf)
        hits = _best(self._columns, tables, weights, bounds, k, floors, threads)
        short = hits.positions[:, -1] < 0
        if short.any():
            tables, floors = tables[short], np.full(short.sum(), -np.inf)
            again = _best(self._columns, tables, weights[short], to_bounds(tables), k, floors, threads)
            hits.positions[short], hits.scores[short] = again
        return hits

    def locate(self, queries: Quantised, targets: list[np.ndarray]) -> Iterator[Placement]:
        scores = np.empty(self._columns.size)
        for tables, weights, wanted in zip(*self._unpack(queries), targets, strict=True):
            all_scores(self._columns, (tables[1::2, :, None] + tables[::2, None, :]).reshape(-1, 256), weights, scores)
            ladder = Ladder(scores[wanted])
            yield place(ladder.levels(scores), ladder.num_levels, wanted)

    def count_candidates(self, queries: Quantised) -> list[int]:
        columns = self._columns
        if queries.class_weights is None:
            return [columns.size] * len(queries)
        sizes = np.diff(np.append(0, np.cumsum(columns.strengths > 0))[columns.class_stops], prepend=0)
        return ((self._unpack(queries)[1] > 0) @ sizes).tolist()

    def _unpack(self, queries: Quantised) -> tuple[np.ndarray, np.ndarray]:
        """In float64: the tables, and a weight for each class of the gallery, or for none if the queries give none."""
        assert queries.tables is not None
        tables, weights = queries.tables.astype(np.float64, order="C"), np.zeros((len(queries), 0))
        if queries.class_weights is not None:
            given, num_classes = queries.class_weights.astype(np.float64), len(self._columns.class_stops)
            weights = np.zeros((len(queries), num_classes))
            if queries.wanted_classes is None:
                weights[:, : given.shape[1]] = given[:, :num_classes]
            else:
                rows, places = np.nonzero(queries.wanted_classes < num_classes)
                np.add.at(weights, (rows, queries.wanted_classes[rows, places]), given[rows, places])
        if not (np.isfinite(tables).all() and np.isfinite(weights).all()):
            raise LookalikeError(
                "Some queries hold NaN or numbers too large to compare, so the model has probably diverged. "
                "Train it again, with a lower learning rate."
            )
        return tables, weights


def _best(
    columns: Columns, tables: np.ndarray, weights: np.ndarray, bounds: Bounds, k: int, floors: np.ndarray, threads: int
) -> Hits:
    """Each query's best k images of those that score above its floor. Places that are left hold position -1."""

    def scan_share(start: int) -> Hits:
        hits = Hits(np.full((len(floors), k), -1), floors.repeat(k).reshape(-1, k))
        scan(columns, start, min(start + step, num_blocks), tables, weights, bounds, hits)
        return hits

    num_blocks = -(-columns.size // LANES)
    step = -(-num_blocks // max(min(threads, len(floors) * columns.codes.size // MIN_BYTES_PER_THREAD), 1))
    shares = map_at_once(scan_share, list(range(0, num_blocks, step)), threads)
    if len(shares) == 1:
        return shares[0]
    positions, scores = map(np.hstack, zip(*shares, strict=True))
    best = np.lexsort((positions, -scores))[:, :k]
    return Hits(np.take_along_axis(positions, best, axis=1), np.take_along_axis(scores, best, axis=1))
