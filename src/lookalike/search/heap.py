"""The best k images so far, as a binary heap with the worst of them first."""

import numpy as np

from lookalike.search.intrinsics import subroutine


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


@subroutine
def sort_heap(positions: np.ndarray, scores: np.ndarray) -> None:
    """Order a heap best first, in place."""
    for last in range(len(scores) - 1, 0, -1):
        position, score = positions[last], scores[last]
        positions[last], scores[last] = positions[0], scores[0]
        offer(positions[:last], scores[:last], position, score)
