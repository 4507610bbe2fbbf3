"""The engine equals the plain reference on descriptors, to the last bit."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from lookalike.errors import LookalikeError
from lookalike.search import Descriptors, Gallery, Rule, reference


def draw_descriptors(rng, size, dim, kind):
    vectors = rng.normal(size=(size, dim))
    if kind == "repeated":
        vectors = rng.normal(size=(5, dim))[rng.integers(5, size=size)]
    elif kind == "nearly equal":  # closer than a float32 product can tell
        vectors = np.random.default_rng(0).normal(size=dim) + 1e-7 * vectors
    elif kind == "sparse":
        vectors *= rng.random((size, dim)) < 0.1
    elif kind == "cancelling":  # the order of summing decides even the leading digits
        vectors = np.sign(vectors) * np.where(np.arange(dim) % 7 == 0, 2.0**30, 1.1)
    return Descriptors(vectors.astype(np.float32))


def assert_equals_reference(rng, queries, descriptors, k, threads):
    gallery = Gallery(descriptors, threads=threads)
    hits, expected = gallery.search(queries, k), reference.search(queries, descriptors, Rule(), k)
    assert_array_equal(hits.positions, expected.positions, strict=True)
    assert_array_equal(hits.scores, expected.scores, strict=True)

    size = len(descriptors)
    targets = [rng.permutation(size)[: rng.choice([0, 1, 16, size])] for _ in range(len(queries))]
    for row, placement in zip(range(len(queries)), gallery.locate(queries, targets), strict=True):
        assert_array_equal(placement, reference.locate(queries[[row]], descriptors, Rule(), targets[row]))


@pytest.mark.parametrize("kind", ["plain", "repeated", "nearly equal", "sparse", "cancelling"])
@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 2**32),
    size=st.sampled_from([400, 0, 1, 2, 900]),
    dim=st.sampled_from([40, 1, 3, 384]),
    k=st.sampled_from([10, 1, 100, 5000]),
    threads=st.integers(1, 3),
)
def test_search_and_locate(kind, seed, size, dim, k, threads):
    rng = np.random.default_rng(seed)
    queries, descriptors = draw_descriptors(rng, 4, dim, kind), draw_descriptors(rng, size, dim, kind)
    assert_equals_reference(rng, queries, descriptors, k, threads)


@pytest.mark.parametrize("threads", [1, 3])
def test_batches_of_several_chunks(threads):
    rng = np.random.default_rng(0)
    queries, descriptors = (draw_descriptors(rng, size, 16, "repeated") for size in (300, 50))
    assert_equals_reference(rng, queries, descriptors, 7, threads)


def test_scores_do_not_depend_on_the_memory_layout():
    rng = np.random.default_rng(0)
    queries, descriptors = (draw_descriptors(rng, size, 40, "cancelling") for size in (3, 200))
    transposed = Descriptors(np.asfortranarray(descriptors.vectors))
    assert_array_equal(Gallery(transposed).search(queries, 200), Gallery(descriptors).search(queries, 200))


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e30])
def test_a_diverged_model_is_named(bad):
    good, diverged = (Descriptors(np.full((2, 3), value, np.float32)) for value in (1, bad))
    with pytest.raises(LookalikeError, match="diverged"):
        Gallery(diverged)
    with pytest.raises(LookalikeError, match="diverged"):
        Gallery(good).search(diverged, 1)
    with pytest.raises(LookalikeError, match="diverged"):
        list(Gallery(good).locate(diverged, [[0], [0]]))
