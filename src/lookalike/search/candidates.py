"""The scores of a query's candidates, under each rule that reads classes."""

import math

import numpy as np

from lookalike.search.class_lists import ClassLists, find_candidates
from lookalike.search.distances import distance, total_weight
from lookalike.search.heap import offer
from lookalike.search.intrinsics import kernel, prefetch
from lookalike.search.queries import QueryClasses
from lookalike.search.rules import RULES

_ADAPTIVE, _PRODUCT, _FILTER, _CLASS = map(RULES.index, ("adaptive", "product", "filter", "class"))

# Candidates lie all over memory. Asking for codes this far ahead hides the wait for them.
_LOOK_AHEAD = 24


@kernel
def score_candidates(
    rows: np.ndarray, lists: ClassLists, rule: int, words: np.ndarray, queries: QueryClasses, row: int
) -> tuple[np.ndarray, np.ndarray]:
    """The positions and scores of the candidates of query number `row`. `rule` is an index into `RULES`."""
    positions, scores = find_candidates(lists, queries.classes[row], queries.probabilities[row])
    if rule == _CLASS:
        return positions, scores
    query, boost, cap = words[row], queries.boosts[row], queries.caps[row]
    total, code_words = total_weight(query), rows.shape[1]
    for index in range(len(positions)):
        if index + _LOOK_AHEAD < len(positions):
            prefetch(rows, positions[index + _LOOK_AHEAD] * code_words)
        h, r = 1 - distance(rows, positions[index], query) / total, scores[index]
        if rule == _ADAPTIVE:
            scores[index] = h + boost * math.sqrt(r if r < cap else cap)
        else:
            scores[index] = r * h if rule == _PRODUCT else h
    return positions, scores


@kernel
def keep_best(
    positions: np.ndarray, scores: np.ndarray, heap_positions: np.ndarray, heap_scores: np.ndarray
) -> None:
    for index in range(len(positions)):
        offer(heap_positions, heap_scores, positions[index], scores[index])
