"""Ranks float descriptors by matrix products, with scores that do not depend on how those are computed.

A score is the float64 dot product, summed in NumPy's order, rounded to float32. BLAS sums in an order
that varies with the processor and the shapes, so its results are used only within their error bounds.
"""

from collections.abc import Iterator

import numpy as np

from lookalike.errors import LookalikeError
from lookalike.search.results import Placement, TopK, Wanted
from lookalike.search.signatures import Descriptors
from lookalike.threads import map_at_once

SCORES_AT_ONCE = 2**24  # for each thread
_ELEMENTS_PER_THREAD = 2**22  # fewer are done before a thread has woken
_RESCORING_COST = 32  # of one pair on its own, in pairs of a matrix product
_BLOCK_ELEMENTS = 2**17  # of the float64 arrays that should stay in the cache


class DescriptorEngine:
    """With `rows`, the gallery's position i is the descriptor at `rows[i]`."""

    def __init__(self, descriptors: Descriptors, rows: np.ndarray | None = None) -> None:
        self._vectors = descriptors.vectors
        self._rows = rows
        self._longest = float(norms(self._vectors).max(initial=0))
        self.queries_at_once = min(max(SCORES_AT_ONCE // max(len(descriptors), 1), 1), 128)

    def search(self, queries: Descriptors, k: int, threads: int, wanted: Wanted) -> TopK:
        if len(wanted.allowed):
            allowed = np.flatnonzero(wanted.allowed)
            engine = DescriptorEngine(
                Descriptors(self._vectors), allowed if self._rows is None else self._rows[allowed]
            )
            places, scores = engine.search(queries, k, threads, Wanted())
            return TopK(allowed[places], scores)
        hits = TopK(np.empty((len(queries), k), np.int64), np.empty((len(queries), k), np.float32))
        for row, (shortlist, scores) in enumerate(self._shortlists(queries.vectors, k, threads)):
            best = np.argsort(-scores, kind="stable")[:k]
            hits.positions[row], hits.scores[row] = shortlist[best], scores[best]
        return hits

    def is_sifted(self, k: int) -> bool:
        """Whether so few hits are found sooner by ruling the other images out."""
        return k * _RESCORING_COST <= len(self._vectors)

    def locate(self, queries: Descriptors, targets: list[np.ndarray]) -> Iterator[Placement]:
        from lookalike.search.engines.ranks import (
            Ladder,
            place,  # `search` does without numba
        )

        for scores, wanted in zip(self._all_scores(queries.vectors), targets, strict=True):
            ladder = Ladder(scores[wanted])
            yield place(ladder.buckets(scores), ladder.num_buckets, wanted)

    def count_candidates(self, queries: Descriptors) -> list[int]:
        return [len(self._vectors if self._rows is None else self._rows)] * len(queries)

    def _shortlists(self, queries: np.ndarray, k: int, threads: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each query, rising positions that include its best k, and their scores."""
        if not self.is_sifted(k):
            for scores in self._all_scores(queries):
                shortlist = np.flatnonzero(scores >= _kth_largest(scores, k))
                yield shortlist, scores[shortlist]
            return
        # The k-th rough score may be too high and another too low, each by the error.
        margins = 2 * self._error_bounds(queries, np.float32)
        for row, rough in enumerate(self._by_position(self._rough_scores(queries, threads))):
            shortlist = np.flatnonzero(rough >= _kth_largest(rough, k) - margins[row])
            stored = shortlist if self._rows is None else self._rows[shortlist]
            yield shortlist, _dot_products(queries, self._vectors, np.full_like(shortlist, row), stored)

    def _rough_scores(self, queries: np.ndarray, threads: int) -> np.ndarray:
        """One query does without BLAS's threads. They spin on afterwards, and would slow the next one's encoding."""
        if len(queries) > 1:
            return queries @ self._vectors.T
        shares = np.array_split(self._vectors, min(threads, self._vectors.size // _ELEMENTS_PER_THREAD + 1))
        return np.concatenate(map_at_once(lambda share: np.vecdot(share, queries), shares, threads))[None]

    def _by_position(self, scores: np.ndarray) -> np.ndarray:
        return scores if self._rows is None else scores.take(self._rows, axis=1)

    def _all_scores(self, queries: np.ndarray) -> np.ndarray:
        """float32 (Q, N)."""
        scores = np.empty((len(queries), len(self._vectors)), np.float32)
        errors = self._error_bounds(queries, np.float64)[:, None]
        precise = queries.astype(np.float64)
        step = max(_BLOCK_ELEMENTS // max(queries.shape), 1)
        for start in range(0, len(self._vectors), step):
            block, rounded = self._vectors[start : start + step], scores[:, start : start + step]
            products = precise @ block.astype(np.float64).T
            rounded[:] = products + errors
            # A few products are so near the middle of two float32s that the order of summing matters.
            unsure = np.flatnonzero(rounded != (products - errors).astype(np.float32))
            rows, columns = np.divmod(unsure, len(block))
            rounded[rows, columns] = _dot_products(queries, block, rows, columns)
        return self._by_position(scores)

    def _error_bounds(self, queries: np.ndarray, dtype: type[np.floating]) -> np.ndarray:
        """For each query, how far two sums of a dot product in this precision can be apart."""
        precision = np.finfo(dtype)
        return (queries.shape[1] + 2) * (precision.eps * norms(queries) * self._longest + precision.tiny)


def norms(vectors: np.ndarray) -> np.ndarray:
    """The rows' lengths. It refuses rows that cannot be compared."""
    squares = np.einsum("nd,nd->n", vectors, vectors, dtype=np.float64)
    if not (squares < np.finfo(np.float32).max / 2).all():
        raise LookalikeError(
            "Some descriptors hold NaN or numbers too large to compare, so the model has probably diverged. "
            "Train it again, with a lower learning rate."
        )
    return np.sqrt(squares)


def _kth_largest(values: np.ndarray, k: int) -> np.float32:
    return np.partition(values, len(values) - k)[len(values) - k]


def _dot_products(queries: np.ndarray, vectors: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The scores of the pairs (queries[rows], vectors[columns]), by their definition."""
    scores = np.empty(len(rows), np.float32)
    step = max(_BLOCK_ELEMENTS // vectors.shape[1], 1)
    for start in range(0, len(rows), step):
        pairs = slice(start, start + step)
        terms = np.multiply(queries[rows[pairs]], vectors[columns[pairs]], dtype=np.float64, order="C")
        scores[pairs] = terms.sum(axis=1)
    return scores
