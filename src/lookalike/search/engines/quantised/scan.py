"""The k best quantised signatures for each query, from one pass over the columns.

Look-ups in tables of bytes (André, Kermarrec and Le Scouarnec, 2015) rule out nearly every image.
The few that remain get their exact score.

A centre's *shortfall* is how far its entry lies below the best of its table. Shortfalls are counted in whole
units, rounded down, so no image's sum exceeds the best possible sum less the image's units.
"""

from typing import NamedTuple

import numpy as np

from lookalike.search.engines.quantised.columns import Columns, exact_score, greatest_cell_term
from lookalike.search.engines.ranks import offer, sort_heap
from lookalike.search.engines.simd import (
    GROUP_COLUMNS,
    LANES,
    MAX_BYTE,
    MAX_TOTAL,
    VECTOR_WORDS,
    add_to_totals,
    at_most,
    broadcast,
    kernel,
    load_bytes,
    lowest_set_bit,
    prefetch,
    store,
    subroutine,
    sum_look_ups,
)
from lookalike.search.results import TopK
from lookalike.search.signatures import NUM_CENTRES

# What the first group adds up to for an average image. A sum that stops at 255 only loosens the bound,
# and the images that matter fall short by less than the average.
_AVERAGE_UNITS = 260
_LEAST_UNIT = float(np.finfo(np.float16).smallest_subnormal)

# A *tile* is this many blocks. Their totals fit in L1, beside two groups of columns: one in use, one on its way.
TILE = 24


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


class Tile(NamedTuple):
    """One query's work on a tile. Blocks are numbered from the tile's first.

    Attributes:
        live: int64 (TILE,), starts with the blocks that are not ruled out.
        ceilings: float64 (TILE,), what an image of each block can score if it falls short by nothing.
        limits: uint16 (TILE,), the units by which it may fall short.
        totals: uint16 (TILE * LANES,), each image's units so far.
    """

    live: np.ndarray
    ceilings: np.ndarray
    limits: np.ndarray
    totals: np.ndarray


@subroutine
def sift(
    codes: np.ndarray, first: int, order: np.ndarray, shortfalls: np.ndarray, tile: Tile, count: int, fetch: bool
) -> int:
    """Add a group of columns at a time to the totals of the `count` live blocks, and say how many stay live.

    No branch depends on a total. A block that stays asks for its next group of columns, and one that
    drops out asks for the first group of its like in the next tile.
    """
    for place in range(count):
        for lane in range(0, LANES, 4 * VECTOR_WORDS):
            store(tile.totals, tile.live[place] * LANES + lane, broadcast(0))
    in_next_tile = _offsets(codes, order, 0, first + TILE)
    for step in range(0, len(order), GROUP_COLUMNS):
        offsets, tables, kept = (
            _offsets(codes, order, step, first),
            load_bytes(shortfalls, shortfalls.shape[1] * step),
            0,
        )
        following = step + GROUP_COLUMNS
        in_next_group = _offsets(codes, order, following, first) if following < len(order) else in_next_tile
        for place in range(count):
            block = tile.live[place]
            sums = sum_look_ups(codes, block * LANES, offsets, tables)
            stays = add_to_totals(tile.totals, block * LANES, sums, tile.limits[np.uint64(block)])
            tile.live[np.uint64(kept)] = block
            kept += stays
            if fetch:
                for column in range(GROUP_COLUMNS):
                    index = (in_next_group[column] if stays else in_next_tile[column]) + block * LANES
                    prefetch(codes, index)
                    prefetch(codes, index + LANES // 2)
        count = kept
        if not count:
            break
    return count


@subroutine
def _offsets(codes: np.ndarray, order: np.ndarray, step: int, block: int) -> tuple[int, int, int, int]:
    """Where a block starts in each column of a group."""
    width, slot, group = codes.shape[1], block * LANES, order[step:]
    return group[0] * width + slot, group[1] * width + slot, group[2] * width + slot, group[3] * width + slot


class Pass(NamedTuple):
    """A search for the best `k` images in the blocks from `start` to `stop`."""

    columns: Columns
    start: int
    stop: int
    k: int


def scan(trial: Pass, main: Pass, tables: np.ndarray, weights: np.ndarray) -> TopK:
    """The `main` pass's hits, of the images that score as much as the `trial`'s last. Other places hold -1.

    Args:
        trial: with k = 0, it is left out, and every image counts.
        tables: float64 (Q, parts, 16).
        weights: float64 (Q, cells). Without classes it is filled here, from the first two tables.
    """
    # One kernel does it all, as a scan drives NumPy out of the cache, and every call to it is then slow.
    shape = len(tables), max(trial.k, main.k)
    hits = TopK(np.empty(shape, np.int64), np.empty(shape))
    _scan((trial, main), tables, weights, empty_bounds(len(tables), len(main.columns.codes)), hits)
    return TopK(hits.positions[:, : main.k], hits.scores[:, : main.k])


@kernel
def _scan(passes: tuple[Pass, Pass], tables: np.ndarray, weights: np.ndarray, bounds: Bounds, hits: TopK) -> None:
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
def _fill_heaps(job: Pass, tables: np.ndarray, weights: np.ndarray, bounds: Bounds, hits: TopK, tile: Tile) -> None:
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
