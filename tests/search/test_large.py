"""Compact codes and cells, beside the reference."""

import numpy as np
import pytest

from lookalike.search import Descriptors, Gallery, reference


def clustered(random, count, dim):
    centres = np.random.default_rng(dim).normal(size=(40, dim))
    vectors = centres[random.integers(40, size=count)] + random.normal(size=(count, dim))
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


def compact(vectors, **options):
    return Gallery(Descriptors(vectors), arrays=Gallery(Descriptors(vectors), **options).arrays(), **options)


def true_hits(vectors, query, k, allowed=None):
    scores = reference.scores(Descriptors(query[None]), Descriptors(vectors), Gallery(Descriptors(vectors)).rule)
    order = np.argsort(-scores, kind="stable")
    order = order if allowed is None else order[allowed[order]]
    return order[:k], scores[order[:k]]


@pytest.mark.parametrize("seed", range(12))
def test_compact_codes_give_the_references_hits_to_the_bit(seed):
    random = np.random.default_rng(seed)
    count, dim, k = (int(random.choice(each)) for each in ([1, 130, 3000], [1, 7, 64, 257], [1, 10, 200]))
    vectors = clustered(random, count, dim) * random.choice([1, 1e-3, 50], size=(count, 1) if seed % 3 == 0 else None)
    vectors = vectors.astype(np.float32)[random.integers(count, size=count)]  # with copies, which tie
    queries = np.vstack([clustered(random, 4, dim), vectors[:1], np.zeros((1, dim), np.float32)])
    allowed = random.random(count) < 0.5
    for gallery, only in ((compact(vectors), None), (compact(vectors).only(allowed), allowed)):
        for query, positions, scores in zip(queries, *gallery.search(Descriptors(queries), k), strict=True):
            np.testing.assert_equal((positions, scores), true_hits(vectors, query, k, only))


def test_a_float_that_has_changed_is_found_before_it_changes_a_hit():
    vectors = clustered(np.random.default_rng(0), 1000, 32)
    gallery, query = compact(vectors), Descriptors(vectors[[5]])
    vectors[5].view(np.uint32)[3] ^= 1
    with pytest.raises(ValueError, match="has been changed"):
        gallery.search(query, 3)


@pytest.mark.parametrize("recall", [0.9, 0.99])
def test_cells_keep_their_recall_for_other_queries_and_fill_any_page(recall):
    random = np.random.default_rng(0)
    vectors, queries = clustered(random, 12_000, 32), Descriptors(clustered(random, 500, 32))
    gallery, true = Gallery(Descriptors(vectors)).with_cells(recall), Gallery(Descriptors(vectors)).search(queries, 10)
    found = gallery.search(queries, 10).positions
    share = np.mean([np.isin(wanted, hits) for wanted, hits in zip(true.positions, found, strict=True)])
    _, reported, num_read = gallery.cells.measured
    assert min(share, reported) >= recall - 0.01
    assert num_read < len(gallery.cells.directions) / 3
    np.testing.assert_equal(tuple(gallery.search(queries, 10, exact=True)), tuple(true))
    allowed = np.arange(len(vectors)) % 600 == 0
    assert {*gallery.only(allowed).search(queries[[0]], 20).positions[0]} == {*np.flatnonzero(allowed)}


@pytest.mark.parametrize("dim", [5, 32, 100, 2048])
def test_gates_are_the_products_with_the_cells_directions(dim):
    random = np.random.default_rng(dim)
    gallery, queries = Gallery(Descriptors(clustered(random, 1500, dim))), clustered(random, 3, dim)
    cells = gallery.with_cells(0.9).cells._replace(measured=np.array([2.0]))
    directions = cells.directions[:, :dim] * cells.scales[:, None].astype(float)
    expected = (queries @ cells.mean_terms)[:, None] + 2 * queries @ directions.T
    np.testing.assert_allclose(cells.gates(Descriptors(queries)), expected, atol=2e-4)
