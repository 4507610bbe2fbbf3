import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

from lookalike.duplicates.neighbours import clusters


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


@pytest.mark.parametrize("decay", [0, 1])
@pytest.mark.parametrize("count", [1, 30, 3000])
def test_the_trees_find_what_comparing_all_pairs_finds(count, decay):
    random = np.random.default_rng(count)
    vectors = unit(random.normal(size=(count, 64)) / np.arange(1, 65) ** decay)
    near = unit(vectors[: count // 3] + 0.09 * unit(random.normal(size=(count // 3, 64))))
    vectors = random.permutation(np.vstack([vectors, near, np.tile(vectors[:1], (count // 10, 1))]))
    groups = connected_components(vectors @ vectors.T >= 0.995)[1]
    expected = {tuple(np.flatnonzero(groups == group)) for group in np.flatnonzero(np.bincount(groups) > 1)}
    found = set(map(tuple, clusters(vectors, 0.995, leaf_size=32)))
    assert len(found & expected) >= 0.995 * len(expected)
    assert all(len(set(groups[list(cluster)])) == 1 for cluster in found)
    assert count // 10 <= max(map(len, found), default=0)
