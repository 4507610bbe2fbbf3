"""For each class, the images that may belong to it. They give a query's candidates: the images with R > 0.

A search walks the lists of the query's classes in turn, and scores an image in the first that names it.
It keeps a `ledger` with the query's probability for each class, negated once that class's list is done.

Where candidates are scored, `rule` is an index into `RULES`, and `words` holds the queries' codes and weights.
"""

import math
from typing import NamedTuple

import numpy as np

from lookalike.search.engines.hamming.words import QueryClasses, distance, to_rows, total_weight
from lookalike.search.engines.ranks import offer, sort_heap
from lookalike.search.engines.simd import kernel, prefetch, subroutine
from lookalike.search.results import TopK
from lookalike.search.rules import RULES
from lookalike.search.signatures import Codes

# Images listed under a further class lie all over memory. Asking for them this far ahead hides the wait.
_LOOK_AHEAD = 16

_ADAPTIVE, _PRODUCT, _FILTER = map(RULES.index, ("adaptive", "product", "filter"))


class ClassLists(NamedTuple):
    """Class c's entries run from `starts[c]` to `starts[c + 1]`, by falling probability.

    Images are stored in *slots*, in the order in which the lists of their first classes name them.
    So a query's best candidates lie side by side in memory.

    Attributes:
        entry_slots: uint32 (entries,).
        entry_probabilities: float32 (entries,).
        positions: uint32 (N,), the gallery position of the image in each slot.
        rows: int64 (N, words), its code.
        classes: (N, M), its classes.
        probabilities: float32 (N, M), their probabilities.
        mass: the greatest sum of an image's probabilities: about 1.
        threshold: the least term of R that counts, above 0.
    """

    starts: np.ndarray
    entry_slots: np.ndarray
    entry_probabilities: np.ndarray
    positions: np.ndarray
    rows: np.ndarray
    classes: np.ndarray
    probabilities: np.ndarray
    mass: float
    threshold: float


def make_class_lists(codes: Codes, threshold: float) -> ClassLists:
    assert codes.classes is not None and codes.probabilities is not None
    least = np.float64(max(threshold, np.finfo(np.float64).tiny))
    positions = _list_order(codes.classes[:, 0], codes.probabilities[:, 0]).astype(np.uint32)
    classes, halves = codes.classes.take(positions, axis=0), codes.probabilities.take(positions, axis=0)
    probabilities = halves.astype(np.float32)
    listed = probabilities >= least  # no query's probability exceeds 1, so the others never count
    order = _list_order(classes[listed], halves[listed])
    sizes = np.bincount(classes[listed], minlength=int(classes.max(initial=0)) + 1)
    return ClassLists(
        starts=np.concatenate([[0], sizes.cumsum()]),
        entry_slots=np.nonzero(listed)[0].astype(np.uint32)[order],
        entry_probabilities=probabilities[listed][order],
        positions=positions,
        rows=to_rows(codes.bits.take(positions, axis=0)),
        classes=classes,
        probabilities=probabilities,
        mass=float(probabilities.sum(axis=1, dtype=np.float64, where=listed).max(initial=0)),
        threshold=float(least),
    )


def _list_order(classes: np.ndarray, halves: np.ndarray) -> np.ndarray:
    # Positive floats sort as their bit patterns do, and 16-bit integers sort in linear time.
    return np.lexsort((~halves.view(np.uint16), classes))


@subroutine
def open_ledger(ledger: np.ndarray, classes: np.ndarray, probabilities: np.ndarray) -> None:
    ledger[:] = 0
    for place, label in enumerate(classes):
        if label < len(ledger):
            ledger[label] = probabilities[place]


@subroutine
def close_list(ledger: np.ndarray, label: int) -> None:
    if label < len(ledger):
        ledger[label] = -ledger[label]


@subroutine
def counting_entries(lists: ClassLists, label: int, probability: float) -> range:
    """The entries of a class whose product with the query's `probability` counts."""
    if label + 1 >= len(lists.starts):
        return range(0, 0)
    start = low = lists.starts[label]
    high = lists.starts[label + 1]
    while low < high:
        middle = (low + high) >> 1
        if probability * lists.entry_probabilities[middle] >= lists.threshold:
            low = middle + 1
        else:
            high = middle
    return range(start, low)


@subroutine
def visit(lists: ClassLists, entry: int, ledger: np.ndarray) -> tuple[int, float]:
    """An entry's slot and R. R is 0 if an earlier list has named the image."""
    ahead = lists.entry_slots[min(entry + _LOOK_AHEAD, len(lists.entry_slots) - 1)]
    places = lists.classes.shape[1]
    prefetch(lists.classes, ahead * places)
    prefetch(lists.probabilities, ahead * places)
    prefetch(lists.rows, ahead * lists.rows.shape[1])

    slot, similarity, is_new = lists.entry_slots[entry], 0.0, True
    for place in range(places):
        term = ledger[lists.classes[slot, place]] * lists.probabilities[slot, place]
        similarity += term if term >= lists.threshold else 0.0
        is_new &= not -term >= lists.threshold
    return slot, similarity if is_new else 0.0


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
def best_candidates(lists: ClassLists, rule: int, words: np.ndarray, queries: QueryClasses, hits: TopK) -> None:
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
