"""From a label's score, and its margin to the next label, to the chance that it is right."""

from typing import NamedTuple

import numpy as np

FALSE_ACCEPTS = 0.05

_MARGIN_WEIGHTS = (0.0, 0.5, 1.0)
_USUAL_SLOPE, _PRIOR = 10.0, 0.02  # few trials, or none that are right, leave the slope about here
_NEWTON_STEPS = 30


class Trials(NamedTuple):
    """For each query, its best label's score and margin; whether that label is right; and whether none could be."""

    scores: np.ndarray
    margins: np.ndarray
    is_right: np.ndarray
    is_unknown: np.ndarray


class Confidence(NamedTuple):
    """A logistic curve over the *evidence*, which is the score plus `margin_weight` times the margin.

    Attributes:
        threshold: the least confidence at which a label is named.
    """

    margin_weight: float
    slope: float
    middle: float
    threshold: float

    def __call__(self, scores: np.ndarray, margins: np.ndarray) -> np.ndarray:
        return _logistic(self.slope * (scores + self.margin_weight * margins - self.middle))

    @classmethod
    def fitted(cls, trials: Trials, false_accepts: float) -> "Confidence":
        """It takes the margin's weight that accepts the most right answers, at about this share of false accepts."""

        def accepted_right(weight: float) -> int:
            evidence = trials.scores + weight * trials.margins
            limits = [passed_by(evidence[trials.is_unknown], false_accepts * factor) for factor in (0.5, 1, 1.5)]
            return int((evidence[trials.is_right, None] >= limits).sum())

        weight = max(_MARGIN_WEIGHTS, key=accepted_right)
        curve = cls(weight, *_fit_curve(trials.scores + weight * trials.margins, trials.is_right), 0.0)
        strangers = curve(trials.scores[trials.is_unknown], trials.margins[trials.is_unknown])
        return curve._replace(threshold=passed_by(strangers, false_accepts))


def passed_by(values: np.ndarray, share: float) -> float:
    """The least threshold that a further value like these reaches with at most this chance, or else their greatest."""
    rank = min(int(np.ceil((len(values) + 1) * (1 - share))), len(values))
    return float(np.nextafter(np.sort(values.astype(np.float64))[rank - 1], np.inf))


def _fit_curve(evidence: np.ndarray, is_right: np.ndarray) -> tuple[float, float]:
    """The slope and the middle. The targets are drawn in a little, as by Platt (1999)."""
    right, wrong = is_right.sum(), (~is_right).sum()
    targets = np.where(is_right, (right + 1) / (right + 2), 1 / (wrong + 2))
    inputs = np.column_stack([evidence - evidence.mean(), np.ones(len(evidence))])
    usual, penalty = np.array([_USUAL_SLOPE, 0.0]), np.diag([_PRIOR, 1e-6])
    weights = np.zeros(2)
    for _ in range(_NEWTON_STEPS):
        chances = _logistic(inputs @ weights)
        gradient = inputs.T @ (chances - targets) + penalty @ (weights - usual)
        weights -= np.linalg.solve(inputs.T * (chances * (1 - chances)) @ inputs + penalty, gradient)
    slope = max(weights[0], 1.0)
    return float(slope), float(evidence.mean() - weights[1] / slope)


def _logistic(values: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -values.astype(np.float64)))
