"""The best k images so far, as a binary heap with the worst of them first."""

import numpy as np

from lookalike.search.intrinsics import subroutine
from lookalike.search.results import Hits


def empty_heaps(num_queries: int, k: int) -> Hits:
    """One heap a query, filled with placeholders that any image beats."""
    return Hits(np.full((num_queries, k), -1), np.full((num_queries, k), -np.inf))


@subroutine
def _is_worse(score: float, position: int, other_score: float, other_position: int) -> bool:
    return (score < other_score) | ((score == other_score) & (position > other_position))


@subroutine
def offer(positions: np.ndarray, scores: np.ndarray, position: int, score: float) -> None:
    """Put an image in place of the heap's worst, if it is better."""
    if not _is_worse(scores[0], positions[0], score, position):
        return
    node, last = 0, len(scores) - 1
    while 2 * node < last:
        left = 2 * node + 1
        right = left + (left < last)
        child = left + _is_worse(scores[right], positions[right], scores[left], positions[left])
        if not _is_worse(scores[child], positions[child], score, position):
            break
        positions[node], scores[node] = positions[child], scores[child]
        node = child
    positions[node], scores[node] = position, score
