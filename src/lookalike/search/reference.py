"""The definition of every score and ranking, in plain NumPy. The engine is tested to equal it exactly."""

from typing import Any

import numpy as np

from lookalike.search.results import Placement, TopK
from lookalike.search.rules import OUTSIDER_PENALTY, Rule
from lookalike.search.signatures import FULL_STRENGTH, Codes, Descriptors, Quantised, Signatures


def code_similarity(query: Codes, gallery: Codes, rule: Rule) -> np.ndarray:
    """H (N,) for one query: the share of equal bits. The adaptive rule weighs them, which gives Hw."""

    def unpack(packed: np.ndarray) -> np.ndarray:
        return np.unpackbits(packed, axis=-1, count=query.num_bits, bitorder="little")

    weights = np.ones(query.num_bits, np.int64)
    if rule.scoring == "adaptive" and query.bit_weights is not None:
        low, high = unpack(query.bit_weights[0]).astype(np.int64)
        weights = low + 2 * high
    differing = unpack(gallery.bits) != unpack(query.bits)
    return 1 - (differing @ weights) / max(weights.sum(), 1)


def class_similarity(query: Codes, gallery: Codes, rule: Rule) -> np.ndarray:
    """R (N,) for one query: the sum over classes of p(query) p(image), without terms below the threshold."""
    if query.classes is None or query.probabilities is None or gallery.classes is None:
        return np.zeros(len(gallery))
    classes, probabilities = rule.spread(query.classes, query.probabilities)
    by_class = np.zeros(int(gallery.classes.max(initial=classes.max())) + 1)
    by_class[classes[0]] = probabilities[0]
    terms = by_class[gallery.classes] * gallery.probabilities
    return np.where(terms >= rule.threshold, terms, 0).sum(axis=1)


def look_up_sum(query: Quantised, gallery: Quantised) -> np.ndarray:
    """The first part (N,) of one query's scores for quantised signatures."""
    assert query.tables is not None
    return query.tables[0, np.arange(query.num_parts), gallery.centres()].sum(axis=1, dtype=np.float64)


def class_term(query: Quantised, gallery: Quantised) -> np.ndarray:
    """The second part (N,): the query's weight for each image's class, times the root of its probability."""
    if query.class_weights is None:
        return np.zeros(len(gallery))
    classes, strengths = gallery.classes_and_strengths()
    wanted = np.arange(query.class_weights.shape[1]) if query.wanted_classes is None else query.wanted_classes
    weights = np.where(classes[:, None] == wanted, query.class_weights, 0).sum(axis=1, dtype=np.float64)
    return weights * strengths / FULL_STRENGTH


def parts(query: Any, gallery: Any, rule: Rule) -> tuple[np.ndarray, np.ndarray]:
    """Both parts of one query's scores. The second is 0 without classes.

    For codes they are H (Hw under `adaptive`) and R. For quantised signatures they are the sum of
    look-ups and the class term, which add up to the score.
    """
    if isinstance(query, Quantised):
        return look_up_sum(query, gallery), class_term(query, gallery)
    return code_similarity(query, gallery, rule), class_similarity(query, gallery, rule)


def scores(query: Signatures, gallery: Signatures, rule: Rule) -> np.ndarray:
    """One query's score for each gallery image, (N,). Higher is better."""
    if isinstance(query, Descriptors) and isinstance(gallery, Descriptors):
        return (query.vectors.astype(np.float64) * gallery.vectors).sum(axis=1).astype(np.float32)
    if isinstance(query, Quantised) and isinstance(gallery, Quantised):
        return look_up_sum(query, gallery) + class_term(query, gallery)
    assert isinstance(query, Codes) and isinstance(gallery, Codes)
    h, r = code_similarity(query, gallery, rule), class_similarity(query, gallery, rule)
    if not rule.reads_classes(gallery):
        return h
    if rule.scoring == "adaptive":
        assert query.confidence is not None
        c = float(query.confidence[0])
        return h + c * c * np.sqrt(np.minimum(r, max(class_similarity(query, query, rule)[0], rule.least_cap)))
    as_candidate = {"product": r * h, "filter": h, "class": r}[rule.scoring]
    return np.where(r > 0, as_candidate, h - OUTSIDER_PENALTY)


def search(queries: Signatures, gallery: Signatures, rule: Rule, k: int) -> TopK:
    """The best k images for each query. Of equal scores, the lower position comes first."""
    table = np.array([scores(queries[[row]], gallery, rule) for row in range(len(queries))])
    table = table.reshape(len(queries), len(gallery))
    positions = np.argsort(-table, axis=1, kind="stable")[:, :k]
    return TopK(positions, np.take_along_axis(table, positions, axis=1))


def locate(query: Signatures, gallery: Signatures, rule: Rule, targets: np.ndarray) -> Placement:
    """Where the gallery positions `targets` stand in one query's ranking."""
    costs = -scores(query, gallery, rule)
    order = np.argsort(costs, kind="stable")
    starts = costs[order].searchsorted(costs[targets], "left")
    ends = costs[order].searchsorted(costs[targets], "right")
    return Placement(np.argsort(order)[targets], starts, ends - starts)
