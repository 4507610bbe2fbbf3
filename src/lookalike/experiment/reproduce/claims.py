"""Works out from the runs whether a paper's claim holds."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lookalike.experiment.reports.comparison import Variant, difference_of
from lookalike.experiment.reports.tables import figure_text
from lookalike.experiment.reproduce.paper import Claim

HOLDS, FAILS, NOISE, NOT_RUN = "holds", "does not hold", "within noise", "not run"

_COST_NOISE = 0.1  # a time or a share that is this near its limit could as well be on the other side


class Outcome(NamedTuple):
    """A claim's verdict on one benchmark, and the figure behind it."""

    verdict: str
    evidence: str
    lacks_seeds: bool = False


def judge(claim: Claim, variants: Mapping[str, Variant]) -> Outcome | None:
    """`variants` are one benchmark's, by row. Returns None where a run that the claim needs is missing."""
    if claim.figure:
        return _judge_cost(claim, claim.figure, variants)
    if not variants.keys() >= {*claim.more, *claim.less}:
        return None
    difference = difference_of([variants[row] for row in claim.more], [variants[row] for row in claim.less])
    if difference is None:
        return None
    verdict = HOLDS if difference.low > -claim.margin else FAILS if difference.high < -claim.margin else NOISE
    return Outcome(verdict, str(difference), difference.lacks_seeds)


def _judge_cost(claim: Claim, figure: str, variants: Mapping[str, Variant]) -> Outcome | None:
    rows = [claim.row, claim.below] if isinstance(claim.below, str) else [claim.row]
    if not all(row in variants and variants[row].has(figure) for row in rows):
        return None
    value = variants[claim.row].mean(figure)
    limit = variants[claim.below].mean(figure) if isinstance(claim.below, str) else claim.below
    verdict = NOISE if abs(value - limit) <= _COST_NOISE * limit else HOLDS if value < limit else FAILS
    return Outcome(verdict, f"{figure_text(value)} against {figure_text(limit)}")


def overall(outcomes: Sequence[Outcome]) -> str:
    """A claim fails if any benchmark clearly speaks against it. Otherwise it holds if any clearly speaks for it."""
    for verdict in (FAILS, HOLDS, NOISE):
        if deciding := [outcome for outcome in outcomes if outcome.verdict == verdict]:
            return verdict + "†" * all(outcome.lacks_seeds for outcome in deciding)
    return NOT_RUN
