"""From the ranks of each query's positives to the figures of a run."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.stats import hypergeom

from lookalike.data.truth import ScoringRules
from lookalike.maths.average_precision import ap_at_k, chance_ap, step_ap, tie_aware_ap, trapezoid_ap
from lookalike.processes import from_all_ranks, joined_arrays
from lookalike.search import Placement

DEPTHS = (1, 5, 10)
DEFAULT_CUTOFF = 1000
RECALLS = np.linspace(0.05, 1, 20)


@dataclass(frozen=True)
class Outcome:
    """Where one query's positives were found, junk aside. Some may not have been found at all."""

    found: Placement
    num_positives: int
    gallery_size: int


@dataclass(frozen=True)
class Summary:
    figures: dict[str, float]
    average_precisions: np.ndarray  # for each query; NaN where it has no positive
    precisions: np.ndarray  # the mean precision at each of RECALLS
    misled: np.ndarray  # the rows of the queries that have a positive, and a wrong first hit


def summarise(
    outcomes: Iterable[Outcome], rules: ScoringRules, seen: np.ndarray | None, *, ties: bool, shared: bool = False
) -> Summary:
    """Queries without a positive are counted, and left out of every mean but `map_all_queries`, where they score 0.

    `ties` adds tie-aware AP. With `shared`, each process gives the outcomes of its own share of the queries.
    """
    rows, curves, has_positives = [], [], []
    for outcome in outcomes:
        has_positives.append(outcome.num_positives > 0)
        if has_positives[-1]:
            order = np.argsort(outcome.found.ranks)
            ranks = outcome.found.ranks[order]
            rows.append(_measure(ranks, outcome, rules))
            if ties:
                tie_groups = outcome.found.tie_starts[order], outcome.found.tie_sizes[order]
                rows[-1]["map_tie_aware"] = tie_aware_ap(*tie_groups, outcome.num_positives)
            curves.append(_precisions_at_recalls(ranks, outcome.num_positives))

    names, join = list(rows[0] if rows else ()), joined_arrays if shared else np.concatenate
    names = max(from_all_ranks(names), key=len) if shared else names
    columns = {name: join([np.array([row[name] for row in rows], float)]) for name in names}
    scored, precisions = join([np.array(has_positives, bool)]), join([np.reshape(curves, (-1, len(RECALLS)))])
    figures, count = {name: float(column.mean()) for name, column in columns.items()}, len(precisions)
    average_precisions = np.full(len(scored), np.nan)
    average_precisions[scored] = columns.get("map", [])
    if seen is not None:
        for name, members in {"map_seen": seen & scored, "map_unseen": ~seen & scored}.items():
            if members.any():
                figures[name] = float(average_precisions[members].mean())
    if 0 < count < len(scored):
        figures["map_all_queries"] = figures["map"] * count / len(scored)
    figures |= {"num_queries": count, "queries_without_positives": len(scored) - count}
    misled = np.flatnonzero(scored)[np.equal(columns.get("precision_at_1", []), 0)]
    return Summary(figures, average_precisions, precisions.sum(axis=0) / max(count, 1), misled)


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
