import math
import sys

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from lookalike.nn.functional.projections import class_centres, itq, lsh, orthogonal_planes, random_rotation


def seeded():
    return torch.Generator().manual_seed(0)


def clusters():
    centres = torch.randn(20, 32, generator=seeded()) * torch.linspace(2, 0.2, 32)
    points = normalize(centres.repeat(50, 1) + 0.3 * torch.randn(1000, 32, generator=seeded())).double()
    return points - points.mean(dim=0)


def closeness_to_signs(projected):
    return float(np.abs(projected).sum() / np.linalg.norm(projected) / math.sqrt(projected.size))


@pytest.mark.skipif(sys.platform == "darwin", reason="faiss crashes beside torch there")
def test_itq_quantises_as_well_as_faiss_and_better_than_a_random_rotation():
    faiss = pytest.importorskip("faiss")
    data = clusters()
    projected = data @ itq(data, 8, seeded()).T
    shuffled = (projected @ random_rotation(8, torch.Generator().manual_seed(1))).float().numpy()
    theirs = faiss.ITQMatrix(8)
    theirs.train(shuffled)
    assert closeness_to_signs(projected.numpy()) > closeness_to_signs(theirs.apply(shuffled)) - 0.01
    assert closeness_to_signs(projected.numpy()) > closeness_to_signs(shuffled) + 0.03


@pytest.mark.parametrize("count", [1, 5, 1000])
def test_codes_can_be_longer_than_the_datas_rank(count):
    planes = itq(clusters()[:count], 100, seeded())
    assert planes.shape == (100, 32)
    assert len(normalize(planes).round(decimals=4).unique(dim=0)) == 100


def test_random_planes_are_orthogonal_within_each_block():
    planes = orthogonal_planes(8, 12, seeded())
    assert planes.shape == (12, 8)
    for block in planes.split(8):
        assert torch.allclose(block @ block.T, torch.eye(len(block)).double())


def test_lsh_bits_differ_as_often_as_the_angle_says():
    bits = torch.tensor([[1.0, 0.0], [0.5, 0.75**0.5]]).double() @ lsh(2, 20_000, seeded()).T > 0
    assert (bits[0] != bits[1]).float().mean() == pytest.approx(1 / 3, abs=0.01)


def test_class_centres_are_hadamard_rows_where_they_can_be():
    centres = class_centres(20, 16, seeded())
    assert set((centres @ centres.T)[~torch.eye(20, dtype=torch.bool)].tolist()) == {0, -16}
    assert (class_centres(50, 12, seeded()).sum(dim=1) == 0).all()


@pytest.mark.parametrize(("classes", "bits", "least"), [(100, 16, 4), (100, 48, 13), (200, 8, 1), (3000, 16, 1)])
def test_no_two_classes_have_near_centres(classes, bits, least):
    for seed in range(3):
        centres = class_centres(classes, bits, torch.Generator().manual_seed(seed))
        assert (bits - (centres @ centres.T).fill_diagonal_(-bits).max()) / 2 >= least
