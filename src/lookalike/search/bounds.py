"""Tables of bytes that bound a query's sums of look-ups from above.

A centre's *shortfall* is how far its entry lies below the best of its table. Shortfalls are counted in whole
units, rounded down, so no image's sum exceeds the best possible sum less the image's units.
"""

from typing import NamedTuple

import numpy as np

from lookalike.search.intrinsics import kernel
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


def to_bounds(tables: np.ndarray) -> Bounds:
    """From float64 tables (Q, parts, 16)."""
    size, num_columns = len(tables), tables.shape[1] // 2
    steps = (size, num_columns + -num_columns % GROUP_COLUMNS)
    best = tables.max(axis=2)
    means = (best - tables.sum(axis=2) / NUM_CENTRES).reshape(size, num_columns, 2).sum(axis=2)
    bounds = Bounds(np.empty(steps, np.int64), np.zeros((*steps, 32), np.uint8), np.empty(size), best.sum(axis=1))
    _count_units(tables, best, means, (-means).argsort(), bounds)
    return bounds


@kernel
def _count_units(tables: np.ndarray, best: np.ndarray, means: np.ndarray, order: np.ndarray, bounds: Bounds) -> None:
    for row in range(len(tables)):
        first_group = 0.0
        for column in order[row, :GROUP_COLUMNS]:
            first_group += means[row, column]
        bounds.units[row] = unit = max(first_group / _AVERAGE_UNITS, _LEAST_UNIT)
        bounds.order[row, :] = order[row, -1]
        for step, column in enumerate(order[row]):
            bounds.order[row, step] = column
            for entry in range(2 * NUM_CENTRES):
                part = 2 * column + entry // NUM_CENTRES
                shortfall = best[row, part] - tables[row, part, entry % NUM_CENTRES]
                bounds.shortfalls[row, step, entry] = min(shortfall / unit, MAX_BYTE)
