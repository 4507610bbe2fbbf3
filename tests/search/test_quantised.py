"""Quantised signatures: their scores by hand, and the engine against the plain reference, ties included."""

import os
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal, assert_equal

from lookalike.errors import LookalikeError
from lookalike.search import Gallery, Quantised, Rule, concatenate, reference
from lookalike.search.engines.quantised import scanner
from lookalike.search.engines.quantised.queries import unpack

KINDS = ("normal", "near", "coarse", "flat", "lopsided", "offset")  # of tables


def draw(rng, size, num_bytes, num_classes=0, kind="normal"):
    """Clustered, with many copies, so that ties are common."""
    shape = (size, 2 * num_bytes)
    middles = np.random.default_rng(0).integers(16, size=(3, shape[1]))
    strays = rng.random(shape) < rng.choice([0, 0.1, 1], (size, 1))
    centres = np.where(strays, rng.integers(16, size=shape), middles[rng.integers(3, size=size)])
    tables = rng.normal(size=(*shape, 16))
    tables = {
        "normal": lambda: tables / 20,
        "near": lambda: -np.abs(tables) * (np.arange(16) != centres[..., None]),
        "coarse": lambda: tables.round(),
        "flat": lambda: 0 * tables + 3,
        "lopsided": lambda: tables * 10.0 ** rng.integers(-7, 5, (*shape, 1)),
        "offset": lambda: tables + 1000,
    }[kind]()
    if not num_classes:
        return Quantised.from_centres(centres, tables=tables)
    is_dense = rng.random() < 0.5
    return Quantised.from_centres(
        centres,
        tables=tables,
        num_classes=num_classes,
        classes=rng.integers(num_classes, size=size),
        probabilities=rng.choice([0, 0.1, 0.5, 1], size),
        wanted_classes=None if is_dense else rng.integers(num_classes + 1, size=(size, 8)),
        class_weights=rng.choice([0, 0, 0.01, 0.25, 30, -0.5], (size, 8)) - rng.choice([0, 0.5]),
    )


def assert_equals_reference(rng, queries, images, k, threads):
    gallery = Gallery(images, threads=threads)
    hits, expected = gallery.search(queries, k), reference.search(queries, images, Rule(), k)
    assert_array_equal(hits.positions, expected.positions, strict=True)
    assert_array_equal(hits.scores, expected.scores, strict=True)

    targets = [rng.permutation(len(images))[: rng.choice([0, 1, 20, len(images)])] for _ in range(len(queries))]
    for row, placement in zip(range(len(queries)), gallery.locate(queries, targets), strict=True):
        assert_array_equal(placement, reference.locate(queries[[row]], images, Rule(), targets[row]), strict=True)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 2**32),
    size=st.sampled_from([700, 0, 1, 2, 255, 256, 257, 2500]),
    num_bytes=st.sampled_from([14, 2, 5, 6, 7, 8, 16, 31, 32, 130]),
    num_classes=st.sampled_from([0, 1, 8, 9, 5000]),
    k=st.sampled_from([10, 1, 2, 100, 5000]),
    threads=st.integers(1, 3),
)
def test_the_engine_equals_the_reference(kind, seed, size, num_bytes, num_classes, k, threads):
    rng = np.random.default_rng(seed)
    queries, images = (draw(rng, count, num_bytes, num_classes, kind) for count in (3, size))
    assert_equals_reference(rng, queries, images, k, threads)
    terms = [reference.class_term(queries[[row]], images) for row in range(3)]
    expected = [np.sum(each > 0) if num_classes else size for each in terms]
    assert Gallery(images).count_candidates(queries).tolist() == expected


@pytest.mark.parametrize("num_classes", [0, 40])
@pytest.mark.parametrize(("num_queries", "threads"), [(2, 3), (70, 1), (70, 2)])
def test_a_gallery_of_many_tiles_shared_among_threads(monkeypatch, num_classes, num_queries, threads):
    monkeypatch.setattr(scanner, "MIN_BYTES_PER_THREAD", 1)
    rng = np.random.default_rng(0)
    queries, images = (draw(rng, count, 7, num_classes, "near") for count in (num_queries, 17_000))
    assert_array_equal(
        Gallery(images, threads=threads).search(queries, 30), reference.search(queries, images, Rule(), 30)
    )


def test_a_sample_that_holds_all_the_best_images():
    centres = np.zeros((3000, 4), int)
    centres[:: scanner.SAMPLE_STEP][:12] = np.arange(1, 13)[:, None]
    images = Quantised.from_centres(centres)
    queries = Quantised.from_centres(centres[:2], tables=np.tile(np.arange(16) * [[[-1]], [[1]]], (1, 4, 1)))
    assert_array_equal(Gallery(images).search(queries, 20), reference.search(queries, images, Rule(), 20))


def test_a_processor_without_vector_look_ups():
    """numba compiles for the processor that this variable names, which takes a new process."""
    program = f"import runpy; runpy.run_path({__file__!r})['search_every_kind']()"
    subprocess.run(
        [sys.executable, "-c", program], env=os.environ | {"NUMBA_CPU_NAME": "generic"}, check=True, timeout=300
    )


def search_every_kind():
    rng = np.random.default_rng(0)
    for kind in KINDS:
        for num_bytes, num_classes in ((8, 0), (14, 9), (33, 0)):
            queries, images = (draw(rng, count, num_bytes, num_classes, kind) for count in (4, 1500))
            assert_array_equal(Gallery(images).search(queries, 10), reference.search(queries, images, Rule(), 10))


@pytest.mark.parametrize(("num_bytes", "num_classes"), [(8, 0), (6, 100)])
def test_the_engine_holds_at_most_half_as_much_again_as_the_smallest_signatures(num_bytes, num_classes):
    images = concatenate([draw(np.random.default_rng(0), 1000, num_bytes, num_classes).stored()] * 50)
    tracemalloc.start()
    gallery = Gallery(images)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert 1 < held / (len(gallery) * images.bytes_per_image) <= 1.5


def test_scores_by_hand():
    images = Quantised.from_centres(
        np.array([[0, 3, 1, 1], [2, 0, 9, 9], [15, 15, 0, 0]]),
        num_classes=8,
        classes=np.array([7, 2, 5]),
        probabilities=np.array([1, 0.36, 1]),
    )
    tables = np.stack([np.arange(16) / 4, -np.arange(16), np.zeros(16), np.zeros(16)])[None]
    query = replace(
        images[:1],
        tables=tables.astype(np.float16),
        wanted_classes=np.array([[2, 7]], np.uint32),
        class_weights=np.array([[5, 0.5]], np.float16),
    )
    gallery = Gallery(images)
    assert_array_equal(gallery.explain(query, np.arange(3)), [[-3, 0.5, -11.25], [0.5, 3, 0]])
    assert_array_equal(gallery.search(query, 3), [[[1, 0, 2]], [[3.5, -2.5, -11.25]]])
    assert gallery.count_candidates(query).tolist() == [2]


@pytest.mark.parametrize(("num_classes", "word"), [(4096, [0xF9, 0xFF]), (4097, [0x09, 0x00, 0x01])])
def test_what_is_stored(num_classes, word):
    last = np.array([num_classes - 1])
    image = Quantised.from_centres(
        np.array([[1, 2, 3, 15]]), num_classes=num_classes, classes=last, probabilities=np.array([0.36])
    )
    assert image.codes.tolist() == [[0x21, 0xF3]]
    assert image.class_words.tolist() == [word]
    assert image.bytes_per_image == 2 + len(word)
    assert_array_equal(image.classes_and_strengths(), [last, [9]])


def test_parts_join_to_the_whole():
    whole = draw(np.random.default_rng(0), 5, 7, 9)
    assert_equal(concatenate([whole[:2], whole[[]], whole[2:]]).arrays(), whole.arrays())
    assert list(whole.stored().arrays()) == ["codes", "class_words"]


@pytest.mark.parametrize(
    "change",
    [
        {"class_words": None},
        {"class_words": np.zeros((5, 1), np.uint8)},
        {"tables": np.zeros((5, 12, 16), np.float16)},
        {"wanted_classes": np.zeros((5, 3), np.uint32)},
        {"codes": np.zeros((5, 1), np.uint8), "tables": None},
    ],
)
def test_arrays_that_do_not_fit_are_refused(change):
    with pytest.raises(ValueError, match="must"):
        replace(draw(np.random.default_rng(0), 5, 7, 9), **change)


def test_queries_that_cannot_be_ranked():
    rng = np.random.default_rng(0)
    images = draw(rng, 5, 7, 9)
    gallery = Gallery(images)
    with pytest.raises(LookalikeError, match="stored signatures lack"):
        gallery.search(images.stored(), 1)
    with pytest.raises(LookalikeError, match="gallery holds quantised signatures with 14 parts and a class word"):
        gallery.search(draw(rng, 1, 7), 1)
    images.tables[3, 2, 1] = np.nan
    with pytest.raises(LookalikeError, match="NaN"):
        gallery.search(images, 1)


def test_every_finite_float16_is_unpacked_as_numpy_does():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    tables = halves[np.isfinite(halves)].reshape(-1, 4, 16)
    queries = Quantised.from_centres(np.zeros((len(tables), 4)), tables=tables)
    assert_array_equal(unpack(queries, 1)[0], tables)
