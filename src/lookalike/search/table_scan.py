"""The k best quantised signatures for each query, from one pass over the columns.

Look-ups in tables of bytes (André, Kermarrec and Le Scouarnec, 2015) rule out nearly every image.
The few that remain get their exact score.
"""

from typing import NamedTuple

import numpy as np

from lookalike.search.bounds import Bounds, empty_bounds, fill_bounds
from lookalike.search.columns import Columns, exact_score, greatest_cell_term
from lookalike.search.heap import offer, sort_heap
from lookalike.search.intrinsics import kernel, lowest_set_bit, subroutine
from lookalike.search.lanes import LANES, MAX_TOTAL, at_most
from lookalike.search.results import Hits
from lookalike.search.sifting import TILE, Tile, sift
from lookalike.search.signatures import NUM_CENTRES


class Pass(NamedTuple):
    """A search for the best `k` images in the blocks from `start` to `stop`."""

    columns: Columns
    start: int
    stop: int
    k: int


def scan(trial: Pass, main: Pass, tables: np.ndarray, weights: np.ndarray) -> Hits:
    """The `main` pass's hits, of the images that score as much as the `trial`'s last. Other places hold -1.

    Args:
        trial: with k = 0, it is left out, and every image counts.
        tables: float64 (Q, parts, 16).
        weights: float64 (Q, cells). Without classes it is filled here, from the first two tables.
    """
    # One kernel does it all, as a scan drives NumPy out of the cache, and every call to it is then slow.
    shape = len(tables), max(trial.k, main.k)
    hits = Hits(np.empty(shape, np.int64), np.empty(shape))
    _scan((trial, main), tables, weights, empty_bounds(len(tables), len(main.columns.codes)), hits)
    return Hits(hits.positions[:, : main.k], hits.scores[:, : main.k])


@kernel
def _scan(passes: tuple[Pass, Pass], tables: np.ndarray, weights: np.ndarray, bounds: Bounds, hits: Hits) -> None:
    totals, scratch = np.empty((TILE + 1) * LANES, np.uint16), np.empty(2 * tables.shape[1])
    aligned = totals[-np.int64(totals.ctypes.data) % 64 // 2 :]
    tile = Tile(np.empty(TILE, np.int64), np.empty(TILE), np.empty(TILE, np.uint16), aligned)
    cell_parts = tables.shape[1] - 2 * len(passes[0].columns.codes)
    for row in range(len(tables)):
        fill_bounds(bounds, row, tables[row, cell_parts:], scratch)
        for cell in range(NUM_CENTRES**2 if cell_parts else 0):
            weights[row, cell] = tables[row, 0, cell & 15] + tables[row, 1, cell >> 4]
    found = 0
    for each in passes:
        if each.k:
            for row in range(len(tables)):
                floor = np.nextafter(hits.scores[row, found - 1], -np.inf) if found else -np.inf
                for place in range(each.k):
                    hits.positions[row, place], hits.scores[row, place] = -1, floor
            _fill_heaps(each, tables, weights, bounds, hits, tile)
            found = each.k


@subroutine
def _fill_heaps(job: Pass, tables: np.ndarray, weights: np.ndarray, bounds: Bounds, hits: Hits, tile: Tile) -> None:
    """The queries take turns on each tile, so that only the first must fetch its codes from memory."""
    columns = job.columns
    for first in range(job.start, job.stop, TILE):
        for row in range(len(tables)):
            positions, scores = hits.positions[row, : job.k], hits.scores[row, : job.k]
            count, per_unit = 0, 1 / bounds.units[row]
            for block in range(min(TILE, job.stop - first)):
                tile.ceilings[block] = bounds.best_sums[row] + greatest_cell_term(columns, first + block, weights[row])
                limit = _limit(tile.ceilings[block], scores[0], per_unit)
                tile.limits[block], tile.live[count] = limit, block
                count += limit >= 0
            count = sift(columns.codes, first, bounds.order[row], bounds.shortfalls[row], tile, count, row == 0)
            for block in tile.live[:count]:
                for odd in range(2):
                    limit = max(_limit(tile.ceilings[block], scores[0], per_unit), 0)
                    left = at_most(tile.totals, block * LANES + odd * LANES // 2, limit)
                    while left:
                        slot, left = (first + block) * LANES + 2 * lowest_set_bit(left) + odd, left & (left - 1)
                        if slot >= len(columns.positions):
                            break
                        score = exact_score(columns, slot, tables[row], weights[row])
                        if score >= scores[0]:
                            offer(positions, scores, np.int64(columns.positions[slot]), score)
    for row in range(len(tables)):
        sort_heap(hits.positions[row, : job.k], hits.scores[row, : job.k])


@subroutine
def _limit(ceiling: float, worst: float, per_unit: float) -> int:
    """Negative if nothing can reach the `worst` score of a heap. One unit more allows for rounding."""
    return int(max(min((ceiling - worst) * per_unit + 1, MAX_TOTAL), -1))
