"""Which planes a scan adds up for each query.

A code's distance is the weighted number of bits in which it differs from the query: the sum of the planes
where the query has a 0, and of the complements of those where it has a 1. Bits of weight 0 are never read.

Plain Hamming distance needs at most half of the planes. Write |x| for the number of bits set in x. If m of
the query's 1s differ, the distance is 2 m + |code| - |query|; if m of its 0s do, 2 m - |code| + |query|.
"""

from typing import NamedTuple

import numpy as np

from lookalike.search.counters import GROUP_DIGITS, GROUP_SIZE
from lookalike.search.distances import total_weight
from lookalike.search.intrinsics import filled, kernel, lowest_set_bit, popcount, subroutine
from lookalike.search.queries import BITS, LOW_WEIGHT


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
