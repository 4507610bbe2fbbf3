"""Quantised signatures as a scan reads them: sorted into cells, with each byte of the codes in a column.

An image's *cell* is its class or, without classes, the first byte of its code, which then needs no column.
Either way a query gives each cell a weight, and the images of a block are alike, so they drop out together.
"""

from typing import NamedTuple

import numpy as np

from lookalike.search.engines.hamming.words import aligned_zeros
from lookalike.search.engines.simd import LANES, kernel, subroutine
from lookalike.search.signatures import FULL_STRENGTH, Quantised

LEAST_HALF = 2.0**-24  # every float16 is a whole number of these

_IMAGES_AT_ONCE = 8192


class Columns(NamedTuple):
    """An image's place in this order is its *slot*.

    Attributes:
        codes: uint8 (bytes, slots), padded to whole blocks.
        positions: uint32 (N,), the gallery position of the image in each slot.
        strengths: uint8 (N,), the strength of its class. Without classes it is (1,), and full.
        cell_stops: uint32 (cells,), the slot after each cell's last.
        blocks: uint32 (blocks, 4), each block's first and last cell, and its least and greatest strength.
    """

    codes: np.ndarray
    positions: np.ndarray
    strengths: np.ndarray
    cell_stops: np.ndarray
    blocks: np.ndarray


def to_columns(signatures: Quantised) -> Columns:
    if signatures.class_words is None:
        rows = signatures.codes[:, 1:]
        cells, strengths = signatures.codes[:, 0], np.full(len(rows), FULL_STRENGTH, np.uint8)
    else:
        rows = signatures.codes
        cells, strengths = signatures.classes_and_strengths()
    order = np.lexsort((rows[:, 0], ~strengths, cells))  # a class's likeliest hits come first, and raise the bar
    cells, strengths, starts = cells[order], strengths[order], np.arange(0, len(rows), LANES)
    blocks = [extreme.reduceat(each, starts) for each in (cells, strengths) for extreme in (np.minimum, np.maximum)]
    # An odd number of blocks spreads the columns over the sets of the cache.
    codes = aligned_zeros(rows.shape[1], (len(starts) | 1) * LANES // 8).view(np.uint8)
    for start in range(0, len(rows), _IMAGES_AT_ONCE):
        some = signatures.codes.take(order[start : start + _IMAGES_AT_ONCE], axis=0)
        codes[:, start : start + len(some)] = some.T[-len(codes) :]
    return Columns(
        codes=codes,
        positions=order.astype(np.uint32),
        strengths=strengths[:1].copy() if signatures.class_words is None else strengths,
        cell_stops=np.bincount(cells).cumsum().astype(np.uint32),
        blocks=np.stack(blocks, axis=1, dtype=np.uint32),
    )


@subroutine
def greatest_cell_term(columns: Columns, block: int, weights: np.ndarray) -> float:
    """At least what its cell adds to the score of any image in the block, but for rounding."""
    weight = -np.inf
    for cell in range(columns.blocks[block, 0], columns.blocks[block, 1] + 1):
        weight = max(weight, weights[np.uint64(cell)])
    return max(weight * columns.blocks[block, 2], weight * columns.blocks[block, 3]) * (1 / FULL_STRENGTH)


@subroutine
def cell_term(columns: Columns, slot: int, cell: int, weights: np.ndarray) -> tuple[int, float]:
    """The slot's cell, which is `cell` or a later one, and what that adds to the score."""
    while columns.cell_stops[np.uint64(cell)] <= slot:
        cell += 1
    strength = columns.strengths[np.uint64(min(slot, len(columns.strengths) - 1))]
    return cell, weights[np.uint64(cell)] * strength / FULL_STRENGTH


@subroutine
def exact_sum(columns: Columns, slot: int, entries: np.ndarray) -> float:
    """`entries` are the columns' tables, flat, in whole `LEAST_HALF`s."""
    total = 0
    for column in range(len(columns.codes)):
        code = columns.codes[column, np.uint64(slot)]
        total += entries[32 * column + (code & 15)] + entries[32 * column + 16 + (code >> 4)]
    return total * LEAST_HALF


@kernel
def all_scores(columns: Columns, by_byte: np.ndarray, weights: np.ndarray, scores: np.ndarray) -> None:
    """Fill `scores` (N,), by position, given a table (bytes, 256) for each column."""
    sums, cell, in_fours = np.empty(4 * LANES), 0, len(by_byte) // 4 * 4
    for start in range(0, len(scores), len(sums)):
        count = min(len(sums), len(scores) - start)
        sums[:] = 0
        for column in range(in_fours, len(by_byte)):
            for lane in range(count):
                sums[lane] += by_byte[column, columns.codes[column, np.uint64(start + lane)]]
        for first in range(0, in_fours, 4):  # which saves three in four loads and stores of a sum
            tables, codes = by_byte[first:], columns.codes[first:]
            for lane in range(count):
                total = sums[lane]
                for column in range(4):
                    total += tables[column, codes[column, np.uint64(start + lane)]]
                sums[lane] = total
        for lane in range(count):
            cell, term = cell_term(columns, start + lane, cell, weights)
            scores[columns.positions[start + lane]] = sums[lane] + term
