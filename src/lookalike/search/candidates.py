"""The scores of a query's candidates, under each rule that reads classes.

`rule` is an index into `RULES`, `rows` the gallery's codes, and `words` the queries' codes and weights.
"""

import math

import numpy as np

from lookalike.search.class_lists import ClassLists, find_candidates
from lookalike.search.distances import distance, total_weight
from lookalike.search.heap import offer, sort_heap
from lookalike.search.intrinsics import kernel, prefetch, subroutine
from lookalike.search.queries import QueryClasses
from lookalike.search.results import Hits
from lookalike.search.rules import RULES

_ADAPTIVE, _PRODUCT, _FILTER = map(RULES.index, ("adaptive", "product", "filter"))

# Candidates lie all over memory. Asking for codes this far ahead hides the wait for them.
_LOOK_AHEAD = 32


@subroutine
def _score(rule: int, h: float, r: float, boost: float, cap: float) -> float:
    if rule == _ADAPTIVE:
        return h + boost * math.sqrt(r if r < cap else cap)
    if rule == _PRODUCT:
        return r * h
    return h if rule == _FILTER else r


@kernel
def all_candidates(
    rows: np.ndarray, lists: ClassLists, rule: int, words: np.ndarray, queries: QueryClasses, row: int
) -> tuple[np.ndarray, np.ndarray]:
    """The positions and scores of the candidates of query number `row`."""
    positions, scores = find_candidates(lists, queries.classes[row], queries.probabilities[row])
    query, total = words[row], total_weight(words[row])
    for index in range(len(positions)):
        h = 1 - distance(rows, positions[index], query) / total
        scores[index] = _score(rule, h, scores[index], queries.boosts[row], queries.caps[row])
    return positions, scores


@kernel
def best_candidates(
    rows: np.ndarray, lists: ClassLists, rule: int, words: np.ndarray, queries: QueryClasses, hits: Hits
) -> None:
    """Fill `hits` with each query's best candidates in order, and any places left with -1 and -inf."""
    for row in range(len(words)):
        positions, similarities = find_candidates(lists, queries.classes[row], queries.probabilities[row])
        query, total, boost, cap = (
            words[row],
            total_weight(words[row]),
            queries.boosts[row],
            queries.caps[row],
        )
        best, scores = hits.positions[row], hits.scores[row]
        best[:], scores[:] = -1, -np.inf
        # The code is not even fetched where H = 1 would not be enough. The lists bring the highest R first.
        for index in range(len(positions)):
            ahead = index + _LOOK_AHEAD
            if ahead < len(positions) and _score(rule, 1.0, similarities[ahead], boost, cap) >= scores[0]:
                prefetch(rows, positions[ahead] * rows.shape[1])
            if _score(rule, 1.0, similarities[index], boost, cap) >= scores[0]:
                h = 1 - distance(rows, positions[index], query) / total
                offer(best, scores, positions[index], _score(rule, h, similarities[index], boost, cap))
        sort_heap(best, scores)
