import math

import pytest
import torch

from lookalike.nn.functional.pooling import centre_prior, crow_pool, gem_pool, max_pool, spoc_pool, sum_pool

MAPS = torch.tensor([[[[1.0, 2.0]], [[-4.0, 2.0]]]])  # one image, two channels, two cells


def test_the_dot_product_of_sums_is_the_sum_over_all_pairs_of_cells():
    first, second = torch.randn(2, 1, 5, 3, 4, generator=torch.Generator().manual_seed(0)).double()
    pairs = sum(float(a @ b) for a in first[0].flatten(1).T for b in second[0].flatten(1).T)
    assert float(sum_pool(first)[0] @ sum_pool(second)[0]) == pytest.approx(pairs)


def test_the_centre_prior_has_a_sigma_of_a_sixth_of_the_shorter_side():
    prior = centre_prior(3, 5)  # sigma = 1/2
    assert [prior[1, 2], prior[0, 2], prior[0, 0]] == pytest.approx([1, math.exp(-2), math.exp(-10)])
    assert spoc_pool(torch.ones(1, 1, 3, 3)).item() == pytest.approx(1 + 4 * math.exp(-2) + 4 * math.exp(-4))


def test_max_and_gem_by_hand():
    assert max_pool(MAPS).tolist() == [[2, 2]]
    assert gem_pool(MAPS)[0].tolist() == pytest.approx([4.5 ** (1 / 3), 4 ** (1 / 3)])


def test_crow_by_hand():
    spatial = [math.sqrt(strength / math.sqrt(17)) for strength in (1, 4)]
    expected = [math.log(1.5) * (spatial[0] + 2 * spatial[1]), math.log(3) * 2 * spatial[1]]
    assert crow_pool(MAPS)[0].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("pool", [sum_pool, spoc_pool, max_pool, gem_pool, crow_pool])
def test_an_empty_map_stays_finite(pool):
    assert pool(torch.zeros(1, 3, 2, 2)).isfinite().all()
