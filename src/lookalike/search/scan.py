"""The k codes nearest to each query, from one pass over the planes."""

import numpy as np

from lookalike.search.counters import GROUP_SIZE, add_group, below, copy_plane, read_counter
from lookalike.search.heap import empty_heaps, offer
from lookalike.search.intrinsics import VECTOR_WORDS, any_set, kernel, popcount, store, subroutine
from lookalike.search.layout import aligned_zeros
from lookalike.search.plan import Plan, make_plan
from lookalike.search.results import Hits

# 16,384 codes. Their planes stay in the cache for a whole batch of queries, and their counters in L1.
BLOCK_WORDS = 256


def nearest(
    planes: np.ndarray, num_bits: int, span: range, queries: np.ndarray, weighted: bool, k: int
) -> Hits:
    """Each query's heap of the k best H among the positions in `span`, which starts on a vector."""
    plan = make_plan(planes, queries, num_bits, weighted, BLOCK_WORDS)
    counters = aligned_zeros(int(plan.num_digits.max()), BLOCK_WORDS)
    survivors = np.empty(VECTOR_WORDS, np.int64)
    # Counters start from the planes that follow the bits', or from the zeros that come last.
    first_digit = len(planes) - 1 if weighted else num_bits
    positions, minus_distances = empty_heaps(len(queries), k)
    _scan(planes, first_digit, span.start, span.stop, plan, counters, survivors, positions, minus_distances)
    return Hits(positions, 1 + minus_distances / plan.totals[:, None])


@kernel
def _scan(
    planes: np.ndarray,
    first_digit: int,
    start: int,
    stop: int,
    plan: Plan,
    all_counters: np.ndarray,
    survivors: np.ndarray,
    positions: np.ndarray,
    scores: np.ndarray,
) -> None:
    num_planes, plane_words = planes.shape
    for first in range(start, stop, 64 * BLOCK_WORDS):
        block = planes.ravel()[first // 64 :]
        size = min(stop - first, 64 * BLOCK_WORDS)
        width = (size + 63) // 64
        for row in range(len(positions)):
            counters = all_counters[: plan.num_digits[row]]
            for digit in range(len(counters)):
                copy_plane(
                    counters, digit, block, width, min(first_digit + digit, num_planes - 1) * plane_words
                )
            for group in range(plan.num_groups[row]):
                kind, starts = plan.kinds[row, group], plan.starts[row, group * GROUP_SIZE :]
                add_group(counters[kind >> 1 :], block, width, starts, kind & 1)
            _sift(counters, plan.offsets[row], first, size, survivors, positions[row], scores[row])


@subroutine
def _sift(
    counters: np.ndarray,
    offset: int,
    first: int,
    size: int,
    survivors: np.ndarray,
    positions: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Offer the heap those codes of a block that are nearer than its worst. Few are, so few counts are read."""
    for start in range(0, (size + 63) // 64, VECTOR_WORDS):
        is_full = positions[0] >= 0
        nearer = below(counters, start, offset - int(scores[0]) if is_full else (1 << len(counters)) - 1)
        if not any_set(nearer):
            continue
        store(survivors, 0, nearer)
        for word in range(start, start + VECTOR_WORDS):
            left = survivors[word - start]
            while left:
                bit = popcount(~left & (left - 1))  # the lowest that is set
                left &= left - 1
                if 64 * word + bit < size:
                    minus_distance = float(offset - read_counter(counters, word, bit))
                    offer(positions, scores, first + 64 * word + bit, minus_distance)
