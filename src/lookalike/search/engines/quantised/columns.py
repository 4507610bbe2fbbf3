"""Codes as a scan reads them: in blocks of `LANES` images, with each byte of the codes in a column.

Images are sorted into *runs* of one class. Without classes, the first byte of a code stands for one, and then needs
no column. A query gives each class a weight, and the images of a block are alike, so they drop out together.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lookalike.search.engines.hamming.words import aligned_zeros
from lookalike.search.engines.simd import LANES, LEAST_HALF, kernel, subroutine
from lookalike.search.signatures import FULL_STRENGTH, Quantised

PADDING = np.iinfo(np.uint32).max  # as a position

_IMAGES_AT_ONCE = 64 * LANES


class Columns(NamedTuple):
    """An image's place in this order is its *slot*. Slots are padded to whole blocks, and so is each k-means cell.

    Attributes:
        codes: uint8, flat.
        shape: int64 (3,): the number of columns, and the steps in `codes` from one column and one block to the next.
        positions: uint32 (slots,), the gallery position of the image in each.
        strengths: uint8 (slots,), the strength of its class. Without classes it is (1,), and full.
        runs: uint32 (runs, 2), the slot after each run's last, and its class.
        blocks: uint32 (blocks, 4), each block's first and last run, and its least and greatest strength.
        cell_starts: int64 (cells + 1,), each k-means cell's first block. Without cells, there is one.
    """

    codes: np.ndarray
    shape: np.ndarray
    positions: np.ndarray
    strengths: np.ndarray
    runs: np.ndarray
    blocks: np.ndarray
    cell_starts: np.ndarray


class Slots(NamedTuple):
    """For each slot, its image's position. One that only pads repeats the image before it."""

    positions: np.ndarray
    is_padding: np.ndarray
    cell_starts: np.ndarray

    @classmethod
    def of(cls, order: np.ndarray, cell_sizes: np.ndarray) -> "Slots":
        """`order` has the positions cell by cell."""
        repeats, stops = np.ones(len(order), np.uint8), cell_sizes.cumsum()[cell_sizes > 0]
        repeats[stops - 1] += (-cell_sizes[cell_sizes > 0] % LANES).astype(np.uint8)
        positions = order.astype(np.uint32).repeat(repeats)
        is_padding = np.append(False, positions[1:] == positions[:-1])
        return cls(positions, is_padding, np.append(0, (-(-cell_sizes // LANES)).cumsum()))


def to_columns(signatures: Quantised, cells: np.ndarray | None = None, num_cells: int = 1) -> Columns:
    """`cells` are the images' k-means cells, if they have any."""
    has_own_column = signatures.class_words is not None or cells is not None
    if signatures.class_words is not None:
        classes, strengths = signatures.classes_and_strengths()
    else:
        classes = np.zeros(len(signatures), np.uint8) if has_own_column else signatures.codes[:, 0]
        strengths = np.full(len(signatures), FULL_STRENGTH, np.uint8)
    codes = signatures.codes if has_own_column else signatures.codes[:, 1:]
    # A class's likeliest hits come first, and raise the bar.
    order = np.lexsort((codes[:, 0], ~strengths, classes, *([] if cells is None else [cells])))
    slots = Slots.of(order, np.array([len(order)]) if cells is None else np.bincount(cells, minlength=num_cells))
    del order
    strengths = strengths[slots.positions]
    columns = arranged(slots, codes.shape[1], lambda some: codes[slots.positions[some]], classes[slots.positions])
    columns = with_strengths(columns, strengths)
    return columns._replace(strengths=strengths[:1].copy()) if signatures.class_words is None else columns


def arranged(slots: Slots, width: int, codes_of: Callable[[slice], np.ndarray], classes: np.ndarray) -> Columns:
    """Columns without strengths. `codes_of` gives the (slots, width) codes of some slots, and `classes` has each's."""
    num_blocks = len(slots.positions) // LANES
    # A whole scan reads each column as one stream. With cells, a block's bytes lie together, on a few pages.
    # An odd number of either spreads them over the sets of the cache.
    is_by_block = len(slots.cell_starts) > 2
    steps = (LANES, (width | 1) * LANES) if is_by_block else ((num_blocks | 1) * LANES, LANES)
    codes = aligned_zeros(1, max(width * steps[0], num_blocks * steps[1]) // 8).view(np.uint8)[0]
    by_block = np.lib.stride_tricks.as_strided(codes, (num_blocks, LANES, width), (steps[1], 1, steps[0]))
    for start in range(0, len(slots.positions), _IMAGES_AT_ONCE):
        some = codes_of(slice(start, start + _IMAGES_AT_ONCE)).reshape(-1, LANES, width)
        by_block[start // LANES : start // LANES + len(some)] = some
    stops = np.append(np.flatnonzero(classes[1:] != classes[:-1]) + 1, len(classes))
    blocks = np.zeros((num_blocks, 4), np.uint32)
    blocks[:, :2] = stops.searchsorted(LANES * np.arange(num_blocks)[:, None] + [0, LANES - 1], "right")
    runs = np.stack([stops, classes[stops - 1]], axis=1).astype(np.uint32)
    positions = np.where(slots.is_padding, np.uint32(PADDING), slots.positions)
    return Columns(codes, np.array([width, *steps]), positions, np.empty(0, np.uint8), runs, blocks, slots.cell_starts)


def with_strengths(columns: Columns, strengths: np.ndarray) -> Columns:
    by_block = strengths.reshape(-1, LANES)
    blocks = np.column_stack([columns.blocks[:, :2], by_block.min(axis=1), by_block.max(axis=1)])
    return columns._replace(strengths=strengths, blocks=blocks)


@subroutine
def greatest_class_term(columns: Columns, block: int, weights: np.ndarray) -> float:
    """At least what its class adds to the score of any image in the block, but for rounding."""
    weight = -np.inf
    for run in range(columns.blocks[block, 0], columns.blocks[block, 1] + 1):
        weight = max(weight, weights[columns.runs[np.uint64(run), 1]])
    return max(weight * columns.blocks[block, 2], weight * columns.blocks[block, 3]) * (1 / FULL_STRENGTH)


@subroutine
def class_term(columns: Columns, slot: int, run: int, weights: np.ndarray) -> tuple[int, float]:
    """The slot's run, which is `run` or a later one, and what its class adds to the score."""
    while columns.runs[np.uint64(run), 0] <= slot:
        run += 1
    strength = columns.strengths[np.uint64(min(slot, len(columns.strengths) - 1))]
    return run, weights[columns.runs[np.uint64(run), 1]] * strength / FULL_STRENGTH


@subroutine
def exact_sum(columns: Columns, slot: int, entries: np.ndarray) -> float:
    """`entries` are the columns' tables, flat, in whole `LEAST_HALF`s."""
    total, start = 0, slot // LANES * columns.shape[2] + slot % LANES
    for column in range(columns.shape[0]):
        code = columns.codes[np.uint64(start + column * columns.shape[1])]
        total += entries[32 * column + (code & 15)] + entries[32 * column + 16 + (code >> 4)]
    return total * LEAST_HALF


@kernel
def all_scores(columns: Columns, by_byte: np.ndarray, weights: np.ndarray, scores: np.ndarray) -> None:
    """Fill `scores` (N,), by position, given a table (bytes, 256) for each column."""
    sums, run, in_fours, step = np.empty(LANES), 0, len(by_byte) // 4 * 4, columns.shape[1]
    for block in range(len(columns.blocks)):
        sums[:] = 0
        for column in range(in_fours, len(by_byte)):
            codes = columns.codes[block * columns.shape[2] + column * step :]
            for lane in range(LANES):
                sums[lane] += by_byte[column, codes[lane]]
        for first in range(0, in_fours, 4):  # which saves three in four loads and stores of a sum
            tables, codes = by_byte[first:], columns.codes[block * columns.shape[2] + first * step :]
            for lane in range(LANES):
                total = sums[lane]
                for column in range(4):
                    total += tables[column, codes[np.uint64(column * step + lane)]]
                sums[lane] = total
        for lane in range(LANES):
            run, term = class_term(columns, block * LANES + lane, run, weights)
            position = columns.positions[block * LANES + lane]
            if position != PADDING:
                scores[position] = sums[lane] + term
