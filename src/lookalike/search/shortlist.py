"""The nearest codes that a scan has met so far.

Distances are small integers, so a histogram tells the k-th smallest, and nothing is sorted until the end.
Codes must come in the order of their positions: then one that only ties with the k-th is never needed.
"""

from typing import NamedTuple

import numpy as np

from lookalike.search.intrinsics import filled, kernel, subroutine

_POSITION_BITS = 32
_UNUSED = np.iinfo(np.int64).max


class Shortlists(NamedTuple):
    """One for each query. All arrays are int64.

    Attributes:
        keys: (Q, capacity), a distance and a position in one number, which sorts as the ranking does.
        histograms: (Q, distances), how many codes were admitted at each distance.
        limits: (Q,), the k-th smallest distance so far. Only a nearer code is admitted.
        num_nearer: (Q,), how many codes are nearer than that: fewer than k.
        num_keys: (Q,), the keys in use.
    """

    keys: np.ndarray
    histograms: np.ndarray
    limits: np.ndarray
    num_nearer: np.ndarray
    num_keys: np.ndarray
    k: int


@kernel
def empty_shortlists(greatest_distances: np.ndarray, num_distances: int, k: int, size: int) -> Shortlists:
    """For a scan of `size` codes."""
    num_queries = len(greatest_distances)
    # Fewer than k codes are nearer than the limit and at most k are at it, so a clear-out frees half.
    keys = filled(num_queries, min(4 * k, size), _UNUSED)
    numbers = filled(3, num_queries, 0)
    for row in range(num_queries):
        numbers[0, row] = greatest_distances[row] + 1
    return Shortlists(keys, filled(num_queries, num_distances, 0), numbers[0], numbers[1], numbers[2], k)


@subroutine
def admit(lists: Shortlists, row: int, distance: int, position: int) -> None:
    if distance >= lists.limits[row]:
        return
    if lists.num_keys[row] == lists.keys.shape[1]:
        lists.num_keys[row] = 0
        for index in range(lists.keys.shape[1]):
            key = lists.keys[row, index]
            lists.keys[row, index] = _UNUSED
            if key >> _POSITION_BITS <= lists.limits[row]:
                lists.keys[row, lists.num_keys[row]] = key
                lists.num_keys[row] += 1
    lists.keys[row, lists.num_keys[row]] = distance << _POSITION_BITS | position
    lists.num_keys[row] += 1
    lists.histograms[row, distance] += 1
    lists.num_nearer[row] += 1
    while lists.num_nearer[row] >= lists.k:
        lists.limits[row] -= 1
        lists.num_nearer[row] -= lists.histograms[row, lists.limits[row]]


@kernel
def unpack(keys: np.ndarray, totals: np.ndarray, positions: np.ndarray, scores: np.ndarray) -> None:
    """Fill `positions` and their H, both (Q, k), from each query's first keys and its total weight."""
    for row in range(len(positions)):
        for rank in range(positions.shape[1]):
            positions[row, rank] = keys[row, rank] & ((1 << _POSITION_BITS) - 1)
            scores[row, rank] = 1 - (keys[row, rank] >> _POSITION_BITS) / totals[row]
