"""Weighted Hamming distances to codes in rows (N, words). A `query` is one of `query_words`: (3, words)."""

import numpy as np

from lookalike.search.intrinsics import kernel, popcount, subroutine
from lookalike.search.queries import BITS, HIGH_WEIGHT, LOW_WEIGHT

_ROWS_AT_ONCE = 512


@subroutine
def total_weight(query: np.ndarray) -> int:
    """The greatest possible distance, and at least 1: H is 1 - distance / this."""
    total = 0
    for word in range(query.shape[1]):
        total += popcount(query[LOW_WEIGHT, word]) + 2 * popcount(query[HIGH_WEIGHT, word])
    return total + (total == 0)


@subroutine
def distance(rows: np.ndarray, position: int, query: np.ndarray) -> int:
    total = 0
    for word in range(query.shape[1]):
        differing = rows[position, word] ^ query[BITS, word]
        low, high = differing & query[LOW_WEIGHT, word], differing & query[HIGH_WEIGHT, word]
        total += popcount(low) + 2 * popcount(high)
    return total


@kernel
def all_distances(rows: np.ndarray, query: np.ndarray, distances: np.ndarray) -> int:
    """Fill `distances` (N,), and return the query's total weight."""
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        block, sums = rows[start : start + _ROWS_AT_ONCE], distances[start : start + _ROWS_AT_ONCE]
        sums[:] = 0
        # The long loop goes innermost, so that no code length needs a kernel of its own.
        for word in range(query.shape[1]):
            bits, low, high = query[BITS, word], query[LOW_WEIGHT, word], query[HIGH_WEIGHT, word]
            for row in range(len(block)):
                sums[row] += popcount((block[row, word] ^ bits) & low)
            if high:
                for row in range(len(block)):
                    sums[row] += 2 * popcount((block[row, word] ^ bits) & high)
    return total_weight(query)
