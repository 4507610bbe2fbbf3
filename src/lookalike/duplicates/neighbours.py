"""Finding the unit vectors that are nearly equal, in time that grows as N log N.

A tree halves the vectors again and again along random directions, and all pairs within a leaf are compared
(Dasgupta and Freund, 2008). A cut seldom falls between two close vectors, and another tree cuts elsewhere.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

LEAF_SIZE = 256

# A cut parts two vectors with a chance of about this times their distance. Spread evenly on the sphere, it is 0.32.
_PARTING = 0.7
_MOST_MISSED = 0.005  # of the pairs that are only just close enough
_MOST_TREES = 64


def clusters(vectors: np.ndarray, least_cosine: float, leaf_size: int = LEAF_SIZE) -> list[np.ndarray]:
    """The rows, in order, of each set of two or more vectors that a chain of close ones joins."""
    depth = max(math.ceil(math.log2(len(vectors) / leaf_size)), 0)
    random, cluster_of = np.random.default_rng(0), np.arange(len(vectors))
    for _ in range(_trees(depth, distance=math.sqrt(2 - 2 * least_cosine))):
        heights = random.standard_normal((depth, vectors.shape[1]), np.float32) @ vectors.T
        pairs = [_close_pairs(vectors, leaf, cluster_of, least_cosine) for leaf in _leaves(heights)]
        firsts, seconds = np.hstack(pairs)
        links = coo_array((np.ones(len(firsts), bool), (firsts, seconds)), shape=(len(vectors),) * 2)
        cluster_of = connected_components(links, directed=False)[1][cluster_of]
    rows = np.flatnonzero(np.bincount(cluster_of)[cluster_of] > 1)
    rows = rows[np.argsort(cluster_of[rows], kind="stable")]
    return np.split(rows, np.flatnonzero(np.diff(cluster_of[rows])) + 1) if len(rows) else []


def _trees(depth: int, distance: float) -> int:
    """Up to a million vectors get as many as that many need, so the time keeps in step with their number."""
    if depth == 0:
        return 1
    parted = 1 - (1 - min(_PARTING * distance, 0.5)) ** max(depth, 12)
    return min(math.ceil(math.log(_MOST_MISSED) / math.log(parted)), _MOST_TREES)


def _leaves(heights: np.ndarray, rows: np.ndarray | None = None) -> Iterator[np.ndarray]:
    """`heights` (depth, N) are each vector's place along each level's direction."""
    rows = np.arange(heights.shape[1]) if rows is None else rows
    if not len(heights):
        yield rows
        return
    half = len(rows) // 2
    rows = rows[np.argpartition(heights[0, rows], half)]
    yield from _leaves(heights[1:], rows[:half])
    yield from _leaves(heights[1:], rows[half:])


def _close_pairs(vectors: np.ndarray, leaf: np.ndarray, cluster_of: np.ndarray, least_cosine: float) -> np.ndarray:
    """(2, pairs): clusters to join. A leaf of equal vectors gives no more pairs than it has rows."""
    inside, own = vectors[leaf], cluster_of[leaf]
    is_new_link = (inside @ inside.T >= least_cosine) & (own[:, None] < own)
    if np.count_nonzero(is_new_link) <= len(leaf):
        return own[np.array(np.divmod(np.flatnonzero(is_new_link), len(leaf)))]
    _, first_rows, groups = np.unique(connected_components(is_new_link, directed=False)[1], True, True)
    return np.stack([own, own[first_rows[groups]]])
