"""A query's candidates, from the class lists: the images with R > 0.

A search walks the lists of the query's classes in turn, and scores an image in the first that names it.
It keeps a `ledger` with the query's probability for each class, negated once that class's list is done.

Where candidates are scored, `rule` is an index into `RULES`, and `words` holds the queries' codes and weights.
"""

import math
from typing import NamedTuple

import numpy as np

from lookalike.search.engines.hamming.class_lists import ClassLists
from lookalike.search.engines.hamming.words import BITS, HIGH_WEIGHT, LOW_WEIGHT, total_weight
from lookalike.search.engines.ranks import is_worse
from lookalike.search.engines.selection import Selection, keep_best
from lookalike.search.engines.simd import (
    at_most,
    half_value,
    kernel,
    lowest_set_bit,
    popcount,
    prefetch,
    subroutine,
)
from lookalike.search.rules import RULES, Rule
from lookalike.search.signatures import Codes

# Images listed under a further class lie all over memory. Asking for them this far ahead hides the wait.
_LOOK_AHEAD = 16
_ENTRIES_AT_ONCE = 256
_BINS = 512  # of the scores, from 0 to the best that a query can give
_NO_CONFIDENCE = np.empty(0, np.float32)

_ADAPTIVE, _PRODUCT, _FILTER = map(RULES.index, ("adaptive", "product", "filter"))


class QueryClasses(NamedTuple):
    """The class side of a batch of queries. Probabilities are the bits of float16.

    Attributes:
        classes: (Q, M), after the hierarchy if there is one. The likeliest comes first.
        probabilities: uint16 (Q, M).
        own_classes: with `own_probabilities`, the same before the hierarchy.
        confidences: float32 (Q,). Empty unless the rule is adaptive.
    """

    classes: np.ndarray
    probabilities: np.ndarray
    own_classes: np.ndarray
    own_probabilities: np.ndarray
    confidences: np.ndarray
    least_cap: float


def query_classes(queries: Codes, rule: Rule) -> tuple:
    """`QueryClasses` as a plain tuple, which numba takes in much faster."""
    assert queries.classes is not None and queries.probabilities is not None
    own = wanted = np.ascontiguousarray(queries.classes), np.ascontiguousarray(queries.probabilities).view(np.uint16)
    if rule.class_similarity is not None:
        # Any order is right, but with the likeliest class first, as models give them, lists end soonest.
        order = np.argsort(-(spread := rule.spread(queries.classes, queries.probabilities)[1]), axis=1)
        wanted = order.astype(queries.classes.dtype), np.take_along_axis(spread, order, axis=1).view(np.uint16)
    confidences = queries.confidence if rule.scoring == "adaptive" else _NO_CONFIDENCE
    return *wanted, *own, np.ascontiguousarray(confidences), float(rule.least_cap)


@subroutine
def open_ledger(
    lists: ClassLists, ledger: np.ndarray, queries: QueryClasses, row: int, probabilities: np.ndarray
) -> tuple[float, float]:
    """Fills in a query's `probabilities`. Returns the adaptive rule's squared confidence, and its cap on R."""
    ledger[:], own = 0, 0.0
    for place, label in enumerate(queries.classes[row]):
        probabilities[place] = half_value(queries.probabilities[row, place])
        if label < len(ledger):
            ledger[label] = probabilities[place]
        for other, own_label in enumerate(queries.own_classes[row]):
            term = probabilities[place] * half_value(queries.own_probabilities[row, other]) if own_label == label else 0
            own += term if term >= lists.bounds[1] else 0.0
    if not len(queries.confidences):
        return 0.0, 0.0
    return np.float64(queries.confidences[row]) ** 2, max(own, queries.least_cap)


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
        if probability * lists.entry_probabilities[middle] >= lists.bounds[1]:
            low = middle + 1
        else:
            high = middle
    return range(start, low)


@subroutine
def visit(lists: ClassLists, slot: int, ledger: np.ndarray) -> float:
    """R of the image in a slot. It is 0 if an earlier list has named the image."""
    similarity, is_new = 0.0, True
    for place in range(lists.classes.shape[1]):
        term = ledger[lists.classes[slot, place]] * lists.probabilities[slot, place]
        similarity += term if term >= lists.bounds[1] else 0.0
        is_new &= not -term >= lists.bounds[1]
    return similarity if is_new else 0.0


@subroutine
def _score(rule: int, h: float, r: float, boost: float, cap: float) -> float:
    if rule == _ADAPTIVE:
        return h + boost * math.sqrt(r if r < cap else cap)
    if rule == _PRODUCT:
        return r * h
    return h if rule == _FILTER else r


@subroutine
def _least_h(rule: int, floor: float, r: float, boost: float, cap: float) -> float:
    """The least H with which an image of this R scores `floor`, but for rounding."""
    if rule == _ADAPTIVE:
        return floor - _score(rule, 0.0, r, boost, cap)
    if rule == _PRODUCT:
        return floor / r
    return floor if rule == _FILTER else -np.inf


@kernel
def all_candidates(
    stored: tuple, rule: int, words: np.ndarray, asked: tuple, row: int
) -> tuple[np.ndarray, np.ndarray]:
    """The positions and scores of the candidates of query number `row`."""
    lists, queries = ClassLists(*stored), QueryClasses(*asked)
    query, classes, total = words[row], queries.classes[row], total_weight(words[row])
    ledger, probabilities, most = np.empty(len(lists.starts)), np.empty(len(classes)), 0
    boost, cap = open_ledger(lists, ledger, queries, row, probabilities)
    for place, label in enumerate(classes):
        most += len(counting_entries(lists, label, probabilities[place]))
    positions, scores, found = np.empty(most, np.int64), np.empty(most), 0
    for place, label in enumerate(classes):
        entries = counting_entries(lists, label, probabilities[place])
        distances = np.empty(len(entries), np.int64)
        _fill_distances(lists, entries.start, query, distances)
        for at, entry in enumerate(entries):
            slot = lists.entry_slots[entry]
            _ask_for(lists, lists.entry_slots[min(entry + _LOOK_AHEAD, len(lists.entry_slots) - 1)])
            r = visit(lists, slot, ledger)
            if r > 0:
                scores[found] = _score(rule, 1 - distances[at] / total, r, boost, cap)
                positions[found] = lists.positions[slot]
                found += 1
        close_list(ledger, label)
    return positions[:found], scores[:found]


@subroutine
def _ask_for(lists: ClassLists, slot: int) -> None:
    prefetch(lists.classes, slot * lists.classes.shape[1])
    prefetch(lists.probabilities, slot * lists.classes.shape[1])
    prefetch(lists.positions, slot)


@kernel
def best_candidates(
    stored: tuple, rule: int, words: np.ndarray, asked: tuple, k: int
) -> tuple[np.ndarray, np.ndarray, float]:
    """The positions and scores of each query's best `k` candidates, in order, and the least of all those scores.

    Places that are left hold -1 and -inf.

    Distances are cheap and R is not. So some entries at a time are first sifted by their distance alone.
    A histogram of the scores so far gives the `floor` that k of them reach, so that they are sorted only at the end.
    """
    lists, queries, room = ClassLists(*stored), QueryClasses(*asked), 8 * k + _ENTRIES_AT_ONCE
    ledger, probabilities = np.empty(len(lists.starts)), np.empty(queries.classes.shape[1])
    best, best_scores = np.full((len(words), k), -1), np.full((len(words), k), -np.inf)
    positions, scores, histogram = np.empty(room, np.int64), np.empty(room), np.empty(_BINS + 1, np.int64)
    distances, near = np.empty(_ENTRIES_AT_ONCE, np.int64), np.empty(_ENTRIES_AT_ONCE, np.uint16)
    selection = Selection(np.empty(room, np.int64), np.empty(room), np.empty(2 * room + 1, np.int64))
    for row in range(len(words)):
        query, total, count, floor = words[row], total_weight(words[row]), 0, -np.inf
        boost, cap = open_ledger(lists, ledger, queries, row, probabilities)
        per_score = _BINS / max(_score(rule, 1.0, _greatest(probabilities) * lists.bounds[0], boost, cap), 1e-9)
        histogram[:], lowest, num_binned = 0, 0, 0
        for place, label in enumerate(queries.classes[row]):
            entries = counting_entries(lists, label, probabilities[place])
            later = _greatest(probabilities[place + 1 :]) if len(entries) else 0.0
            for first in range(entries.start, entries.stop, _ENTRIES_AT_ONCE):
                # An image that is new here has at best the rest of its mass in the likeliest later class.
                # This bound on R falls along the list: once H = 1 would not be enough, the list is done.
                best_r = max(probabilities[place] - later, 0.0) * lists.entry_probabilities[first]
                best_r += later * lists.bounds[0]
                if _score(rule, 1.0, best_r, boost, cap) < floor:
                    break
                farthest = int(min((1 - _least_h(rule, floor, best_r, boost, cap)) * total + 1e-6, total))
                _fill_distances(lists, first, query, distances[: entries.stop - first])
                for at in near[: _sift(lists, first, distances[: entries.stop - first], farthest, near)]:
                    slot = lists.entry_slots[np.uint64(first + at)]
                    r = visit(lists, slot, ledger)
                    positions[np.uint64(count)] = lists.positions[slot]
                    scores[np.uint64(count)] = score = _score(rule, 1 - distances[at] / total, r, boost, cap)
                    is_kept, own = (r > 0) & (score >= floor), max(min(int(score * per_score), _BINS), lowest)
                    histogram[np.uint64(own)] += is_kept
                    count, num_binned = count + is_kept, num_binned + is_kept
                while num_binned - histogram[lowest] >= k:
                    num_binned, lowest = num_binned - histogram[lowest], lowest + 1
                    floor = max(floor, (lowest - 1e-6) / per_score)
                if count >= 8 * k:
                    count = keep_best(positions, scores, count, k, selection)
                    floor = scores[k - 1]
            close_list(ledger, label)
        count = keep_best(positions, scores, _drop_below(floor, positions, scores, count), k, selection)
        for place in range(count):
            best[row, place], best_scores[row, place] = positions[place], scores[place]
    return best, best_scores, best_scores[:, -1].min()


@subroutine
def _fill_distances(lists: ClassLists, first: int, query: np.ndarray, distances: np.ndarray) -> None:
    """Of as many entries from `first` on."""
    for at in range(len(distances)):
        distances[at] = 0
    for word in range(query.shape[1]):
        codes, bits = lists.entry_words[word, first:], query[BITS, word]
        low, high = query[LOW_WEIGHT, word], query[HIGH_WEIGHT, word]
        if high:
            for at in range(len(distances)):
                distances[at] += popcount((codes[at] ^ bits) & low) + 2 * popcount((codes[at] ^ bits) & high)
        else:
            for at in range(len(distances)):
                distances[at] += popcount((codes[at] ^ bits) & low)


@subroutine
def _sift(lists: ClassLists, first: int, distances: np.ndarray, farthest: int, near: np.ndarray) -> int:
    """Fills `near` with the places of the distances that are at most `farthest`. Returns their number."""
    for at in range(len(distances)):
        near[at] = distances[at] > farthest
    count = 0
    for start in range(0, len(distances), 64):
        left = at_most(near, start, np.uint16(0)) & (
            -1 if len(distances) - start >= 64 else (1 << len(distances) - start) - 1
        )
        while left:
            at, left = start + lowest_set_bit(left), left & (left - 1)
            _ask_for(lists, lists.entry_slots[np.uint64(first + at)])
            near[np.uint64(count)], count = at, count + 1
    return count


@subroutine
def _drop_below(floor: float, positions: np.ndarray, scores: np.ndarray, count: int) -> int:
    kept = 0
    for place in range(count):
        positions[np.uint64(kept)], scores[np.uint64(kept)] = positions[place], scores[place]
        kept += scores[place] >= floor
    return kept


@kernel
def merge(
    positions: np.ndarray, scores: np.ndarray, scanned: np.ndarray, scanned_h: np.ndarray, penalty: float
) -> None:
    """Lets a scan's best k, in order, compete with each query's best k candidates, and puts the winners in their place.

    The scan does not skip candidates, but scores them as outsiders. That can only underrate one: if it is
    among the best candidates, its true score is kept, and if it is not, it loses to them all the more.
    """
    for row in range(len(positions)):
        _merge_one(positions[row], scores[row], scanned[row], scanned_h[row] - penalty)


@kernel
def _merge_one(positions: np.ndarray, scores: np.ndarray, scanned: np.ndarray, scanned_scores: np.ndarray) -> None:
    own, own_scores, ours, theirs = positions.copy(), scores.copy(), 0, 0
    for place in range(len(positions)):
        while theirs < len(scanned) and is_worse(own_scores[ours], own[ours], scanned_scores[theirs], scanned[theirs]):
            theirs += 1
            if not _holds(own, scanned[theirs - 1]):
                positions[place], scores[place] = scanned[theirs - 1], scanned_scores[theirs - 1]
                break
        else:
            positions[place], scores[place], ours = own[ours], own_scores[ours], ours + 1


@subroutine
def _holds(positions: np.ndarray, position: int) -> bool:
    found = False
    for each in positions:
        found |= each == position
    return found


@subroutine
def _greatest(probabilities: np.ndarray) -> float:
    greatest = 0.0
    for probability in probabilities:
        greatest = max(greatest, probability)
    return greatest
