"""The k codes nearest to each query, from one pass over the planes.

A code's distance is the weighted number of bits in which it differs from the query: the sum of the planes
where the query has a 0, and of the complements of those where it has a 1. Bits of weight 0 are never read.

Plain Hamming distance needs at most half of the planes. Write |x| for the number of bits set in x. If m of
the query's 1s differ, the distance is 2 m + |code| - |query|; if m of its 0s do, 2 m - |code| + |query|.

Distances are small integers, so a histogram tells the k-th smallest, and nothing is sorted until the end.
Codes must come in the order of their positions: then one that only ties with the k-th is never needed.
"""

from typing import NamedTuple

import numpy as np

from lookalike.search.engines.hamming.words import (
    BITS,
    GROUP_DIGITS,
    GROUP_SIZE,
    LOW_WEIGHT,
    add_group,
    below,
    copy_plane,
    read_counter,
    total_weight,
)
from lookalike.search.engines.simd import (
    VECTOR_WORDS,
    any_set,
    filled,
    kernel,
    lowest_set_bit,
    popcount,
    store,
    subroutine,
)
from lookalike.search.results import TopK
from lookalike.search.signatures import MAX_BIT_WEIGHT
from lookalike.threads import map_at_once

_POSITION_BITS = 32
_UNUSED = np.iinfo(np.int64).max

# 8,192 codes. Their planes stay in the cache for a whole batch of queries, and their counters in L1.
BLOCK_WORDS = 128
# A thread's share of a scan is at least this many bits: less is done before the thread has woken.
MIN_BITS_PER_THREAD = 2**26
_MOST_DIGITS = 32


class Plan(NamedTuple):
    """Groups of 16 planes that have one weight and one sign. Arrays are int64, with a row for each query.

    Attributes:
        starts: (Q, 16 G), where each plane starts in the flat array of planes.
        kinds: (Q, G), for each group 2 * (the counters' digit that it adds to) + (1 for complements).
        num_groups: (Q,), the groups in use.
        num_digits: (Q,), enough for a number above any count.
        inverted: (Q,), a mask of the digits that start inverted, which turns |code| into a constant less it.
        offsets: (Q,), by how much a count exceeds the distance.
        totals: (Q,), the query's total weight.
        first_digit: the plane from which counters start: that of the lowest digit of |code|, or the zeros.
    """

    starts: np.ndarray
    kinds: np.ndarray
    num_groups: np.ndarray
    num_digits: np.ndarray
    inverted: np.ndarray
    offsets: np.ndarray
    totals: np.ndarray
    first_digit: int


@kernel
def make_plan(planes: np.ndarray, queries: np.ndarray, num_bits: int, weighted: bool, step: int) -> Plan:
    """The plan for `queries` (Q, 3, words), in a scan that moves on by `step` words from block to block."""
    size, zeros, plane_words = len(queries), len(planes) - 1, planes.shape[1]
    all_digits = (1 << (zeros - num_bits)) - 1
    # A bit of weight 3 is in two groups, each of 4 kinds may end in a part-filled one, and 1 is prefetched.
    most_groups = 2 * num_bits // GROUP_SIZE + 5
    numbers = filled(5, size, 0)
    plan = Plan(
        starts=filled(size, most_groups * GROUP_SIZE, zeros * plane_words),
        kinds=filled(size, most_groups, 0),
        num_groups=numbers[0],
        num_digits=numbers[1],
        inverted=numbers[2],
        offsets=numbers[3],
        totals=numbers[4],
        first_digit=zeros if weighted else num_bits,
    )
    for row in range(len(queries)):
        query, ones = queries[row], 0
        for word in query[BITS]:
            ones += popcount(word)
        if weighted:
            kinds = range(4)
        elif 2 * ones < num_bits:
            kinds, plan.offsets[row] = range(3, 4), ones
        else:
            kinds, plan.offsets[row], plan.inverted[row] = range(2, 3), all_digits - ones, all_digits
        for kind in kinds:
            _add_groups(plan, row, kind, query[BITS], query[LOW_WEIGHT + weighted * (kind >> 1)], plane_words)
        for plane in range(GROUP_SIZE):  # what the last group prefetches: the next block's first
            plan.starts[row, plan.num_groups[row] * GROUP_SIZE + plane] = plan.starts[row, plane] + step
        plan.totals[row], plan.num_digits[row] = total_weight(query), 1 + GROUP_DIGITS
        while (plan.totals[row] + plan.offsets[row] + 1) >> plan.num_digits[row]:
            plan.num_digits[row] += 1
    return plan


@subroutine
def _add_groups(plan: Plan, row: int, kind: int, bits: np.ndarray, wanted: np.ndarray, plane_words: int) -> None:
    """Groups for the `wanted` planes at the query's 1s, if the kind adds complements, or else at its 0s."""
    digit, complement = kind >> 1, kind & 1
    used = plan.num_groups[row] * GROUP_SIZE
    for word in range(len(bits)):
        left = wanted[word] & (bits[word] if complement else ~bits[word])
        while left:
            plan.starts[row, used] = (64 * word + lowest_set_bit(left)) * plane_words
            plan.kinds[row, used // GROUP_SIZE] = kind
            used += 1
            left &= left - 1
    padding = -used % GROUP_SIZE
    plan.offsets[row] += complement * padding << digit  # the complement of the plane of zeros counts
    plan.num_groups[row] = (used + padding) // GROUP_SIZE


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
def empty_shortlists(totals: np.ndarray, floors: np.ndarray, num_distances: int, k: int, size: int) -> Shortlists:
    """For a scan of `size` codes. Those whose H is below a query's floor are not admitted."""
    num_queries = len(totals)
    # Fewer than k codes are nearer than the limit and at most k are at it, so a clear-out frees half.
    keys = filled(num_queries, min(4 * k, size), _UNUSED)
    numbers = filled(3, num_queries, 0)
    for row in range(num_queries):
        numbers[0, row] = np.floor(min((1 - floors[row]) * totals[row] + 1e-6, totals[row])) + 1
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
            if keys[row, rank] == _UNUSED:
                scores[row, rank] = -np.inf


def nearest(
    planes: np.ndarray,
    size: int,
    num_bits: int,
    queries: np.ndarray,
    weighted: bool,
    floors: np.ndarray,
    k: int,
    threads: int,
) -> TopK:
    """For `queries` (Q, 3, words), the k of the `size` codes in `planes` that have the highest H.

    Where fewer reach a query's floor, the other places score -inf.
    """
    shares = min(threads, len(queries) * size * num_bits // MIN_BITS_PER_THREAD)
    if shares > 1:
        vector = 64 * VECTOR_WORDS
        step = -(-size // (shares * vector)) * vector
        parts = map_at_once(
            lambda start: _scan(planes, start, min(start + step, size), num_bits, queries, weighted, floors, k),
            list(range(0, size, step)),
            threads,
        )
        keys, totals = np.hstack([keys for keys, _ in parts]), parts[0][1]
    else:
        keys, totals = _scan(planes, 0, size, num_bits, queries, weighted, floors, k)
    keys.sort()
    hits = TopK(np.empty((len(queries), k), np.int64), np.empty((len(queries), k)))
    unpack(keys, totals, *hits)
    return hits


@kernel
def _scan(
    planes: np.ndarray,
    start: int,
    stop: int,
    num_bits: int,
    queries: np.ndarray,
    weighted: bool,
    floors: np.ndarray,
    k: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The shortlists' keys for the codes from `start` to `stop`, and the queries' total weights."""
    plan = make_plan(planes, queries, num_bits, weighted, BLOCK_WORDS)
    lists = empty_shortlists(plan.totals, floors, MAX_BIT_WEIGHT * num_bits + 1, k, stop - start)
    num_planes, plane_words = planes.shape
    # The spare vector keeps the rows from sharing sets of the cache.
    all_counters = np.empty((_MOST_DIGITS, BLOCK_WORDS + VECTOR_WORDS), np.int64)
    survivors = np.empty((1, VECTOR_WORDS), np.int64)
    for first in range(start, stop, 64 * BLOCK_WORDS):
        block = planes.ravel()[first // 64 :]
        size = min(stop - first, 64 * BLOCK_WORDS)
        width = (size + 63) // 64
        for row in range(len(plan.starts)):
            if lists.limits[row] <= 0:  # no code can be nearer
                continue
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
