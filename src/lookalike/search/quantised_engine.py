"""Ranks quantised signatures."""

from collections.abc import Iterator

import numpy as np

from lookalike.errors import LookalikeError
from lookalike.search import reference
from lookalike.search.counting import Ladder, place
from lookalike.search.intrinsics import kernel
from lookalike.search.results import Hits, Placement
from lookalike.search.signatures import Quantised


class QuantisedEngine:
    queries_at_once = 32

    def __init__(self, signatures: Quantised) -> None:
        self._signatures = signatures

    def search(self, queries: Quantised, k: int, threads: int) -> Hits:
        hits = Hits(np.empty((len(queries), k), np.int64), np.empty((len(queries), k)))
        for row, scores in enumerate(self._scores(queries)):
            shortlist = np.flatnonzero(scores >= np.partition(scores, -k)[-k])
            best = shortlist[np.argsort(-scores[shortlist], kind="stable")[:k]]
            hits.positions[row], hits.scores[row] = best, scores[best]
        return hits

    def locate(self, queries: Quantised, targets: list[np.ndarray]) -> Iterator[Placement]:
        for scores, wanted in zip(self._scores(queries), targets, strict=True):
            ladder = Ladder(scores[wanted])
            yield place(ladder.levels(scores), ladder.num_levels, wanted)

    def count_candidates(self, queries: Quantised) -> list[int]:
        if queries.wanted_classes is None:
            return [len(self._signatures)] * len(queries)
        return [int((reference.class_term(queries[[row]], self._signatures) > 0).sum()) for row in range(len(queries))]

    def _scores(self, queries: Quantised) -> Iterator[np.ndarray]:
        assert queries.tables is not None
        if not np.isfinite(queries.tables).all():
            raise LookalikeError("Some queries hold NaN or numbers too large to compare.")
        for row, tables in enumerate(queries.tables.astype(np.float64)):
            scores = reference.class_term(queries[[row]], self._signatures)
            by_byte = (tables[1::2, :, None] + tables[::2, None, :]).reshape(-1, 256)
            _add_look_ups(self._signatures.codes, by_byte, scores)
            yield scores


@kernel
def _add_look_ups(codes: np.ndarray, by_byte: np.ndarray, scores: np.ndarray) -> None:
    for position in range(len(codes)):
        total = 0.0
        for column in range(codes.shape[1]):
            total += by_byte[column, codes[position, column]]
        scores[position] += total
