"""Which planes a scan adds up for each query.

A code's distance is the weighted number of bits in which it differs from the query: the sum of the planes
where the query has a 0, and of the complements of those where it has a 1. Bits of weight 0 are never read.

Plain Hamming distance needs only the half of the planes where the query has a 1. With m differing bits
among those, it is |code| + 2 m - |query|, where |x| is the number of bits set in x.
"""

from typing import NamedTuple

import numpy as np

from lookalike.search.counters import GROUP_DIGITS, GROUP_SIZE
from lookalike.search.distances import total_weight
from lookalike.search.intrinsics import kernel
from lookalike.search.queries import BITS, LOW_WEIGHT


class Plan(NamedTuple):
    """Groups of 16 planes that have one weight and one sign. All fields are int64, with a row for each query.

    Attributes:
        starts: (Q, 16 G), where each plane starts in the flat array of planes.
        kinds: (Q, G), for each group 2 * (the counters' digit that it adds to) + (1 for complements).
        num_groups: (Q,), the groups in use.
        num_digits: (Q,), enough for a number above any count.
        offsets: (Q,), by how much a count exceeds the distance.
        totals: (Q,), the query's total weight.
    """

    starts: np.ndarray
    kinds: np.ndarray
    num_groups: np.ndarray
    num_digits: np.ndarray
    offsets: np.ndarray
    totals: np.ndarray


def make_plan(planes: np.ndarray, queries: np.ndarray, num_bits: int, weighted: bool, step: int) -> Plan:
    """The plan for `queries` (Q, 3, words), in a scan that moves on by `step` words from block to block."""
    # A bit of weight 3 is in two groups, each of four kinds may end in a part-filled one, and one is to prefetch.
    most_groups = 2 * num_bits // GROUP_SIZE + 5
    starts = np.full((len(queries), most_groups * GROUP_SIZE), planes.size - planes.shape[1])  # the zeros
    plan = Plan(
        starts, np.empty((len(queries), most_groups), np.int64), *np.empty((4, len(queries)), np.int64)
    )
    _fill(*plan, queries, num_bits, weighted, planes.shape[1], step)
    return plan


@kernel
def _fill(
    starts: np.ndarray,
    kinds: np.ndarray,
    num_groups: np.ndarray,
    num_digits: np.ndarray,
    offsets: np.ndarray,
    totals: np.ndarray,
    queries: np.ndarray,
    num_bits: int,
    weighted: bool,
    plane_words: int,
    step: int,
) -> None:
    for row in range(len(queries)):
        query, used, offset = queries[row], 0, 0
        for kind in range(0 if weighted else 3, 4):
            digit, complement = kind >> 1, kind & 1
            wanted = query[LOW_WEIGHT + digit if weighted else BITS]
            first = used
            for bit in range(num_bits):
                if (wanted[bit >> 6] & (query[BITS, bit >> 6] ^ (complement - 1))) >> (bit & 63) & 1:
                    starts[row, used] = bit * plane_words
                    kinds[row, used // GROUP_SIZE] = kind
                    used += 1
            if not weighted:
                offset += used - first  # |query|
            padding = -used % GROUP_SIZE
            offset += complement * padding << digit  # the complement of the plane of zeros counts
            used += padding
        for plane in range(GROUP_SIZE):  # what the last group prefetches: the next block's first
            starts[row, used + plane] = starts[row, plane] + step
        num_groups[row], offsets[row], totals[row] = used // GROUP_SIZE, offset, total_weight(query)
        num_digits[row] = 1 + GROUP_DIGITS
        while (totals[row] + offset + 1) >> num_digits[row]:
            num_digits[row] += 1
