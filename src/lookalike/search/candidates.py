"""The scores of a query's candidates, under each rule that reads classes.

`rule` is an index into `RULES`, and `words` holds the queries' codes and weights.
"""

import math

import numpy as np

from lookalike.search.class_lists import ClassLists, close_list, counting_entries, open_ledger, visit
from lookalike.search.distances import distance, total_weight
from lookalike.search.heap import offer, sort_heap
from lookalike.search.intrinsics import kernel, subroutine
from lookalike.search.queries import QueryClasses
from lookalike.search.results import Hits
from lookalike.search.rules import RULES

_ADAPTIVE, _PRODUCT, _FILTER = map(RULES.index, ("adaptive", "product", "filter"))


@subroutine
def _score(rule: int, h: float, r: float, boost: float, cap: float) -> float:
    if rule == _ADAPTIVE:
        return h + boost * math.sqrt(r if r < cap else cap)
    if rule == _PRODUCT:
        return r * h
    return h if rule == _FILTER else r


@kernel
def all_candidates(
    lists: ClassLists, rule: int, words: np.ndarray, queries: QueryClasses, row: int
) -> tuple[np.ndarray, np.ndarray]:
    """The positions and scores of the candidates of query number `row`."""
    query, classes, probabilities = words[row], queries.classes[row], queries.probabilities[row]
    most = 0
    for place, label in enumerate(classes):
        most += len(counting_entries(lists, label, probabilities[place]))
    positions, scores, found = np.empty(most, np.int64), np.empty(most), 0
    ledger, total = np.empty(len(lists.starts)), total_weight(query)
    open_ledger(ledger, classes, probabilities)
    for place, label in enumerate(classes):
        for entry in counting_entries(lists, label, probabilities[place]):
            slot, r = visit(lists, entry, ledger)
            if r > 0:
                h = 1 - distance(lists.rows, slot, query) / total
                scores[found] = _score(rule, h, r, queries.boosts[row], queries.caps[row])
                positions[found] = lists.positions[slot]
                found += 1
        close_list(ledger, label)
    return positions[:found], scores[:found]


@kernel
def best_candidates(lists: ClassLists, rule: int, words: np.ndarray, queries: QueryClasses, hits: Hits) -> None:
    """Fill `hits` with each query's best candidates in order, and any places left with -1 and -inf."""
    ledger = np.empty(len(lists.starts))
    for row in range(len(words)):
        query, classes, probabilities = words[row], queries.classes[row], queries.probabilities[row]
        total, boost, cap = total_weight(query), queries.boosts[row], queries.caps[row]
        best, scores = hits.positions[row], hits.scores[row]
        best[:], scores[:] = -1, -np.inf
        open_ledger(ledger, classes, probabilities)
        for place, label in enumerate(classes):
            entries = counting_entries(lists, label, probabilities[place])
            later = _greatest(probabilities[place + 1 :]) if len(entries) else 0.0
            lead = max(probabilities[place] - later, 0.0)
            for entry in entries:
                # An image that is new here has at best the rest of its mass in the likeliest later class.
                # This bound on R falls along the list: once H = 1 would not be enough, the list is done.
                at_most = lead * lists.entry_probabilities[entry] + later * lists.mass
                if _score(rule, 1.0, at_most, boost, cap) < scores[0]:
                    break
                slot, r = visit(lists, entry, ledger)
                score = _score(rule, 1 - distance(lists.rows, slot, query) / total, r, boost, cap)
                if r > 0 and score >= scores[0]:
                    offer(best, scores, np.int64(lists.positions[slot]), score)
            close_list(ledger, label)
        sort_heap(best, scores)


@subroutine
def _greatest(probabilities: np.ndarray) -> float:
    greatest = 0.0
    for probability in probabilities:
        greatest = max(greatest, probability)
    return greatest
