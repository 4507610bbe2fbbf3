"""Ruling out the blocks in which every image falls short by too much."""

from typing import NamedTuple

import numpy as np

from lookalike.search.engines.quantised.bounds import Bounds
from lookalike.search.engines.quantised.columns import Columns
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
    """One query's work on some blocks, which are known by their places among these.

    Attributes:
        blocks: int64 (TILE,), their numbers in the columns.
        live: int64 (TILE,), starts with the blocks that are not ruled out.
        survivors: int64 (TILE * LANES,), starts with the images that are not, by their places in `totals`.
        ceilings: float64 (TILE,), what an image of each block can score if it falls short by nothing.
        limits: uint16 (TILE,), the units by which it may fall short.
        totals: uint16 (TILE * LANES,), each image's units so far.
    """

    blocks: np.ndarray
    live: np.ndarray
    survivors: np.ndarray
    ceilings: np.ndarray
    limits: np.ndarray
    totals: np.ndarray


@subroutine
def sift(columns: Columns, bounds: Bounds, row: int, tile: Tile, count: int, to_next_tile: int) -> int:
    """Add a group of columns at a time to the totals of the `count` live blocks, and say how many stay live.

    No branch depends on a total. A block that stays asks for its next group of columns, and one that
    drops out asks for the first group of its like in the next tile, which is `to_next_tile` blocks on.
    """
    codes, column_step, block_step = columns.codes, columns.shape[1], columns.shape[2]
    order, shortfalls, fetch = bounds.order[row], bounds.shortfalls[row], row == 0 and codes.size > _BYTES_IN_CACHE
    in_this_tile, in_next_tile = (
        _offsets(order, 0, column_step, 0),
        _offsets(order, 0, column_step, to_next_tile * block_step),
    )
    for place in tile.live[:count]:
        if fetch:
            _ask_for(codes, in_this_tile, tile.blocks[np.uint64(place)] * block_step)
        for lane in range(0, LANES, 4 * VECTOR_WORDS):
            store(tile.totals, place * LANES + lane, broadcast(0))
    for step in range(0, len(order), GROUP_COLUMNS):
        offsets, tables = _offsets(order, step, column_step, 0), load_bytes(shortfalls, shortfalls.shape[1] * step)
        following, worth, kept = step + GROUP_COLUMNS, np.uint16(bounds.worths[row, step // GROUP_COLUMNS]), 0
        share = bounds.shares[row, step // GROUP_COLUMNS]
        in_next_group = _offsets(order, following, column_step, 0) if following < len(order) else in_next_tile
        for at in range(count):
            place = tile.live[at]
            start = tile.blocks[np.uint64(place)] * block_step
            sums = sum_look_ups(codes, start, offsets, tables)
            limit = np.uint16(share * tile.limits[np.uint64(place)])
            stays = add_to_totals(tile.totals, place * LANES, sums, worth, limit)
            tile.live[np.uint64(kept)] = place
            kept += stays
            if fetch:
                _ask_for(codes, in_next_group if stays else in_next_tile, start)
        count = kept
        if not count:
            break
    return count


@subroutine
def _ask_for(codes: np.ndarray, offsets: tuple[int, int, int, int], start: int) -> None:
    for column in range(GROUP_COLUMNS):
        prefetch(codes, offsets[column] + start)
        prefetch(codes, offsets[column] + start + LANES // 2)


@subroutine
def _offsets(order: np.ndarray, step: int, width: int, start: int) -> tuple[int, int, int, int]:
    """Where the block at `start` begins in each column of a group."""
    group = order[step:]
    return group[0] * width + start, group[1] * width + start, group[2] * width + start, group[3] * width + start
