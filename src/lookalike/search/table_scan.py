"""The k best quantised signatures for each query, from one pass over the columns.

Look-ups in tables of bytes (André, Kermarrec and Le Scouarnec, 2015) rule out nearly every block, most
before their last columns are read. The few images that remain get their exact score.
"""

from typing import NamedTuple

import numpy as np

from lookalike.search.bounds import Bounds
from lookalike.search.columns import Columns, exact_score, greatest_cell_term
from lookalike.search.heap import offer, sort_heap
from lookalike.search.intrinsics import broadcast, kernel, lowest_set_bit, prefetch, store, subroutine
from lookalike.search.lanes import GROUP_COLUMNS, LANES, MAX_TOTAL, add_to_totals, at_most, load_bytes, sum_look_ups
from lookalike.search.results import Hits

# A *tile* is this many blocks. Their totals fit in L1, beside two groups of columns: one in use, one on its way.
TILE = 24


class Queries(NamedTuple):
    """float64 `tables` (Q, parts, 16) for the columns, their `bounds`, and float64 `weights` (Q, cells)."""

    tables: np.ndarray
    bounds: Bounds
    weights: np.ndarray


class _Tile(NamedTuple):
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


@kernel
def scan(columns: Columns, start: int, stop: int, queries: Queries, hits: Hits) -> None:
    """Offer the images of the blocks from `start` to `stop` to the heaps in `hits`, and then sort those."""
    totals = np.empty((TILE + 1) * LANES, np.uint16)
    aligned = totals[-np.int64(totals.ctypes.data) % 64 // 2 :]
    tile = _Tile(np.empty(TILE, np.int64), np.empty(TILE), np.empty(TILE, np.uint16), aligned)
    _scan_tiles(columns, start, stop, queries, hits, tile)


@subroutine
def _scan_tiles(columns: Columns, start: int, stop: int, queries: Queries, hits: Hits, tile: _Tile) -> None:
    bounds, size = queries.bounds, len(columns.positions)
    for first in range(start, stop, TILE):
        for row in range(len(hits.scores)):
            positions, scores, weights = hits.positions[row], hits.scores[row], queries.weights[row]
            count, per_unit = 0, 1 / bounds.units[row]
            for block in range(min(TILE, stop - first)):
                tile.ceilings[block] = bounds.best_sums[row] + greatest_cell_term(columns, first + block, weights)
                limit = _limit(tile.ceilings[block], scores[0], per_unit)
                tile.limits[block], tile.live[count] = limit, block
                count += limit >= 0
            # The first query fetches the codes from memory, and the others find most of them in the cache.
            count = _sift(columns.codes, first, bounds.order[row], bounds.shortfalls[row], tile, count, row == 0)
            for block in tile.live[:count]:
                for odd in range(2):
                    limit = max(_limit(tile.ceilings[block], scores[0], per_unit), 0)
                    left = at_most(tile.totals, block * LANES + odd * LANES // 2, limit)
                    while left:
                        slot, left = (first + block) * LANES + 2 * lowest_set_bit(left) + odd, left & (left - 1)
                        if slot >= size:
                            break
                        score = exact_score(columns, slot, queries.tables[row], weights)
                        if score >= scores[0]:
                            offer(positions, scores, np.int64(columns.positions[slot]), score)
    for row in range(len(hits.scores)):
        sort_heap(hits.positions[row], hits.scores[row])


@subroutine
def _limit(ceiling: float, worst: float, per_unit: float) -> int:
    """Negative if nothing can reach the `worst` score of a heap. One unit more allows for rounding."""
    return int(max(min((ceiling - worst) * per_unit + 1, MAX_TOTAL), -1))


@subroutine
def _sift(
    codes: np.ndarray, first: int, order: np.ndarray, shortfalls: np.ndarray, tile: _Tile, count: int, fetch: bool
) -> int:
    """Add a group of columns at a time to the totals of the `count` live blocks, and say how many stay live.

    No branch depends on a total. A block that stays asks for its next group of columns, and one that
    drops out asks for the first group of its like in the next tile.
    """
    for place in range(count):
        for lane in range(0, LANES, 32):
            store(tile.totals, tile.live[place] * LANES + lane, broadcast(0))
    in_next_tile = _offsets(codes, order, 0, first + TILE)
    for step in range(0, len(order), GROUP_COLUMNS):
        offsets, tables, kept = _offsets(codes, order, step, first), load_bytes(shortfalls, 32 * step), 0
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
