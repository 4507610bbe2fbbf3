"""Queries in the form that the kernels read."""

from typing import NamedTuple

import numpy as np

from lookalike.search.rules import Rule
from lookalike.search.signatures import Codes

BITS, LOW_WEIGHT, HIGH_WEIGHT = range(3)


class QueryClasses(NamedTuple):
    """The class side of a batch of queries.

    Attributes:
        classes: (Q, M), after the hierarchy if there is one.
        probabilities: float64 (Q, M).
        boosts: (Q,), the adaptive rule's squared confidence.
        caps: (Q,), the adaptive rule's R of each query with itself.
    """

    classes: np.ndarray
    probabilities: np.ndarray
    boosts: np.ndarray
    caps: np.ndarray


def is_weighted(queries: Codes, rule: Rule) -> bool:
    return rule.scoring == "adaptive" and queries.bit_weights is not None


def query_words(queries: Codes, rule: Rule) -> np.ndarray:
    """int64 (Q, 3, words): each query's bits, and the low and the high bit of their weights."""
    size, num_bytes = queries.bits.shape
    words = np.zeros((size, 3, -(-num_bytes // 8)), np.int64)
    packed = words.view(np.uint8)[:, :, :num_bytes]
    packed[:, BITS] = queries.bits
    if rule.scoring == "adaptive" and queries.bit_weights is not None:
        packed[:, LOW_WEIGHT:] = queries.bit_weights
    else:
        packed[:, LOW_WEIGHT] = 0xFF
    if queries.num_bits % 8:
        packed[:, :, -1] &= (1 << queries.num_bits % 8) - 1
    return words


def query_classes(queries: Codes, rule: Rule) -> QueryClasses:
    assert queries.classes is not None and queries.probabilities is not None
    classes, spread = rule.spread(queries.classes, queries.probabilities)
    probabilities = spread.astype(np.float64, order="C")
    boosts = caps = np.zeros(len(classes))
    if rule.scoring == "adaptive" and queries.confidence is not None:
        boosts = np.square(queries.confidence, dtype=np.float64)
        of_own_classes = probabilities
        if rule.class_similarity is not None:
            of_own_classes = np.take_along_axis(probabilities, queries.classes, axis=1)
        terms = of_own_classes * queries.probabilities
        caps = np.maximum(terms.sum(axis=1, where=terms >= rule.threshold), rule.least_cap)
    if rule.class_similarity is not None:
        # Any order is right, but with the likeliest class first, as models give them, lists end soonest.
        order = np.argsort(-probabilities, axis=1)
        classes, probabilities = order.astype(classes.dtype), np.take_along_axis(probabilities, order, axis=1)
    return QueryClasses(classes.copy(), probabilities, boosts, caps)
