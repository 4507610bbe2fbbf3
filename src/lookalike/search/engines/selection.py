"""The best of a few hundred numbers, with few branches. A heap mispredicts one at each of its levels."""

from typing import NamedTuple

import numpy as np

from lookalike.search.engines.ranks import offer, sort_heap
from lookalike.search.engines.simd import subroutine

_SIGN, _GREATEST_KEY = 2**31, 2**32 - 1


class Selection(NamedTuple):
    """Room to work in. `stops` is more than twice as long as the others."""

    positions: np.ndarray
    scores: np.ndarray
    stops: np.ndarray


@subroutine
def keep_best(positions: np.ndarray, scores: np.ndarray, count: int, k: int, room: Selection) -> int:
    """Put the best `k` of the first `count` images first, in order. Returns how many that is."""
    best, worst = -np.inf, np.inf
    for place in range(count):
        best, worst = max(best, scores[place]), min(worst, scores[place])
    per_score, stops = (2 * count - 1) / (best - worst) if best > worst else 0.0, room.stops
    for bucket in range(2 * count + 1):
        stops[bucket] = 0
    for place in range(count):
        stops[np.uint64((best - scores[place]) * per_score) + np.uint64(1)] += 1
    total = 0
    for bucket in range(2 * count + 1):
        total += stops[bucket]
        stops[bucket] = total
    for place in range(count):
        own = np.uint64((best - scores[place]) * per_score)
        target = np.uint64(stops[own])
        room.positions[target], room.scores[target], stops[own] = positions[place], scores[place], stops[own] + 1

    start, kept = 0, min(count, k)
    while start < kept:
        stop = stops[np.uint64((best - room.scores[start]) * per_score)]
        if stop == start + 1:
            positions[start], scores[start] = room.positions[start], room.scores[start]
        else:  # by a heap, as equal scores can fill one bucket
            own_positions, own_scores = positions[start : min(stop, kept)], scores[start : min(stop, kept)]
            for place in range(len(own_scores)):
                own_positions[place], own_scores[place] = -1, -np.inf
            for place in range(start, stop):
                offer(own_positions, own_scores, room.positions[place], room.scores[place])
            sort_heap(own_positions, own_scores)
        start = stop
    return kept


@subroutine
def fill_keys(values: np.ndarray, sign: float, keys: np.ndarray) -> int:
    """uint32 keys that sort as `sign` times the values do, but for their last bits. Those hold their places.

    Returns the mask of those bits.
    """
    mask = 1
    while mask < len(values) - 1:
        mask = 2 * mask + 1
    for place in range(len(values)):
        bits = np.float32(np.float32(sign) * values[place]).view(np.int32)
        keys[place] = (bits ^ (bits >> 31 | _SIGN)) & ~mask | place
    return mask


@subroutine
def next_key(keys: np.ndarray, last: int) -> int:
    """The least key above `last`, which is -1 at first. The keys up to it wrap round, so no branch depends on one."""
    start, least = np.uint32(last + 1), np.uint32(_GREATEST_KEY)
    for place in range(len(keys)):
        least = min(least, np.uint32(keys[place] - start))
    return last + 1 + int(least)
