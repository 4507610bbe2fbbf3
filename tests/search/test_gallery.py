import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from lookalike.errors import LookalikeError
from lookalike.search import Codes, Descriptors, Gallery, Placement, Rule, reference

CODES = Codes.from_margins(np.random.default_rng(0).normal(size=(2000, 6)))


def run_python(program):
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


def test_searching_descriptors_imports_neither_torch_nor_numba():
    run_python("""
import sys, numpy as np
from lookalike.search import Descriptors, Gallery
descriptors = Descriptors(np.eye(3, dtype=np.float32))
Gallery(descriptors).search(descriptors, 2)
assert not {"torch", "numba"} & set(sys.modules)
""")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_gallery_works_after_a_fork():
    run_python("""
import os, signal, numpy as np
from lookalike.search import Codes, Gallery
codes = Codes.from_margins(np.random.default_rng(0).normal(size=(200, 64)))
gallery = Gallery(codes, threads=2)
before = gallery.search(codes, 5)
if os.fork() == 0:
    signal.alarm(30)
    os._exit(0 if np.array_equal(gallery.search(codes, 5), before) else 1)
assert os.wait()[1] == 0
""")


def test_several_threads_share_a_gallery():
    gallery, expected = Gallery(CODES, threads=2), reference.search(CODES[:70], CODES, Rule(), 9)
    with ThreadPoolExecutor(4) as pool:
        for hits in pool.map(lambda _: gallery.search(CODES[:70], 9), range(8)):
            assert_array_equal(hits, expected)


@pytest.mark.parametrize("threads", [1, 2])
def test_locate_reads_only_a_little_ahead(threads):
    targets = iter([[0]] * len(CODES))
    next(Gallery(CODES, threads=threads).locate(CODES, targets))
    assert len(list(targets)) > 0.9 * len(CODES)


def test_no_queries():
    gallery = Gallery(CODES)
    assert gallery.search(CODES[:0], 5).positions.shape == (0, 5)
    assert list(gallery.locate(CODES[:0], [])) == []


def test_placement_without_ignored_images_is_that_in_a_gallery_without_them():
    rng = np.random.default_rng(0)
    targets, ignored = rng.permutation(len(CODES))[:300], rng.random(300) < 0.5
    (placement,) = Gallery(CODES).locate(CODES[:1], [targets])
    kept = np.setdiff1d(np.arange(len(CODES)), targets[ignored])
    expected = reference.locate(CODES[:1], CODES[kept], Rule(), kept.searchsorted(targets[~ignored]))
    assert_array_equal(placement.without(ignored), expected)


def test_placement_without_ties():
    ranks = np.array([5, 0, 2, 9])
    placement = Placement(ranks, ranks, np.ones(4, int)).without(np.array([False, True, True, False]))
    assert_array_equal(placement, [[3, 7], [3, 7], [1, 1]])


@pytest.mark.parametrize("k", [0, -1, 2.5])
def test_bad_k(k):
    with pytest.raises(LookalikeError, match=f"k={k}"):
        Gallery(CODES).search(CODES[:1], k)


@pytest.mark.parametrize("queries", [Codes.from_margins(np.ones((1, 7))), Descriptors(np.ones((1, 6), np.float32))])
def test_queries_of_another_model(queries):
    with pytest.raises(LookalikeError, match="gallery holds 6-bit codes"):
        Gallery(CODES).search(queries, 1)


@pytest.mark.parametrize("target", [-1, len(CODES)])
def test_targets_outside_the_gallery(target):
    with pytest.raises(IndexError, match="gallery of 2000"):
        list(Gallery(CODES).locate(CODES[:1], [[3, target]]))


@pytest.mark.parametrize("count", [0, 40, 1900])
@pytest.mark.parametrize("signatures", [CODES, Descriptors(np.unpackbits(CODES.bits, axis=1).astype(np.float32))])
def test_among_some_positions_it_ranks_as_a_gallery_of_those_does(signatures, count, monkeypatch):
    monkeypatch.setattr("lookalike.search.engines.dense._ELEMENTS_PER_THREAD", 100)
    among, queries = np.random.default_rng(count).permutation(2000)[:count], signatures[:3]
    gallery = Gallery(signatures, threads=3, among=among)
    for k in (5, 500):
        positions, scores = reference.search(queries, signatures[among], Rule(), k)
        assert_array_equal(gallery.search(queries, k), (among[positions], scores))
        assert_array_equal(gallery.search(queries[:1], k), (among[positions[:1]], scores[:1]))
    if count:
        (placement,) = gallery.locate(queries[:1], [among[[7, 3]]])
        assert_array_equal(placement, reference.locate(queries[:1], signatures[among], Rule(), np.array([7, 3])))
