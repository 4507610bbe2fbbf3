"""Weighted Hamming distances to codes in rows (N, words). A `query` is one of `query_words`: (3, words)."""

import numpy as np

from lookalike.search.intrinsics import kernel, popcount, subroutine
from lookalike.search.queries import BITS, HIGH_WEIGHT, LOW_WEIGHT


@kernel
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
def look_up_distances(rows: np.ndarray, query: np.ndarray, table: np.ndarray, values: np.ndarray) -> None:
    """Set `values` (N,) to the entry of `table` at each code's distance."""
    for position in range(len(rows)):
        values[position] = table[np.uint64(distance(rows, position, query))]
