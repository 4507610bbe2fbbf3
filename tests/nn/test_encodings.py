import math

import numpy as np
import pytest
import torch
from skimage.feature import fisher_vector as reference_fisher_vector
from sklearn.mixture import GaussianMixture

from lookalike.nn.functional import encodings
from lookalike.nn.functional.regions import best_mix_cosine, channel_masks, pyramid_masks, pyramid_squares
from lookalike.search.rules import class_similarity

CENTRES = torch.tensor([[0.0, 0.0], [10.0, 0.0]])
FEATURES = torch.tensor([[1.0, 0.0], [3.0, 0.0], [10.0, -9.0]])


def test_bag_of_features_by_hand():
    assert encodings.word_counts(FEATURES, CENTRES).tolist() == [2, 1]
    weights = encodings.inverse_document_frequency(torch.tensor([[2, 1], [5, 0], [1, 0]]))
    assert weights.tolist() == pytest.approx([math.log(4 / 3), math.log(4)])


def test_vlad_by_hand():
    assert encodings.vlad(FEATURES, CENTRES).tolist() == pytest.approx([2 / 13**0.5, 0, 0, -3 / 13**0.5])


def test_triangulation_by_hand():
    directions = encodings.triangulate(torch.tensor([[6.0, 8.0]]), torch.tensor([[0.0, 0.0], [6.0, 9.0]]))
    assert directions[0].tolist() == pytest.approx([0.6, 0.8, 0, -1])


def test_the_fisher_vector_agrees_with_scikit_image():
    features = np.random.default_rng(0).normal(size=(200, 5))
    mixture = GaussianMixture(3, covariance_type="diag", random_state=0).fit(features)
    theirs = reference_fisher_vector(features[:40], mixture, improved=True)[3:]  # without the weights' gradients
    theirs[15:] *= -1  # it has the other sign for the deviations
    parameters = (mixture.weights_, mixture.means_, np.sqrt(mixture.covariances_))
    ours = encodings.fisher_vector(torch.tensor(features[:40]), *map(torch.tensor, parameters))
    np.testing.assert_allclose(ours, theirs / np.linalg.norm(theirs), atol=1e-9)


def test_an_image_without_features_encodes_to_zeros():
    nothing = FEATURES[:0]
    assert not encodings.vlad(nothing, CENTRES).any()
    assert not encodings.word_counts(nothing, CENTRES).any()
    assert not encodings.fisher_vector(nothing, torch.ones(2) / 2, CENTRES, torch.ones(2, 2)).any()


def test_the_pyramid_has_the_papers_counts_and_covers_the_map():
    assert len(pyramid_squares(12, 12)) == 1 + 4 + 9
    assert len(pyramid_squares(24, 32)) == 2 + 6 + 12
    assert pyramid_masks(12, 12)[5:].sum(dim=0).min() >= 1
    assert pyramid_masks(1, 1).all()


def test_channels_that_are_active_in_the_same_cells_make_one_region():
    left, right = torch.tensor([[1.0, -1.0]]), torch.tensor([[0.0, 5.0]])
    masks = channel_masks(torch.stack([left, right, 3 * left]), 2)
    assert sorted(masks.flatten(1).round().tolist()) == [[0, 1], [1, 0]]


def test_the_best_mix_by_hand_and_by_brute_force():
    assert best_mix_cosine(np.array([0.6, 0, 0.8]), np.eye(3)[:2]) == pytest.approx(0.6)
    assert best_mix_cosine(np.array([0.6, -0.8]), np.eye(2)) == pytest.approx(0.6)  # no negative share
    random = np.random.default_rng(0)
    for _ in range(20):
        regions, query = random.normal(size=(3, 6)), random.normal(size=6)
        query /= np.linalg.norm(query)
        mixes = np.vstack([np.eye(3), random.dirichlet(np.ones(3) / 2, 20_000)]) @ regions
        brute = max((mixes @ query / np.linalg.norm(mixes, axis=1)).max(), 0)
        assert brute - 1e-9 <= best_mix_cosine(query, regions) <= brute + 0.01


def test_nearer_relatives_are_more_alike():
    parents = {"lemur": ["primate"], "monkey": ["primate"], "primate": ["animal"], "dog": ["animal"]}
    parents |= {"animal": ["thing"], "house": ["thing"]}
    similarity = class_similarity(["lemur", "monkey", "dog", "house"], parents, weight=1)
    assert similarity[0].tolist() == pytest.approx([1, 2 / 3, 6**-0.5, 0])
    assert (class_similarity(["lemur", "monkey", "dog"], parents, weight=0)[np.arange(3)] == np.eye(3)).all()
