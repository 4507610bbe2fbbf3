"""The engine equals the plain reference on codes, ties included."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from lookalike.search import RULES, Codes, Gallery, Rule, concatenate, reference
from lookalike.search.engines.hamming import scan

LENGTHS = (1, 12, 48, 64, 100, 256, 512, 1000)
NUM_CLASSES = 9


def draw_codes(rng, size, num_bits):
    """Clustered codes and coarse probabilities, so that ties of every kind are common."""
    centres = np.random.default_rng(0).normal(size=(3, num_bits))
    noise = rng.normal(size=(size, num_bits)) * rng.choice([0, 0.3, 3], (size, 1))
    margins = centres[rng.integers(3, size=size)] + noise + rng.choice([0, 0, 0, -50, 50], (size, 1))
    probabilities = rng.dirichlet([0.3] * 4, size)[:, :3]
    coarse = rng.random(size) < 0.5
    probabilities[coarse] = np.floor(probabilities[coarse] * 4) / 4
    return Codes.from_margins(
        margins,
        weighted=True,
        classes=rng.random((size, NUM_CLASSES)).argsort(axis=1)[:, :3],
        probabilities=probabilities,
        confidence=rng.choice([0, 0.3, 1], size),
    )


def draw_hierarchy(rng):
    similarity = rng.choice([0, 0, 0.3, 1], (NUM_CLASSES, NUM_CLASSES))
    np.fill_diagonal(similarity, 1)
    return similarity


def assert_equals_reference(rng, queries, codes, rule, k, threads):
    gallery = Gallery(codes, rule, threads)
    hits, expected = gallery.search(queries, k), reference.search(queries, codes, rule, k)
    assert_array_equal(hits.positions, expected.positions, strict=True)
    assert_array_equal(hits.scores, expected.scores, strict=True)

    targets = [rng.permutation(len(codes))[: rng.choice([0, 1, 20, len(codes)])] for _ in range(len(queries))]
    for row, placement in zip(range(len(queries)), gallery.locate(queries, targets), strict=True):
        assert_array_equal(placement, reference.locate(queries[[row]], codes, rule, targets[row]), strict=True)


@pytest.mark.parametrize("num_bits", LENGTHS)
@pytest.mark.parametrize("scoring", RULES)
@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 2**32),
    size=st.sampled_from([70, 0, 1, 2, 64, 511, 512, 513, 1100]),
    k=st.sampled_from([10, 1, 2, 100, 512, 5000]),
    threads=st.integers(1, 3),
    threshold=st.sampled_from([0.01, 0, 0.0625, 0.3, 1]),
    hierarchy=st.booleans(),
)
def test_small_galleries(scoring, num_bits, seed, size, k, threads, threshold, hierarchy):
    rng = np.random.default_rng(seed)
    rule = Rule(scoring, threshold, draw_hierarchy(rng) if hierarchy else None, least_cap=rng.choice([0, 0.5]))
    codes = draw_codes(rng, size, num_bits)
    queries = concatenate([draw_codes(rng, 3, num_bits), codes[:1]])
    assert_equals_reference(rng, queries, codes, rule, k, threads)


@pytest.mark.parametrize(("num_bits", "k", "threads"), [(12, 100, 1), (100, 7, 2), (64, 40_000, 3)])
@pytest.mark.parametrize("scoring", RULES)
def test_galleries_of_several_blocks_shared_among_threads(monkeypatch, scoring, num_bits, k, threads):
    monkeypatch.setattr(scan, "MIN_BITS_PER_THREAD", 1)
    rng = np.random.default_rng(k)
    codes, queries = draw_codes(rng, 40_001, num_bits), draw_codes(rng, 4, num_bits)
    assert_equals_reference(rng, queries, codes, Rule(scoring, 0.1), k, threads)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("scoring", RULES)
def test_batches_of_several_chunks(scoring, threads):
    rng = np.random.default_rng(0)
    assert_equals_reference(rng, draw_codes(rng, 230, 48), draw_codes(rng, 90, 48), Rule(scoring), 20, threads)


@pytest.mark.parametrize("num_bits", [*range(1, 70), 127, 255, 341])
def test_the_greatest_distance_overflows_no_counter(num_bits):
    margins = np.where(np.arange(num_bits) < np.array([0, 1, num_bits // 2, num_bits])[:, None], 1.0, -1.0)
    no_class = np.zeros((8, 1))
    codes = Codes.from_margins(
        np.vstack([margins, -margins]), weighted=True, classes=no_class, probabilities=no_class, confidence=[1] * 8
    )
    for scoring in ("hash", "adaptive"):
        assert_equals_reference(np.random.default_rng(0), codes, codes, Rule(scoring), 8, 1)


@pytest.mark.parametrize("bit_weights", [None, np.zeros((5, 2, 6), np.uint8)])
def test_adaptive_queries_without_weights(bit_weights):
    rng = np.random.default_rng(0)
    queries = replace(draw_codes(rng, 5, 48), bit_weights=bit_weights)
    assert_equals_reference(rng, queries, draw_codes(rng, 200, 48), Rule("adaptive"), 30, 1)


def test_a_candidate_at_exactly_one_does_not_end_the_search():
    codes = Codes.from_margins(np.ones((2, 8)), classes=[[5], [0]], probabilities=[[1], [1]], confidence=[0, 0])
    assert Gallery(codes, Rule("adaptive")).search(codes[1:], 1).positions.tolist() == [[0]]


def test_a_query_class_that_no_image_has():
    codes = Codes.from_margins(np.ones((2, 8)), classes=[[0], [65535]], probabilities=[[1], [1]])
    assert Gallery(codes[:1], Rule("product")).search(codes[1:], 1).scores.tolist() == [[-1]]


def test_candidates_are_counted():
    rng = np.random.default_rng(0)
    codes, queries, rule = draw_codes(rng, 300, 12), draw_codes(rng, 40, 12), Rule("filter", 0.05)
    expected = [np.count_nonzero(reference.class_similarity(queries[[row]], codes, rule)) for row in range(40)]
    assert Gallery(codes, rule).count_candidates(queries).tolist() == expected
    assert Gallery(codes).count_candidates(queries).tolist() == [300] * 40


def test_read_only_and_strided_arrays():
    rng = np.random.default_rng(0)
    codes = draw_codes(rng, 200, 64)
    codes = replace(codes, **{name: np.asfortranarray(array)[::-2] for name, array in codes.arrays().items()})
    for array in codes.arrays().values():
        array.flags.writeable = False
    assert_equals_reference(rng, codes[:5], codes, Rule("adaptive"), 30, 2)


@pytest.mark.parametrize("num_bits", [12, 256])
def test_without_classes_the_adaptive_rule_is_the_weighted_share_of_equal_bits(num_bits):
    rng = np.random.default_rng(0)
    margins = rng.normal(size=(600, num_bits))
    codes, rule = Codes.from_margins(margins, weighted=True), Rule("adaptive")
    assert_equals_reference(rng, codes[:3], codes, rule, k=10, threads=1)
    weights = np.rint(3 * np.abs(margins[0]) / np.abs(margins[0]).max())
    (positions,), (scores,) = Gallery(codes, rule).search(codes[:1], 10)
    assert scores == pytest.approx((margins[positions] * margins[0] > 0) @ weights / weights.sum())
