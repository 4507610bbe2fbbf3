"""Keeping only the best hit for each value of a column."""

import numpy as np

from lookalike.index.filters import typed
from lookalike.index.items import ID, Item, cell
from lookalike.index.storage.snapshot import Snapshot

_MOST_READ = 1000  # of more hits, reading the whole column once is quicker than reading each item


def first_of_each(index: Snapshot, hits: np.ndarray, column: str, wanted: int) -> list[Item]:
    """The first `wanted` of the hits that are the first to have one of their values. Those that have none all stay."""
    if len(hits) > _MOST_READ and column != ID:
        hits = _likely_firsts(index, hits, column)
    met: set[object] = set()
    firsts = []
    for item in index.each(hits):
        values = {typed(column, text) for text in cell(item.values, column) or [item.id] * (column == ID)}
        if not values or not met.issuperset(values):
            firsts.append(item)
            met |= values
        if len(firsts) == wanted:
            break
    return firsts


def _likely_firsts(index: Snapshot, hits: np.ndarray, column: str) -> np.ndarray:
    """The hits without those of the catalogue whose values an earlier one of them has too."""
    rows, starts = index.catalogue.rows_by_value(column)
    ranks = np.full(index.num_rows, len(hits))
    ranks[hits] = np.arange(len(hits))
    stays = np.ones(len(hits) + 1, bool)
    stays[ranks[rows]] = False
    stays[np.minimum.reduceat(ranks[rows], starts) if len(rows) else []] = True
    return hits[stays[:-1]]
