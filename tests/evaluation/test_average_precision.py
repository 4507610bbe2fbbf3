from itertools import combinations, product

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from lookalike.evaluation.measures import ap_at_k, chance_ap, step_ap, tie_aware_ap, trapezoid_ap

NOTHING = np.array([], np.int64)


def tie_aware(ties):
    """For ties given as (images, positives), in rank order."""
    sizes, positives = np.array(ties).T
    starts = sizes.cumsum() - sizes
    return tie_aware_ap(starts.repeat(positives), sizes.repeat(positives), positives.sum())


def mean_over_all_orders(ties):
    starts = np.cumsum([0] + [size for size, _ in ties[:-1]])
    choices = [combinations(range(start, start + n), p) for start, (n, p) in zip(starts, ties, strict=True)]
    orders = [np.array(sum(choice, ())) for choice in product(*choices)]
    return np.mean([step_ap(ranks, len(ranks)) for ranks in orders])


@pytest.mark.parametrize(
    ("relevance", "step", "trapezoid"),
    [([0, 1], 1 / 2, 1 / 4), ([1, 0, 1], 5 / 6, 19 / 24), ([0, 1, 0, 1, 1], 8 / 15, 73 / 180), ([1, 1], 1, 1)],
)
def test_known_values(relevance, step, trapezoid):
    ranks = np.flatnonzero(relevance)
    assert step_ap(ranks, len(ranks)) == pytest.approx(step)
    assert trapezoid_ap(ranks, len(ranks)) == pytest.approx(trapezoid)


def test_a_positive_never_found_still_counts():
    assert step_ap(np.array([0]), 4) == trapezoid_ap(np.array([0]), 4) == 1 / 4
    assert tie_aware_ap(np.array([0]), np.array([1]), 4) == pytest.approx(1 / 4)
    assert step_ap(NOTHING, 4) == trapezoid_ap(NOTHING, 4) == tie_aware_ap(NOTHING, NOTHING, 4) == 0


def test_step_equals_scikit_learn():
    relevant = np.random.default_rng(0).random(500) < 0.1
    expected = average_precision_score(relevant, -np.arange(500))
    assert step_ap(np.flatnonzero(relevant), relevant.sum()) == pytest.approx(expected)


@pytest.mark.parametrize(("k", "expected"), [(1, 0), (2, 1 / 2), (4, 1 / 2), (5, 8 / 15), (1000, 8 / 15)])
def test_at_k_divides_by_the_hits_there(k, expected):
    assert ap_at_k(np.array([1, 3, 4]), k) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("ties", "expected"),
    [([(4, 2)], 49 / 72), ([(2, 1), (3, 2)], 181 / 270), ([(1, 0), (4, 2), (2, 0), (3, 1)], 73 / 180)],
)
def test_known_tie_aware_values(ties, expected):
    assert tie_aware(ties) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(20))
def test_tie_aware_is_the_mean_over_all_orders(seed):
    rng = np.random.default_rng(seed)
    ties = [(size, rng.integers(size + 1)) for size in rng.integers(1, 6, 3)] + [(2, 1)]
    assert tie_aware(ties) == pytest.approx(mean_over_all_orders(ties))


@pytest.mark.parametrize(("start", "size", "positives"), [(0, 10**6, 1000), (10**7, 2, 2), (10**7, 3, 2)])
def test_closed_form_stays_accurate_in_large_galleries(start, size, positives):
    place = np.arange(size)
    expected = np.mean((1 + place * (positives - 1) / (size - 1)) / (start + 1 + place))
    assert tie_aware([(start, 0), (size, positives)]) == pytest.approx(expected, rel=1e-6, abs=0)


@pytest.mark.parametrize(("size", "positives"), [(1, 1), (4, 2), (7, 1), (7, 3), (5, 5)])
def test_chance_is_the_mean_over_all_orders(size, positives):
    assert chance_ap(size, positives) == pytest.approx(mean_over_all_orders([(size, positives)]))
