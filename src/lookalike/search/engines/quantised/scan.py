"""The k best quantised signatures for each query, from one pass over the columns.

Bounds rule out nearly every image. The few that remain get their exact score.
"""

from typing import NamedTuple

import numpy as np

from lookalike.search.engines.quantised.bounds import Bounds, fill_bounds
from lookalike.search.engines.quantised.columns import LEAST_HALF, Columns, cell_term, exact_sum, greatest_cell_term
from lookalike.search.engines.quantised.selection import Selection, keep_best
from lookalike.search.engines.quantised.sifting import TILE, Tile, sift
from lookalike.search.engines.simd import (
    GROUP_COLUMNS,
    LANES,
    MAX_TOTAL,
    at_most,
    filled,
    kernel,
    lowest_set_bit,
    prefetch,
    subroutine,
)
from lookalike.search.signatures import NUM_CENTRES


class Pass(NamedTuple):
    """A search for the best `k` images in the blocks from `start` to `stop`. A trial only estimates scores."""

    columns: Columns
    start: int
    stop: int
    k: int
    is_trial: np.bool_  # numba would take True and False for two types


class Found(NamedTuple):
    """For each query, `counts` images that reach its floor, in no order."""

    positions: np.ndarray
    scores: np.ndarray
    counts: np.ndarray
    floors: np.ndarray


@kernel
def scan(
    sample: tuple, rank: int, columns: tuple, start: int, stop: int, k: int, tables: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The positions and scores of the best `k`, of those that reach the `sample`'s at `rank`. Other places hold -1.

    One kernel does it all, as a scan drives NumPy out of the cache, and every call to it is then slow.

    Args:
        sample: `Columns` as a plain tuple, which numba takes in much faster.
        rank: at 0, every image counts.
        tables: float64 (Q, parts, 16).
        weights: float64 (Q, cells). Without classes it is filled here, from the first two tables.
    """
    trial = Pass(Columns(*sample), 0, len(sample[-1]), rank, np.bool_(True))
    main = Pass(Columns(*columns), start, stop, k, np.bool_(False))
    count, width, room = len(tables), len(main.columns.codes), 2 * max(rank, k)
    steps = width + -width % GROUP_COLUMNS
    shortfalls = np.empty((count, steps, 2 * NUM_CENTRES), np.uint8)
    bounds = Bounds(
        filled(count, steps, 0),
        shortfalls,
        filled(count, steps // GROUP_COLUMNS, 0),
        np.empty(count),
        np.empty(count),
        np.empty(count),
    )
    found = Found(filled(count, room, -1), np.empty((count, room)), np.empty(count, np.int64), np.empty(count))
    selection = Selection(np.empty(room, np.int64), np.empty(room), np.empty(2 * room + 1, np.int64))
    totals, scratch = np.empty((TILE + 1) * LANES, np.uint16), np.empty(2 * tables.shape[1])
    aligned = totals[-np.int64(totals.ctypes.data) % 64 // 2 :]
    tile = Tile(np.empty(TILE, np.int64), np.empty(TILE), np.empty(TILE, np.uint16), aligned)
    cell_parts, entries = tables.shape[1] - 2 * width, filled(count, 2 * NUM_CENTRES * width, 0)
    for row in range(count):
        found.floors[row] = -np.inf
        fill_bounds(bounds, row, tables[row, cell_parts:], scratch)
        for part in range(2 * width):
            for centre in range(NUM_CENTRES):
                entries[row, NUM_CENTRES * part + centre] = (
                    tables[row, np.uint64(cell_parts + part), centre] / LEAST_HALF
                )
        for cell in range(NUM_CENTRES**2 if cell_parts else 0):
            weights[row, cell] = tables[row, 0, cell & 15] + tables[row, 1, cell >> 4]
    for each in (trial, main):
        if each.k:
            _search(each, entries, weights, bounds, tile, found, selection)
    positions, scores = filled(count, k, -1), np.empty((count, k))
    for row in range(count):
        for place in range(k):
            scores[row, place] = -np.inf
        for place in range(found.counts[row]):
            positions[row, place], scores[row, place] = found.positions[row, place], found.scores[row, place]
    return positions, scores


@subroutine
def _search(
    job: Pass, entries: np.ndarray, weights: np.ndarray, bounds: Bounds, tile: Tile, found: Found, selection: Selection
) -> None:
    """The queries take turns on each tile, so that only the first must fetch its codes from memory."""
    columns = job.columns
    for row in range(len(entries)):
        found.counts[row] = 0
    for first in range(job.start, job.stop, TILE):
        for row in range(len(entries)):
            count, per_unit = 0, 1 / bounds.units[row]
            for block in range(min(TILE, job.stop - first)):
                tile.ceilings[block] = bounds.best_sums[row] + greatest_cell_term(columns, first + block, weights[row])
                limit = _limit(tile.ceilings[block], found.floors[row], per_unit)
                tile.limits[block], tile.live[count] = limit, block
                count += limit >= 0
            live = tile.live[: sift(columns.codes, first, bounds, row, tile, count)]
            for block in live:
                prefetch(columns.strengths, (first + block) * LANES)
                prefetch(columns.strengths, (first + block + 1) * LANES - 1)
            _collect(job, first, live, row, entries[row], weights[row], bounds, tile, found, selection)
    for row in range(len(entries)):
        found.counts[row] = keep_best(found.positions[row], found.scores[row], found.counts[row], job.k, selection)
        if found.counts[row] == job.k:
            found.floors[row] = found.scores[row, job.k - 1]


@subroutine
def _collect(
    job: Pass,
    first: int,
    live: np.ndarray,
    row: int,
    entries: np.ndarray,
    weights: np.ndarray,
    bounds: Bounds,
    tile: Tile,
    found: Found,
    selection: Selection,
) -> None:
    """Score the images that have lasted in a tile's `live` blocks. At twice `k`, the worse half goes."""
    columns, positions, scores = job.columns, found.positions[row], found.scores[row]
    count, floor, unit = found.counts[row], found.floors[row], bounds.units[row]
    for block in live:
        for odd in range(2):
            start, cell = block * LANES + odd * LANES // 2, np.int64(columns.blocks[first + block, 0])
            left = at_most(tile.totals, start, max(_limit(tile.ceilings[block], floor, 1 / unit), 0))
            while left:
                lane, left = lowest_set_bit(left), left & (left - 1)
                slot = (first + block) * LANES + 2 * lane + odd
                if slot >= len(columns.positions):
                    break
                prefetch(columns.positions, slot)
                cell, score = cell_term(columns, slot, cell, weights)
                if job.is_trial:
                    score += bounds.best_sums[row] - unit * tile.totals[np.uint64(start + lane)] - bounds.slacks[row]
                else:
                    score += exact_sum(columns, slot, entries)
                positions[np.uint64(count)], scores[np.uint64(count)] = columns.positions[np.uint64(slot)], score
                count += score >= floor
                if count == 2 * job.k:
                    count = keep_best(positions, scores, count, job.k, selection)
                    floor = scores[count - 1]
    found.counts[row], found.floors[row] = count, floor


@subroutine
def _limit(ceiling: float, worst: float, per_unit: float) -> int:
    """Negative if nothing can reach the `worst` score. One unit more allows for rounding."""
    return int(max(min((ceiling - worst) * per_unit + 1, MAX_TOTAL), -1))
