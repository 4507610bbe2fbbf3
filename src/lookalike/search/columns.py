"""Quantised signatures as a scan reads them: sorted by class word, with each byte of the codes in a column."""

from typing import NamedTuple

import numpy as np

from lookalike.search.intrinsics import kernel, subroutine
from lookalike.search.lanes import LANES
from lookalike.search.layout import aligned_zeros
from lookalike.search.signatures import FULL_STRENGTH, Quantised

_IMAGES_AT_ONCE = 8192


class Columns(NamedTuple):
    """An image's place in this order is its *slot*. Without classes that is its position, and only `codes` is filled.

    Attributes:
        size: the number of images.
        codes: uint8 (bytes, slots), padded to whole blocks.
        positions: uint32 (N,), the gallery position of the image in each slot.
        strengths: uint8 (N,), the strength of its class.
        class_stops: uint32 (C,), the slot after each class's last.
        blocks: uint32 (blocks, 4), each block's first and last class, and its least and greatest strength.
    """

    size: int
    codes: np.ndarray
    positions: np.ndarray
    strengths: np.ndarray
    class_stops: np.ndarray
    blocks: np.ndarray


def to_columns(signatures: Quantised) -> Columns:
    classes, strengths = np.empty(0, np.uint32), np.empty(0, np.uint8)
    if signatures.class_words is not None:
        classes, strengths = signatures.classes_and_strengths()
    positions = np.lexsort(signatures.class_words.T) if len(classes) else classes  # type: ignore[union-attr]
    classes, strengths = classes[positions], strengths[positions]
    starts = np.arange(0, len(classes), LANES)
    blocks = [extreme.reduceat(each, starts) for each in (classes, strengths) for extreme in (np.minimum, np.maximum)]

    size, num_bytes = signatures.codes.shape
    # An odd number of blocks spreads the columns over the sets of the cache.
    codes = aligned_zeros(num_bytes, (-(-size // LANES) | 1) * LANES // 8).view(np.uint8)
    for start in range(0, size, _IMAGES_AT_ONCE):
        slots = slice(start, min(start + _IMAGES_AT_ONCE, size))
        codes[:, slots] = signatures.codes[positions[slots] if len(positions) else slots].T
    class_stops = np.bincount(classes).cumsum().astype(np.uint32)
    return Columns(size, codes, positions.astype(np.uint32), strengths, class_stops, np.stack(blocks, axis=1))


@subroutine
def greatest_class_term(columns: Columns, block: int, weights: np.ndarray) -> float:
    """At least that of any image in the block, given a query's weight for each class."""
    if not len(weights):
        return 0.0
    weight = -np.inf
    for label in range(columns.blocks[block, 0], columns.blocks[block, 1] + 1):
        weight = max(weight, weights[label])
    return weight * columns.blocks[block, 3 if weight > 0 else 2] * (1 / FULL_STRENGTH)


@subroutine
def exact_score(columns: Columns, slot: int, tables: np.ndarray, weights: np.ndarray) -> float:
    score = 0.0
    for column in range(len(columns.codes)):
        code = columns.codes[column, np.uint64(slot)]
        score += tables[2 * column, code & 15] + tables[2 * column + 1, code >> 4]
    if not len(weights):
        return score
    label = np.int64(columns.blocks[slot // LANES, 0])
    while columns.class_stops[label] <= slot:
        label += 1
    return score + weights[label] * columns.strengths[slot] / FULL_STRENGTH


@kernel
def all_scores(columns: Columns, by_byte: np.ndarray, weights: np.ndarray, scores: np.ndarray) -> None:
    """Fill `scores` (N,), by position, given a table (bytes, 256) for each column."""
    sums, label = np.empty(4 * LANES), 0
    for start in range(0, columns.size, len(sums)):
        count = min(len(sums), columns.size - start)
        sums[:] = 0
        for column in range(len(by_byte)):
            table, codes = by_byte[column], columns.codes[column, start:]
            for lane in range(count):
                sums[lane] += table[codes[lane]]
        for lane in range(count):
            slot = start + lane
            if len(weights):
                while columns.class_stops[label] <= slot:
                    label += 1
                scores[columns.positions[slot]] = sums[lane] + weights[label] * columns.strengths[slot] / FULL_STRENGTH
            else:
                scores[slot] = sums[lane]
