"""Ruling out the blocks in which every image falls short by too much."""

from typing import NamedTuple

import numpy as np

from lookalike.search.engines.quantised.bounds import Bounds
from lookalike.search.engines.simd import (
    GROUP_COLUMNS,
    LANES,
    VECTOR_WORDS,
    add_to_totals,
    broadcast,
    load_bytes,
    prefetch,
    store,
    subroutine,
    sum_look_ups,
)

TILE = 64  # blocks that are sifted together. Their totals stay in L1.

_BYTES_IN_CACHE = 2**22  # fewer codes are read sooner without asking for them ahead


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
def sift(codes: np.ndarray, first: int, bounds: Bounds, row: int, tile: Tile, count: int) -> int:
    """Add a group of columns at a time to the totals of the `count` live blocks, and say how many stay live.

    No branch depends on a total. A block that stays asks for its next group of columns, and one that
    drops out asks for the first group of its like in the next tile.
    """
    order, shortfalls, fetch = bounds.order[row], bounds.shortfalls[row], row == 0 and codes.size > _BYTES_IN_CACHE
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
        following, worth = step + GROUP_COLUMNS, np.uint16(bounds.worths[row, step // GROUP_COLUMNS])
        in_next_group = _offsets(codes, order, following, first) if following < len(order) else in_next_tile
        for place in range(count):
            block = tile.live[place]
            sums = sum_look_ups(codes, block * LANES, offsets, tables)
            stays = add_to_totals(tile.totals, block * LANES, sums, worth, tile.limits[np.uint64(block)])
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
