import numpy as np
import pytest
from scipy.stats import ttest_ind, ttest_rel

from lookalike.experiment.reports.intervals import contrast


def test_with_one_seed_it_is_the_paired_t_interval_over_queries():
    random = np.random.default_rng(0)
    these = random.uniform(size=300)
    those = these - random.normal(0.02, 0.05, 300)
    expected = [(these - those).mean(), *ttest_rel(these, those).confidence_interval()]
    assert contrast([(1, these[None]), (-1, those[None])])[:3] == pytest.approx(expected)


def test_where_only_the_seeds_differ_it_is_welchs_interval():
    these, those = np.array([0.5, 0.56, 0.58]), np.array([0.4, 0.41, 0.47, 0.5])
    queries = np.linspace(-0.3, 0.3, 50)
    found = contrast([(1, these[:, None] + queries), (-1, those[:, None] + queries)])
    assert found[1:3] == pytest.approx(ttest_ind(these, those, equal_var=False).confidence_interval())


def called_different(seeds, queries, by_seed, by_query, by_both, gap=0.0):
    """The share of 1,000 trials. `by_query` is how much two methods differ on single queries, whatever the seed."""
    random, count = np.random.default_rng(0), 0
    for _ in range(1000):
        shared = random.uniform(0.2, 0.8, queries)
        these, those = (
            shared
            + random.normal(0, by_query, queries)
            + random.normal(0, by_seed, (seeds, 1))
            + random.normal(0, by_both, (seeds, queries))
            for _ in range(2)
        )
        count += not contrast([(1, these + gap), (-1, those)]).is_within_noise
    return count / 1000


@pytest.mark.parametrize(
    "setting", [(3, 600, 0.02, 0, 0.1), (5, 600, 0.005, 0, 0.1), (5, 55, 0.02, 0, 0.1), (3, 200, 0.005, 0.1, 0.1)]
)
def test_equally_good_methods_are_called_different_about_one_time_in_twenty(setting):
    assert 0.02 < called_different(*setting) < 0.07


def test_a_real_difference_is_found():
    assert called_different(3, 600, 0.01, 0, 0.1, gap=0.05) > 0.9
