import itertools

import pytest
import torch

from lookalike.nn.functional import additive
from lookalike.search.beam import BeamSearch


def beam_search(vectors, centres, precisions, beam):
    search = BeamSearch(*(each.numpy() for each in (centres, *additive.look_ahead(centres, precisions))))
    return torch.from_numpy(search.codes(vectors.numpy(), beam)).long()


def test_the_water_level_spends_the_bits_on_the_axes_above_it():
    assert additive.water_level(torch.tensor([16.0, 4.0, 0.5]), bits=3) == pytest.approx(1.0)  # 2 bits, 1 and none
    assert additive.water_level(torch.ones(8), bits=8) == pytest.approx(0.25)


def test_a_beam_that_holds_every_beginning_finds_the_best_code():
    generator = torch.Generator().manual_seed(0)
    centres, vectors = torch.randn(3, 16, 5, generator=generator), 2 * torch.randn(20, 5, generator=generator)
    precisions = torch.tensor([4.0, 2.0, 1.0, 0.5, 0.1])
    codes = beam_search(vectors, centres, precisions, beam=256)
    every_code = torch.tensor(list(itertools.product(range(16), repeat=3)))
    sums = centres[torch.arange(3), every_code].sum(dim=1)
    assert torch.equal(codes, every_code[((vectors[:, None] - sums).square() @ precisions).argmin(dim=1)])


def test_gaussian_centres_beat_the_best_product_quantiser_of_as_many_bits():
    generator = torch.Generator().manual_seed(0)
    centres = additive.gaussian_centres(torch.ones(64), 0.3, num_parts=16, generator=generator)
    vectors = torch.randn(500, 64, generator=generator)
    codes = beam_search(vectors, centres, torch.ones(64) / 0.3, beam=8)
    # At one bit a dimension, no code errs by less than 0.25, and 16 centres in 4 dimensions err by 0.34.
    assert 0.25 < (vectors - additive.decode(codes, centres)).square().mean() < 0.33


def test_refitting_moves_a_centre_to_the_mean_of_its_vectors_and_its_prior():
    centres = additive.refit(torch.tensor([[3.0], [5.0]]), torch.tensor([[2], [2]]), torch.ones(1, 16, 1), prior=2)
    assert centres.flatten().tolist() == [1, 1, 2.5, *[1] * 13]
