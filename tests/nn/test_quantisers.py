import numpy as np
import pytest
import torch
from torch.nn.functional import cosine_similarity

from lookalike.nn.quantisers import AdditiveQuantiser, ProductQuantiser
from lookalike.search import Gallery, Quantised


def vectors(count, size=96, seed=0):
    return torch.randn(count, size, generator=torch.Generator().manual_seed(seed)) / torch.arange(4.0, size + 4).sqrt()


def signatures(quantiser, embeddings):
    return Quantised.from_centres(quantiser.encode(embeddings).numpy(), tables=quantiser.tables(embeddings).numpy())


def test_scores_follow_the_cosines_more_closely_with_more_bytes():
    gallery = vectors(200, seed=1)
    cosines = cosine_similarity(gallery[:20, None], gallery[None], dim=2).numpy()
    misses = []
    for num_bytes in (8, 17, 64):
        quantiser = AdditiveQuantiser(96, 2 * num_bytes)
        quantiser.fit(vectors(300))
        made = signatures(quantiser, gallery)
        assert made.bytes_per_image == num_bytes
        hits = Gallery(made.stored()).search(made[:20], k=200)
        assert hits.positions[:, 0].tolist() == list(range(20))
        misses.append(np.abs(hits.scores - np.take_along_axis(cosines, hits.positions, axis=1)).mean())
    assert 0.07 > misses[0] > 1.3 * misses[1] > 3 * misses[2]


@pytest.mark.parametrize("count", [1, 2, 20])
def test_after_a_fit_on_a_few_images_a_near_copy_still_comes_first(count):
    quantiser = AdditiveQuantiser(96, 32)
    gallery = vectors(50) + 0.1
    quantiser.fit(gallery[:count])
    copies = signatures(quantiser, gallery + 0.1 * vectors(50, seed=1))
    assert Gallery(signatures(quantiser, gallery).stored()).search(copies, k=1).positions[:, 0].tolist() == [*range(50)]


@pytest.mark.parametrize("embeddings", [torch.ones(40, 8), torch.zeros(40, 8), vectors(40, size=1)])
def test_embeddings_that_hardly_vary_give_finite_tables(embeddings):
    quantiser = AdditiveQuantiser(embeddings.shape[1], 64)
    quantiser.fit(embeddings)
    assert quantiser.tables(embeddings).isfinite().all()


def test_a_product_quantiser_keeps_sixteen_values_a_part_exactly_and_scores_by_distance():
    points = torch.nn.functional.normalize(vectors(16, size=7))
    for euclidean in (True, False):  # between unit vectors both are the cosine
        quantiser = ProductQuantiser(7, 4, euclidean)
        quantiser.fit(points.repeat(3, 1))
        assert torch.allclose(quantiser.decode(quantiser.encode(points)), points, atol=1e-6)
        made = signatures(quantiser, points)
        hits = Gallery(made.stored()).search(made, k=16)
        assert hits.scores == pytest.approx((points @ points.T).sort(descending=True).values.numpy(), abs=2e-3)


def test_a_fit_follows_its_seed_and_leaves_the_global_one_alone():
    state, codes = torch.get_rng_state(), []
    for seed in (0, 0, 1):
        quantiser = AdditiveQuantiser(96, 16)
        quantiser.fit(vectors(100), seed)
        codes.append(quantiser.encode(vectors(10)))
    assert torch.equal(codes[0], codes[1]) and not torch.equal(codes[0], codes[2])
    assert torch.equal(state, torch.get_rng_state())
