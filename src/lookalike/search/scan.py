"""The k codes nearest to each query, from one pass over the planes."""

import numpy as np

from lookalike.search.counters import GROUP_SIZE, add_group, below, copy_plane, read_counter
from lookalike.search.intrinsics import VECTOR_WORDS, any_set, kernel, lowest_set_bit, store, subroutine
from lookalike.search.plan import make_plan
from lookalike.search.results import Hits
from lookalike.search.shortlist import Shortlists, admit, empty_shortlists, unpack
from lookalike.search.signatures import MAX_BIT_WEIGHT
from lookalike.search.threads import map_at_once

# 8,192 codes. Their planes stay in the cache for a whole batch of queries, and their counters in L1.
BLOCK_WORDS = 128
# A thread's share of a scan is at least this many bits: less is done before the thread has woken.
MIN_BITS_PER_THREAD = 2**26
_MOST_DIGITS = 32


def nearest(
    planes: np.ndarray, size: int, num_bits: int, queries: np.ndarray, weighted: bool, k: int, threads: int
) -> Hits:
    """For `queries` (Q, 3, words), the k of the `size` codes in `planes` that have the highest H."""
    shares = min(threads, len(queries) * size * num_bits // MIN_BITS_PER_THREAD)
    if shares > 1:
        vector = 64 * VECTOR_WORDS
        step = -(-size // (shares * vector)) * vector
        parts = map_at_once(
            lambda start: _scan(planes, start, min(start + step, size), num_bits, queries, weighted, k),
            list(range(0, size, step)),
            threads,
        )
        keys, totals = np.hstack([keys for keys, _ in parts]), parts[0][1]
    else:
        keys, totals = _scan(planes, 0, size, num_bits, queries, weighted, k)
    keys.sort()
    hits = Hits(np.empty((len(queries), k), np.int64), np.empty((len(queries), k)))
    unpack(keys, totals, *hits)
    return hits


@kernel
def _scan(
    planes: np.ndarray, start: int, stop: int, num_bits: int, queries: np.ndarray, weighted: bool, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """The shortlists' keys for the codes from `start` to `stop`, and the queries' total weights."""
    plan = make_plan(planes, queries, num_bits, weighted, BLOCK_WORDS)
    lists = empty_shortlists(plan.totals, MAX_BIT_WEIGHT * num_bits + 1, k, stop - start)
    num_planes, plane_words = planes.shape
    # The spare vector keeps the rows from sharing sets of the cache.
    all_counters = np.empty((_MOST_DIGITS, BLOCK_WORDS + VECTOR_WORDS), np.int64)
    survivors = np.empty((1, VECTOR_WORDS), np.int64)
    for first in range(start, stop, 64 * BLOCK_WORDS):
        block = planes.ravel()[first // 64 :]
        size = min(stop - first, 64 * BLOCK_WORDS)
        width = (size + 63) // 64
        for row in range(len(plan.starts)):
            counters = all_counters[: plan.num_digits[row]]
            for digit in range(len(counters)):
                plane = min(plan.first_digit + digit, num_planes - 1)
                copy_plane(counters, digit, block, width, plane * plane_words, plan.inverted[row] >> digit & 1)
            for group in range(plan.num_groups[row]):
                kind, starts = plan.kinds[row, group], plan.starts[row, group * GROUP_SIZE :]
                if kind & 1:  # as a constant, so that plain planes are added without any flipping
                    add_group(counters[kind >> 1 :], block, width, starts, True)
                else:
                    add_group(counters[kind >> 1 :], block, width, starts, False)
            _sift(counters, plan.offsets[row], first, size, survivors[0], lists, row)
    return lists.keys, plan.totals


@subroutine
def _sift(
    counters: np.ndarray, offset: int, first: int, size: int, survivors: np.ndarray, lists: Shortlists, row: int
) -> None:
    """Admit the block's codes that are nearer than the limit. Few are, so few counters are read."""
    for start in range(0, (size + 63) // 64, VECTOR_WORDS):
        nearer = below(counters, start, offset + lists.limits[row])
        if not any_set(nearer):
            continue
        store(survivors, 0, nearer)
        for word in range(start, start + VECTOR_WORDS):
            left = survivors[word - start]
            while left:
                bit = lowest_set_bit(left)
                if 64 * word + bit < size:
                    admit(lists, row, read_counter(counters, word, bit) - offset, first + 64 * word + bit)
                left &= left - 1
