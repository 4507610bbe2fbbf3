"""What a scan needs where its codes only stand in for floats.

A query's tables then sum to minus half its squared distance to a code's vector. An image lies within its *error* of
that vector, so a code that is far enough rules its image out. The others get their score from their floats.
"""

import math
from typing import NamedTuple

import numpy as np

from lookalike.search.engines.simd import in_any_order, prefetch, subroutine

DAMAGED, UNSURE = 1, 2  # as a query's status
SPAN, SLACK, ROUNDING, ERROR_UNIT, LEEWAY = range(5)


class Floats(NamedTuple):
    """Without floats, `vectors` has no rows.

    Attributes:
        vectors: float32 (rows, at least dim). A descriptor may be the start of a longer record.
        rows: uint32 (slots, 2), each slot's row of `vectors`, and that row's `checksum`.
        queries: float64 (Q, dim).
        numbers: float64 (Q, 5). `SPAN` is at least the sum of the squared lengths of the query and any image. `SLACK`
            is a distance that allows for rounding in the codes. Two sums of a dot product differ by at most `ROUNDING`.
            An image's error is at most its strength times `ERROR_UNIT`. `fill_bounds` explains `LEEWAY`.
        statuses: int64 (Q,), 0 where the scan's answer holds.
    """

    vectors: np.ndarray
    rows: np.ndarray
    queries: np.ndarray
    numbers: np.ndarray
    statuses: np.ndarray


@subroutine
def least_sum(floats: Floats, row: int, floor: float, strength: int) -> float:
    """The least sum of look-ups with which an image of this error can still score `floor`."""
    numbers = floats.numbers[row]
    reach = math.sqrt(max(numbers[SPAN] - 2 * floor, 0.0)) + numbers[SLACK] + strength * numbers[ERROR_UNIT]
    return -reach * reach / 2


@subroutine
def ask_for(floats: Floats, slot: int) -> None:
    """Starts to fetch a slot's floats."""
    start = floats.rows[np.uint64(slot), 0] * floats.vectors.shape[1]
    for place in range(0, floats.queries.shape[1], 16):
        prefetch(floats.vectors, start + place)


@subroutine
def exact_score(floats: Floats, row: int, slot: int, floor: float) -> float:
    """The score as `reference` defines it. Where that cannot be told, or the floats are damaged, see the status."""
    vector = floats.vectors[floats.rows[np.uint64(slot), 0]]
    product, checksum = _product_and_checksum(floats.queries[row], vector)
    score, rounding = np.float32(product), floats.numbers[row, ROUNDING]
    if checksum != floats.rows[np.uint64(slot), 1]:
        floats.statuses[row] |= DAMAGED
        return -np.inf
    if np.float32(product + rounding) >= floor and np.float32(product - rounding) != np.float32(product + rounding):
        floats.statuses[row] |= UNSURE
    return np.float64(score)


@in_any_order
def _product_and_checksum(query: np.ndarray, vector: np.ndarray) -> tuple[float, int]:
    product, checksum = 0.0, np.uint32(0)
    for place in range(len(query)):
        product += query[place] * vector[place]
        checksum = np.uint32(checksum + np.float32(vector[place]).view(np.uint32) * np.uint32(2 * place + 1))
    return product, checksum  # type: ignore[return-value]
