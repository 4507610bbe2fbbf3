"""A query's tables as bytes (André, Kermarrec and Le Scouarnec, 2015), whose sums bound a score from above.

A centre's *shortfall* is how far its entry lies below the best of its table. Shortfalls are counted in whole
units, rounded down, so no image's sum exceeds the best possible sum less the image's units.
"""

import math
from typing import NamedTuple

import numpy as np

from lookalike.search.engines.selection import fill_keys, next_key
from lookalike.search.engines.simd import GROUP_COLUMNS, MAX_BYTE, in_any_order, subroutine
from lookalike.search.signatures import NUM_CENTRES

# What a group's bytes add up to for an average image. A sum that stops at 255 only loosens the bound.
_AVERAGE_SUM = 180
_LEAST_UNIT = 1e-12
_MOST_WORTH = 12
_MOST_WORTH_OF_ALL = 1000  # so that the totals of a long code seldom stop at their greatest value


class Bounds(NamedTuple):
    """A scan reads the columns in *steps*: first those in which an average image falls short most.

    Attributes:
        order: int64 (Q, steps), each step's column. Steps that only fill the last group repeat a column.
        shortfalls: uint8 (Q, steps, 32), for the column's two parts. 0 in a step that only fills.
        worths: int64 (Q, groups), how many units a group's shortfalls count in. Later groups are counted more finely.
        units: float64 (Q,).
        best_sums: float64 (Q,).
        slacks: float64 (Q,), by how much rounding usually leaves a bound above its sum.
        shares: float64 (Q, groups), how much of its limit an image may have used up after each group.
    """

    order: np.ndarray
    shortfalls: np.ndarray
    worths: np.ndarray
    units: np.ndarray
    best_sums: np.ndarray
    slacks: np.ndarray
    shares: np.ndarray


@subroutine
def fill_bounds(
    bounds: Bounds, row: int, tables: np.ndarray, leeway: float, scratch: np.ndarray, keys: np.ndarray
) -> None:
    """From one query's float64 `tables` (parts, 16).

    Args:
        leeway: a hit's shortfall is spread over the columns much as an average image's is. One that is so many
            deviations ahead of that is ruled out early. With infinity, no hit is lost.
        scratch: room for two floats a part. `keys` has room for one a column.
    """
    order, num_columns = bounds.order[row], len(tables) // 2
    best, means, mean_sum = scratch, scratch[len(tables) : len(tables) + num_columns], 0.0
    bounds.best_sums[row], bounds.slacks[row] = 0, 0
    for column in range(num_columns):
        means[column] = 0
        for part in range(2 * column, 2 * column + 2):
            best[part], total = _greatest_and_sum(tables, part)
            bounds.best_sums[row] += best[part]
            means[column] += best[part] - total / NUM_CENTRES
        mean_sum += means[column]
    mask, key = fill_keys(means, -1.0, keys), -1
    for step in range(num_columns):
        key = next_key(keys[:num_columns], key)
        order[step] = key & mask

    so_far = 0.0
    most_worth = max(min(_MOST_WORTH_OF_ALL * GROUP_COLUMNS // len(order), _MOST_WORTH), 1)
    for group in range(len(order) // GROUP_COLUMNS):
        mean = 0.0
        for step in range(GROUP_COLUMNS * group, min(GROUP_COLUMNS * (group + 1), num_columns)):
            mean += means[order[step]]
        if not group:
            bounds.units[row] = max(mean / _AVERAGE_SUM / most_worth, _LEAST_UNIT)
        bounds.worths[row, group] = min(mean / _AVERAGE_SUM / bounds.units[row] + 1, most_worth)
        bounds.slacks[row] += bounds.units[row] * bounds.worths[row, group] * GROUP_COLUMNS  # a half for each part
        so_far += mean / mean_sum
        share = so_far + leeway * math.sqrt(abs(so_far * (1 - so_far)) / num_columns)  # as in a beta distribution
        bounds.shares[row, group] = share if share < 1 else 1.0
    for step in range(len(order)):
        order[step] = order[min(step, num_columns - 1)]
        per_unit = 1 / (bounds.units[row] * bounds.worths[row, step // GROUP_COLUMNS]) if step < num_columns else 0.0
        for half in range(2):
            part = 2 * order[step] + half
            for centre in range(NUM_CENTRES):
                units = (best[part] - tables[part, centre]) * per_unit
                bounds.shortfalls[row, step, half * NUM_CENTRES + centre] = min(units, MAX_BYTE)


@in_any_order
def _greatest_and_sum(tables: np.ndarray, part: int) -> tuple[float, float]:
    greatest, total = tables[part, 0], 0.0
    for centre in range(NUM_CENTRES):
        greatest, total = max(greatest, tables[part, centre]), total + tables[part, centre]
    return greatest, total
