"""From the ranks of each query's positives to the metrics of a run, by each definition of average precision (AP).

`ranks` are the sorted ranks, from 0, of the positives that a search found, once ignored images are
removed. `num_positives` is their number in the ground truth, at least 1: one never found still counts.
"""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import digamma
from scipy.stats import hypergeom

from lookalike.data.truth import Judgement, ScoringRules
from lookalike.processes import joined_arrays
from lookalike.ranks import from_all_ranks
from lookalike.search import Codes, Gallery, Placement

RADIUS = 2
_QUERIES_AT_ONCE = 256

DEPTHS = (1, 5, 10)
DEFAULT_CUTOFF = 1000
RECALLS = np.linspace(0.05, 1, 20)
CURVE_DEPTHS = np.array([1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000])


def step_ap(ranks: np.ndarray, num_positives: int) -> float:
    """The mean of the precision at each positive."""
    return float(_precisions(ranks).sum() / num_positives)


def trapezoid_ap(ranks: np.ndarray, num_positives: int) -> float:
    """As Holidays and Oxford score: each positive takes the mean of the precision before it and at it."""
    ranks = np.asarray(ranks)
    before = np.divide(np.arange(len(ranks)), ranks, out=np.ones(len(ranks)), where=ranks > 0)
    return float((before + _precisions(ranks)).sum() / (2 * num_positives))


def ap_at_k(ranks: np.ndarray, k: int) -> float:
    """As hashing papers score: step AP over the top k, divided by the hits there. No hit scores 0."""
    ranks = np.asarray(ranks)
    hits = ranks[ranks < k]
    return step_ap(hits, max(len(hits), 1))


def tie_aware_ap(tie_starts: np.ndarray, tie_sizes: np.ndarray, num_positives: int) -> float:
    """The mean of step AP over all orders within ties (He et al., 2018).

    Args:
        tie_starts: for each positive, in rank order, the rank at which its group of equal scores starts.
        tie_sizes: the number of images in that group.
    """
    starts, positives_before, positives = np.unique(tie_starts, return_index=True, return_counts=True)
    sizes = np.asarray(tie_sizes)[positives_before]
    return float(_expected_precisions(starts, sizes, positives_before, positives).sum() / num_positives)


def chance_ap(gallery_size: int, num_positives: int) -> float:
    """The expected step AP of a random order: the whole gallery is one tie."""
    return float(_expected_precisions(0, gallery_size, 0, num_positives) / num_positives)


def _precisions(ranks: np.ndarray) -> np.ndarray:
    return np.arange(1, len(ranks) + 1) / (np.asarray(ranks) + 1)


def _expected_precisions(
    start: np.ndarray | int, size: np.ndarray | int, before: np.ndarray | int, positives: np.ndarray | int
) -> np.ndarray:
    """The expected sum of the precisions at a tie's `positives`, when `before` positives precede the tie.

    A positive in place j of the tie has, on average, j * slope of the others ahead of it, so its precision is
    (before + 1 + j * slope) / (start + 1 + j). Summed over j, that needs only two harmonic numbers.
    """
    slope = (positives - 1) / np.maximum(size - 1, 1)
    first = np.asarray(start + 1, np.float64)
    reciprocals = np.log1p(size / first) + _digamma_minus_log(first + size) - _digamma_minus_log(first)
    return positives / size * (size * slope + (before + 1 - slope * first) * reciprocals)


def _digamma_minus_log(x: np.ndarray) -> np.ndarray:
    """Two harmonic numbers far down a ranking share most of their digits. This is the part that differs."""
    return np.where(x < 1000, digamma(x) - np.log(x), -1 / (2 * x) - 1 / (12 * x**2) + 1 / (120 * x**4))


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


@dataclass(frozen=True)
class Outcome:
    """Where one query's positives were found, junk aside. Some may not have been found at all."""

    found: Placement
    num_positives: int
    gallery_size: int


@dataclass(frozen=True)
class Summary:
    metrics: dict[str, float]
    average_precisions: np.ndarray  # for each query; NaN where it has no positive
    precisions: np.ndarray  # the mean precision at each of RECALLS
    precisions_at_depths: np.ndarray  # the mean precision of the first hits, for each of CURVE_DEPTHS


def summarise(
    outcomes: Iterable[Outcome], rules: ScoringRules, seen: np.ndarray | None, *, ties: bool, shared: bool = False
) -> Summary:
    """Queries without a positive are counted, and left out of every mean but `map_all_queries`, where they score 0.
    Where no query has a negative either, every ranking is perfect, so none is scored.

    `ties` adds tie-aware AP. With `shared`, each process gives the outcomes of its own share of the queries.
    """
    rows, curves, has_positives, has_negatives = [], [], [], False
    for outcome in outcomes:
        has_negatives |= 0 < outcome.num_positives < outcome.gallery_size
        has_positives.append(outcome.num_positives > 0)
        if has_positives[-1]:
            order = np.argsort(outcome.found.ranks)
            ranks = outcome.found.ranks[order]
            rows.append(_measure(ranks, outcome, rules))
            if ties:
                tie_groups = outcome.found.tie_starts[order], outcome.found.tie_sizes[order]
                rows[-1]["map_tie_aware"] = tie_aware_ap(*tie_groups, outcome.num_positives)
            at_depths = np.searchsorted(ranks, CURVE_DEPTHS) / CURVE_DEPTHS
            curves.append(np.concatenate([_precisions_at_recalls(ranks, outcome.num_positives), at_depths]))

    if not any(from_all_ranks(has_negatives) if shared else [has_negatives]):
        rows, curves, has_positives = [], [], [False] * len(has_positives)
    names, join = list(rows[0] if rows else ()), joined_arrays if shared else np.concatenate
    names = max(from_all_ranks(names), key=len) if shared else names
    columns = {name: join([np.array([row[name] for row in rows], float)]) for name in names}
    scored = join([np.array(has_positives, bool)])
    precisions = join([np.reshape(curves, (-1, len(RECALLS) + len(CURVE_DEPTHS)))])
    metrics, count = {name: float(column.mean()) for name, column in columns.items()}, len(precisions)
    average_precisions = np.full(len(scored), np.nan)
    average_precisions[scored] = columns.get("map", [])
    if seen is not None:
        for name, members in {"map_seen": seen & scored, "map_unseen": ~seen & scored}.items():
            if members.any():
                metrics[name] = float(average_precisions[members].mean())
    if 0 < count < len(scored):
        metrics["map_all_queries"] = metrics["map"] * count / len(scored)
    metrics |= {"num_queries": count, "queries_without_positives": len(scored) - count}
    at_recalls, at_depths = np.split(precisions.sum(axis=0) / max(count, 1), [len(RECALLS)])
    return Summary(metrics, average_precisions, at_recalls, at_depths)


def _measure(ranks: np.ndarray, outcome: Outcome, rules: ScoringRules) -> dict[str, float]:
    cutoff = rules.cutoff or DEFAULT_CUTOFF
    kinds = {
        "step": step_ap(ranks, outcome.num_positives),
        "trapezoid": trapezoid_ap(ranks, outcome.num_positives),
        "at_k": ap_at_k(ranks, cutoff),
    }
    within_r = ranks[ranks < outcome.num_positives]
    row = {
        "map": kinds[rules.ap],
        "map_step": kinds["step"],
        "map_trapezoid": kinds["trapezoid"],
        f"map_at_{cutoff}": kinds["at_k"],
        "chance": _chance(rules.ap, cutoff, outcome.gallery_size, outcome.num_positives),
        "map_at_r": step_ap(within_r, outcome.num_positives),
        "r_precision": len(within_r) / outcome.num_positives,
    }
    end = ranks[-1] + 1 if rules.precision_stops_at_last_positive and len(ranks) else outcome.gallery_size
    for depth, hits in zip(DEPTHS, np.searchsorted(ranks, DEPTHS).tolist(), strict=True):
        row[f"precision_at_{depth}"] = hits / min(depth, end)
        row[f"recall_at_{depth}"] = hits / outcome.num_positives
    row |= {f"hit_at_{depth}": float(len(ranks) > 0 and ranks[0] < depth) for depth in rules.hit_depths}
    if rules.ns_score:
        row["ns_score"] = float(np.searchsorted(ranks, 4))
    return row


@functools.cache
def _chance(definition: str, cutoff: int, gallery_size: int, num_positives: int) -> float:
    """The mean AP of all possible rankings."""
    step = chance_ap(gallery_size, num_positives)
    if definition == "trapezoid":
        return (step + num_positives / gallery_size) / 2
    if definition == "at_k" and cutoff < gallery_size:
        hits = np.arange(1, min(cutoff, num_positives) + 1)
        odds = np.exp(hypergeom.logpmf(hits, gallery_size, num_positives, cutoff))
        return float(odds @ [chance_ap(cutoff, count) for count in hits.tolist()])
    return step


def _precisions_at_recalls(ranks: np.ndarray, num_positives: int) -> np.ndarray:
    needed = np.ceil(RECALLS * num_positives - 1e-9).astype(int)
    return needed / (np.append(ranks, np.inf)[np.minimum(needed - 1, len(ranks))] + 1)
