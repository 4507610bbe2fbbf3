"""Ranks quantised signatures: the best k by a scan that rules most images out, and whole rankings by every score."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from lookalike.search.engines.quantised.columns import all_scores, to_columns
from lookalike.search.engines.quantised.queries import unpack
from lookalike.search.engines.quantised.scan import scan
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
        self._num_cells = 256 if signatures.class_words is None else len(self._columns.cell_stops)
        self._whole, self._sample = tuple(self._columns), tuple(to_columns(signatures[::SAMPLE_STEP]))

    def search(self, queries: Quantised, k: int, threads: int) -> TopK:
        tables, weights = unpack(queries, self._num_cells)
        # A sample gives a score that k images reach 99 times in 100, so the scan is strict from its start.
        expected = k / SAMPLE_STEP
        rank = int(expected + 2.5 * expected**0.5 + 2) if self._size >= MIN_IMAGES_PER_HIT * k else 0
        hits = self._best(tables, weights, k, rank, threads)
        for row in range(len(tables)):
            if hits.positions[row, -1] < 0:  # fewer reached it
                hits.positions[row], hits.scores[row] = self._best(tables[[row]], weights[[row]], k, 0, threads)
        return hits

    def locate(self, queries: Quantised, targets: list[np.ndarray]) -> Iterator[Placement]:
        scores = np.empty(self._size)
        for tables, weights, wanted in zip(*unpack(queries, self._num_cells), targets, strict=True):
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
        return (
            (unpack(queries, self._num_cells)[1] > 0) @ np.diff(counted[self._columns.cell_stops], prepend=0)
        ).tolist()

    def _best(self, tables: np.ndarray, weights: np.ndarray, k: int, rank: int, threads: int) -> TopK:
        """Of the images that score as much as the sample's at this `rank`, or of all if that is 0."""
        num_blocks = len(self._columns.blocks)
        num_shares = min(threads, len(tables) * self._columns.codes.size // MIN_BYTES_PER_THREAD)
        if num_shares <= 1:
            return TopK(*scan(self._sample, rank, self._whole, 0, num_blocks, k, tables, weights))
        shares = list(pairwise(num_blocks * share // num_shares for share in range(num_shares + 1)))
        found = map_at_once(
            lambda share: scan(self._sample, rank, self._whole, *share, k, tables, weights), shares, threads
        )
        positions, scores = map(np.hstack, zip(*found, strict=True))
        best = np.lexsort((positions, -scores))[:, :k]
        return TopK(np.take_along_axis(positions, best, axis=1), np.take_along_axis(scores, best, axis=1))
