"""Ranking without a sort: a heap of the best k, and a few images' ranks by counting those ahead of them.

A *bucket* is a small integer that stands in for a score: lower is better, and equal scores share one.
"""

import numpy as np

from lookalike.search.engines.simd import kernel, subroutine
from lookalike.search.results import Placement


@subroutine
def is_worse(score: float, position: int, other_score: float, other_position: int) -> bool:
    return (score < other_score) | ((score == other_score) & (position > other_position))


@subroutine
def offer(positions: np.ndarray, scores: np.ndarray, position: int, score: float) -> None:
    """Put an image in place of the heap's worst, if it is better."""
    if not is_worse(scores[0], positions[0], score, position):
        return
    node, last = 0, len(scores) - 1
    while 2 * node < last:
        left = 2 * node + 1
        right = left + (left < last)
        child = left + is_worse(scores[right], positions[right], scores[left], positions[left])
        if not is_worse(scores[child], positions[child], score, position):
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


def place(buckets: np.ndarray, num_buckets: int, targets: np.ndarray) -> Placement:
    """Where the `targets` stand when the gallery is ordered by its `buckets` (N,), then by position."""
    order = targets.argsort()
    if len(targets) and not 0 <= targets[order[0]] <= targets[order[-1]] < len(buckets):
        raise IndexError(f"targets must be positions in a gallery of {len(buckets)}")
    counts, ahead_in_tie = np.zeros(num_buckets, np.int64), np.empty(len(targets), np.int64)
    _count(buckets, targets, order, counts, ahead_in_tie)
    own = buckets[targets]
    tie_sizes = counts[own]
    tie_starts = counts.cumsum()[own] - tie_sizes
    return Placement(tie_starts + ahead_in_tie, tie_starts, tie_sizes)


class Ladder:
    """Buckets for real scores, just fine enough to rank the targets.

    Each distinct score of a target is a bucket, and so is each gap above, between and below them.
    """

    def __init__(self, target_scores: np.ndarray) -> None:
        costs = np.unique(-target_scores)
        self.num_buckets = 2 * len(costs) + 1
        # A power of two in length and ending in padding, for a binary search without branches.
        self._rungs = np.full(1 << len(costs).bit_length(), np.inf)
        self._rungs[: len(costs)] = costs

    def buckets(self, scores: np.ndarray) -> np.ndarray:
        buckets = np.empty(len(scores), np.uint32)
        _climb(self._rungs, scores.astype(np.float64, copy=False), buckets)
        return buckets


@kernel
def _count(
    buckets: np.ndarray, targets: np.ndarray, order: np.ndarray, counts: np.ndarray, ahead_in_tie: np.ndarray
) -> None:
    """Count the images in each bucket, noting on the way how many in a target's bucket came before it."""
    done = 0
    for target in order:
        for bucket in buckets[done : targets[target]]:
            counts[bucket] += 1
        done = targets[target]
        ahead_in_tie[target] = counts[buckets[done]]
    for bucket in buckets[done:]:
        counts[bucket] += 1


_SEARCHES_AT_ONCE = 64


@kernel
def _climb(rungs: np.ndarray, scores: np.ndarray, buckets: np.ndarray) -> None:
    # Many searches advance together, as each step of one must wait for the step before.
    for start in range(0, len(scores), _SEARCHES_AT_ONCE):
        some, better = scores[start : start + _SEARCHES_AT_ONCE], buckets[start : start + _SEARCHES_AT_ONCE]
        better[:] = 0
        step = len(rungs) >> 1
        while step:
            next_rungs = rungs[step - 1 :]
            for index in range(len(some)):
                better[index] += step * (next_rungs[better[index]] < -some[index])
            step >>= 1
        for index in range(len(some)):
            better[index] = 2 * better[index] + (rungs[better[index]] == -some[index])
