"""For each class, the images that may belong to it. They give a query's candidates: the images with R > 0."""

from typing import NamedTuple

import numpy as np

from lookalike.search.intrinsics import kernel, subroutine

_GOLDEN_RATIO = 0x9E3779B1  # 2^32 / phi: multiplying by it scatters neighbouring positions


class ClassLists(NamedTuple):
    """Class c's images are `positions[starts[c] : starts[c + 1]]`, by falling `probabilities`."""

    starts: np.ndarray
    positions: np.ndarray
    probabilities: np.ndarray
    threshold: float


def make_class_lists(classes: np.ndarray, probabilities: np.ndarray, threshold: float) -> ClassLists:
    """The lists for a gallery's `classes` and `probabilities`, both (N, M)."""
    exact = probabilities.astype(np.float32)
    # No query's probability exceeds 1, so one below the threshold never counts.
    kept = (exact > 0) & (exact >= np.float64(threshold))
    positions, classes = np.nonzero(kept)[0].astype(np.uint32), classes[kept]
    # Positive floats sort as their bit patterns do, and 16-bit integers sort in linear time.
    order = np.lexsort((~probabilities[kept].view(np.uint16), classes))
    starts = np.concatenate([[0], np.bincount(classes).cumsum()])
    return ClassLists(starts, positions[order], exact[kept][order], float(threshold))


@subroutine
def _counting_entries(lists: ClassLists, label: int, probability: float) -> tuple[int, int]:
    """The start and end of the entries of a class whose product with `probability` counts."""
    if label + 1 >= len(lists.starts) or not probability > 0:
        return 0, 0
    start = low = lists.starts[label]
    high = lists.starts[label + 1]
    while low < high:
        middle = (low + high) >> 1
        if probability * lists.probabilities[middle] >= lists.threshold:
            low = middle + 1
        else:
            high = middle
    return start, low


@kernel
def find_candidates(
    lists: ClassLists, classes: np.ndarray, probabilities: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of one query's candidates, in no particular order, and their R."""
    num_entries = 0
    for place in range(len(classes)):
        start, end = _counting_entries(lists, classes[place], probabilities[place])
        num_entries += end - start
    positions, similarities = np.empty(num_entries, np.int64), np.empty(num_entries, np.float64)

    # An image may be in several lists. A hash table, at most a quarter full, gives its place in the result.
    table_bits = 1
    while 1 << table_bits < 4 * num_entries:
        table_bits += 1
    table = np.empty(1 << table_bits, np.int32)
    table[:] = -1
    found = 0
    for place in range(len(classes)):
        start, end = _counting_entries(lists, classes[place], probabilities[place])
        for entry in range(start, end):
            position, term = lists.positions[entry], probabilities[place] * lists.probabilities[entry]
            slot = (position * _GOLDEN_RATIO & 0xFFFFFFFF) >> (32 - table_bits)
            while table[slot] >= 0 and positions[table[slot]] != position:
                slot = (slot + 1) & (len(table) - 1)
            if table[slot] >= 0:
                similarities[table[slot]] += term
            else:
                table[slot], positions[found], similarities[found] = found, position, term
                found += 1
    return positions[:found], similarities[:found]
