"""A query's tables as bytes (André, Kermarrec and Le Scouarnec, 2015), whose sums bound a score from above.

A centre's *shortfall* is how far its entry lies below the best of its table. Shortfalls are counted in whole
units, rounded down, so no image's sum exceeds the best possible sum less the image's units.
"""

from typing import NamedTuple

import numpy as np

from lookalike.search.engines.simd import GROUP_COLUMNS, MAX_BYTE, subroutine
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
    """

    order: np.ndarray
    shortfalls: np.ndarray
    worths: np.ndarray
    units: np.ndarray
    best_sums: np.ndarray
    slacks: np.ndarray


@subroutine
def fill_bounds(bounds: Bounds, row: int, tables: np.ndarray, scratch: np.ndarray) -> None:
    """From one query's float64 `tables` (parts, 16). `scratch` has room for two floats a part."""
    order, num_columns, best, means = bounds.order[row], len(tables) // 2, scratch, scratch[len(tables) :]
    bounds.best_sums[row], bounds.slacks[row] = 0, 0
    for column in range(num_columns):
        means[column] = 0
        for part in range(2 * column, 2 * column + 2):
            greatest, total = -np.inf, 0.0
            for centre in range(NUM_CENTRES):
                greatest, total = max(greatest, tables[part, centre]), total + tables[part, centre]
            best[part] = greatest
            bounds.best_sums[row] += greatest
            means[column] += greatest - total / NUM_CENTRES
        step = column  # an insertion sort compiles much sooner than numba's own
        while step and means[order[step - 1]] < means[column]:
            order[step], step = order[step - 1], step - 1
        order[step] = column

    most_worth = max(min(_MOST_WORTH_OF_ALL * GROUP_COLUMNS // len(order), _MOST_WORTH), 1)
    for group in range(len(order) // GROUP_COLUMNS):
        mean = 0.0
        for step in range(GROUP_COLUMNS * group, min(GROUP_COLUMNS * (group + 1), num_columns)):
            mean += means[order[step]]
        if not group:
            bounds.units[row] = max(mean / _AVERAGE_SUM / most_worth, _LEAST_UNIT)
        bounds.worths[row, group] = min(mean / _AVERAGE_SUM / bounds.units[row] + 1, most_worth)
        bounds.slacks[row] += bounds.units[row] * bounds.worths[row, group] * GROUP_COLUMNS  # a half for each part
    for step in range(len(order)):
        order[step] = order[min(step, num_columns - 1)]
        per_unit = 1 / (bounds.units[row] * bounds.worths[row, step // GROUP_COLUMNS]) if step < num_columns else 0.0
        for half in range(2):
            part = 2 * order[step] + half
            for centre in range(NUM_CENTRES):
                units = (best[part] - tables[part, centre]) * per_unit
                bounds.shortfalls[row, step, half * NUM_CENTRES + centre] = min(units, MAX_BYTE)
