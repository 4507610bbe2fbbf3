"""For each class, the images that may belong to it. They give a query's candidates: the images with R > 0.

A search walks the lists of the query's classes in turn, and scores an image in the first that names it.
It keeps a `ledger` with the query's probability for each class, negated once that class's list is done.

Where candidates are scored, `rule` is an index into `RULES`, and `words` holds the queries' codes and weights.
"""

import math
from typing import NamedTuple

import numpy as np

from lookalike.search.engines.hamming.words import BITS, distance, is_plain_256, to_rows, total_weight
from lookalike.search.engines.ranks import is_worse
from lookalike.search.engines.selection import Selection, keep_best
from lookalike.search.engines.simd import half_value, kernel, popcount, prefetch, subroutine
from lookalike.search.rules import RULES, Rule
from lookalike.search.signatures import Codes

# Images listed under a further class lie all over memory. Asking for them this far ahead hides the wait.
_LOOK_AHEAD = 16
_ENTRIES_AT_ONCE = 128
_NO_CONFIDENCE = np.empty(0, np.float32)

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
        bounds: float64 (2,): the greatest sum of an image's probabilities, and the least term of R that counts.
    """

    starts: np.ndarray
    entry_slots: np.ndarray
    entry_probabilities: np.ndarray
    positions: np.ndarray
    rows: np.ndarray
    classes: np.ndarray
    probabilities: np.ndarray
    bounds: np.ndarray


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
        bounds=np.array([probabilities.sum(axis=1, dtype=np.float64, where=listed).max(initial=0), least]),
    )


def _list_order(classes: np.ndarray, halves: np.ndarray) -> np.ndarray:
    # Positive floats sort as their bit patterns do, and 16-bit integers sort in linear time.
    return np.lexsort((~halves.view(np.uint16), classes))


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
        for entry in counting_entries(lists, label, probabilities[place]):
            slot = lists.entry_slots[entry]
            _ask_for(lists, lists.entry_slots[min(entry + _LOOK_AHEAD, len(lists.entry_slots) - 1)])
            r = visit(lists, slot, ledger)
            if r > 0:
                scores[found] = _score(rule, 1 - distance(lists.rows, slot, query) / total, r, boost, cap)
                positions[found] = lists.positions[slot]
                found += 1
        close_list(ledger, label)
    return positions[:found], scores[:found]


@subroutine
def _ask_for(lists: ClassLists, slot: int) -> None:
    prefetch(lists.classes, slot * lists.classes.shape[1])
    prefetch(lists.probabilities, slot * lists.classes.shape[1])
    prefetch(lists.rows, slot * lists.rows.shape[1])


@kernel
def best_candidates(stored: tuple, rule: int, words: np.ndarray, asked: tuple, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions and scores of each query's best `k` candidates, in order. Places left hold -1 and -inf.

    Distances are cheap and R is not. So some entries at a time are first sifted by their distance alone.
    """
    lists, queries, room = ClassLists(*stored), QueryClasses(*asked), 2 * k + _ENTRIES_AT_ONCE
    ledger, probabilities = np.empty(len(lists.starts)), np.empty(queries.classes.shape[1])
    best, best_scores = np.full((len(words), k), -1), np.full((len(words), k), -np.inf)
    positions, scores, near = np.empty(room, np.int64), np.empty(room), np.empty((_ENTRIES_AT_ONCE, 2), np.int64)
    selection = Selection(np.empty(room, np.int64), np.empty(room), np.empty(2 * room + 1, np.int64))
    for row in range(len(words)):
        query, total, count, floor = words[row], total_weight(words[row]), 0, -np.inf
        boost, cap = open_ledger(lists, ledger, queries, row, probabilities)
        for place, label in enumerate(queries.classes[row]):
            entries = counting_entries(lists, label, probabilities[place])
            later = _greatest(probabilities[place + 1 :]) if len(entries) else 0.0
            for first in range(entries.start, entries.stop, _ENTRIES_AT_ONCE):
                # An image that is new here has at best the rest of its mass in the likeliest later class.
                # This bound on R falls along the list: once H = 1 would not be enough, the list is done.
                at_most = max(probabilities[place] - later, 0.0) * lists.entry_probabilities[first]
                at_most += later * lists.bounds[0]
                if _score(rule, 1.0, at_most, boost, cap) < floor:
                    break
                farthest = int(min((1 - _least_h(rule, floor, at_most, boost, cap)) * total + 1e-6, total))
                slots = lists.entry_slots[first : min(first + _ENTRIES_AT_ONCE, entries.stop)]
                num_near = _sift(lists, slots, query, farthest, near)
                for each in range(num_near):
                    slot, apart = near[each, 0], near[each, 1]
                    r = visit(lists, np.uint64(slot), ledger)
                    positions[np.uint64(count)] = lists.positions[np.uint64(slot)]
                    scores[np.uint64(count)] = score = _score(rule, 1 - apart / total, r, boost, cap)
                    count += (r > 0) & (score >= floor)
                if count >= 2 * k:
                    count = keep_best(positions, scores, count, k, selection)
                    floor = scores[k - 1]
            close_list(ledger, label)
        count = keep_best(positions, scores, count, k, selection)
        for place in range(count):
            best[row, place], best_scores[row, place] = positions[place], scores[place]
    return best, best_scores


@subroutine
def _sift(lists: ClassLists, slots: np.ndarray, query: np.ndarray, farthest: int, near: np.ndarray) -> int:
    """Fills `near` with the slot and the distance of each image that is at most so far away. Returns their number."""
    count = 0
    if slots[-1] - slots[0] != len(slots) - 1:
        for slot in slots:
            prefetch(lists.rows, slot * lists.rows.shape[1])
    if is_plain_256(query):
        return _sift_plain_256(lists.rows, slots, query[BITS], farthest, near)
    for slot in slots:
        apart = distance(lists.rows, slot, query)
        near[np.uint64(count), 0], near[np.uint64(count), 1] = slot, apart
        count += apart <= farthest
    return count


@subroutine
def _sift_plain_256(rows: np.ndarray, slots: np.ndarray, bits: np.ndarray, farthest: int, near: np.ndarray) -> int:
    """As `_sift`, for the default length. With the query in registers, it is a third faster."""
    count, first, second, third, fourth = 0, bits[0], bits[1], bits[2], bits[3]
    for slot in slots:
        code = rows[slot]
        apart = popcount(code[0] ^ first) + popcount(code[1] ^ second)
        apart += popcount(code[2] ^ third) + popcount(code[3] ^ fourth)
        near[np.uint64(count), 0], near[np.uint64(count), 1] = slot, apart
        count += apart <= farthest
    return count


@kernel
def merge(positions: np.ndarray, scores: np.ndarray, scanned: np.ndarray, scanned_scores: np.ndarray) -> None:
    """Lets a scan's best k, in order, compete with the best k candidates, and puts the winners in their place.

    The scan does not skip candidates, but scores them as outsiders. That can only underrate one: if it is
    among the best candidates, its true score is kept, and if it is not, it loses to them all the more.
    """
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
