"""Precision within a Hamming radius: what a hash table's look-up would return, whatever rule ranks the codes."""

from collections.abc import Iterable, Iterator

import numpy as np

from lookalike.data.truth import Judgement
from lookalike.search import Codes, Gallery

RADIUS = 2
_QUERIES_AT_ONCE = 256


def precision_within_radius(queries: Codes, gallery: Codes, judgements: Iterable[Judgement]) -> np.ndarray:
    """For each query that has a positive. One with no image so near scores 0.

    `judgements` hold positions in `gallery`.
    """
    rows = np.ascontiguousarray(gallery.bits).view(f"V{gallery.bits.shape[1]}")[:, 0]
    _, firsts, code_of, counts = np.unique(rows, return_index=True, return_inverse=True, return_counts=True)
    distinct = Gallery(Codes(gallery.bits[firsts], gallery.num_bits), threads=1)
    is_near, precisions = np.zeros(len(distinct), bool), []
    for near, (positives, ignored) in zip(_near(queries, distinct), judgements, strict=True):
        if len(positives):
            is_near[near] = True
            returned = counts[near].sum() - is_near[code_of[ignored]].sum()
            precisions.append(is_near[code_of[positives]].sum() / returned if returned else 0)
            is_near[near] = False
    return np.array(precisions, float)


def _near(queries: Codes, distinct: Gallery) -> Iterator[np.ndarray]:
    """For each query, the distinct codes within the radius. They are few, however many images share them."""
    least_score = 1 - (RADIUS + 0.5) / queries.num_bits
    for start in range(0, len(queries), _QUERIES_AT_ONCE):
        chunk, k = Codes(queries.bits[start : start + _QUERIES_AT_ONCE], queries.num_bits), 32
        while (hits := distinct.search(chunk, k)).scores[:, -1].max() > least_score and k < len(distinct):
            k *= 8
        yield from (positions[scores > least_score] for positions, scores in zip(*hits, strict=True))
