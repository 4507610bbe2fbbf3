"""Tables of bytes that bound a query's sums of look-ups from above.

A centre's *shortfall* is how far its entry lies below the best of its table. Shortfalls are counted in whole
units, rounded down, so no image's sum exceeds the best possible sum less the image's units.
"""

from typing import NamedTuple

import numpy as np

from lookalike.search.intrinsics import subroutine
from lookalike.search.lanes import GROUP_COLUMNS, MAX_BYTE
from lookalike.search.signatures import NUM_CENTRES

# What the first group adds up to for an average image. A sum that stops at 255 only loosens the bound,
# and the images that matter fall short by less than the average.
_AVERAGE_UNITS = 260
_LEAST_UNIT = float(np.finfo(np.float16).smallest_subnormal)


class Bounds(NamedTuple):
    """A scan reads the columns in *steps*: first those in which an average image falls short most.

    Attributes:
        order: int64 (Q, steps), each step's column. Steps that only fill the last group repeat a column.
        shortfalls: uint8 (Q, steps, 32), in units, for the column's two parts. 0 in a step that only fills.
        units: float64 (Q,).
        best_sums: float64 (Q,).
    """

    order: np.ndarray
    shortfalls: np.ndarray
    units: np.ndarray
    best_sums: np.ndarray


def empty_bounds(num_queries: int, num_columns: int) -> Bounds:
    steps = num_queries, num_columns + -num_columns % GROUP_COLUMNS
    shortfalls = np.empty((*steps, 2 * NUM_CENTRES), np.uint8)
    return Bounds(np.empty(steps, np.int64), shortfalls, np.empty(num_queries), np.empty(num_queries))


@subroutine
def fill_bounds(bounds: Bounds, row: int, tables: np.ndarray, scratch: np.ndarray) -> None:
    """From one query's float64 `tables` (parts, 16). `scratch` has room for two floats a part."""
    order, num_columns, best, means = bounds.order[row], len(tables) // 2, scratch, scratch[len(tables) :]
    bounds.best_sums[row] = 0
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

    first_group = 0.0
    for step in range(min(GROUP_COLUMNS, num_columns)):
        first_group += means[order[step]]
    bounds.units[row] = max(first_group / _AVERAGE_UNITS, _LEAST_UNIT)
    for step in range(len(order)):
        order[step] = order[min(step, num_columns - 1)]
        per_unit = 1 / bounds.units[row] if step < num_columns else 0.0
        for half in range(2):
            part = 2 * order[step] + half
            for centre in range(NUM_CENTRES):
                units = (best[part] - tables[part, centre]) * per_unit
                bounds.shortfalls[row, step, half * NUM_CENTRES + centre] = min(units, MAX_BYTE)
