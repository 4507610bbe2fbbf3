"""k-means cells: classes for images that have none. A search reads only the cells that are near enough.

A cell's *closeness* is the query's score with the cell's direction, less its score with the gallery's mean. The cell
is read unless the k-th hit so far exceeds that mean score by more than `reach` times its closeness. So a query with
close hits reads few cells, and one with distant hits, a large k or a narrow filter reads more.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lookalike.search.signatures import NUM_CENTRES, Descriptors, Quantised, Signatures
from lookalike.threads import chunks

_ITERATIONS = 8
_SAMPLE_FOR_EACH_CELL = 48
_ROWS_AT_ONCE = 1024
STEP = 32  # a direction is padded with zeros to a multiple of so many bytes

VectorsOf = Callable[[np.ndarray], np.ndarray]  # from gallery positions to float32 (positions, dim)


class Cells(NamedTuple):
    """
    Attributes:
        directions: int8 (cells, size), to be multiplied with a query's `coefficients`, and then with the `scales`.
        scales: float32 (cells,).
        mean_terms: float32 (size,), the mean of the gallery's `terms`.
        measured: float64 (3,): the reach, the recall that it gave, and the mean number of cells that were read.
    """

    directions: np.ndarray
    scales: np.ndarray
    mean_terms: np.ndarray
    measured: np.ndarray

    def gates(self, queries: Signatures) -> np.ndarray | None:
        """As `Wanted` takes them."""
        return None if math.isinf(reach := self.measured[0]) else self._gates(queries, reach)

    def needed_reach(self, queries: Signatures, cells: np.ndarray, scores: np.ndarray, recall: float) -> float:
        """The least that finds this share of the true hits, which lie in these (Q, k) `cells` with these `scores`."""
        usual = self._gates(queries, 0.0)[:, :1]
        closeness, lead = np.take_along_axis(self._gates(queries, 1.0), cells, axis=1) - usual, scores[:, -1:] - usual
        needed = np.divide(lead, closeness, out=np.full(cells.shape, np.inf), where=closeness > 0)
        return max(float(np.quantile(needed, recall, method="higher")), 1e-3)

    def _gates(self, queries: Signatures, reach: float) -> np.ndarray:
        from lookalike.search.engines.gates import gates  # importing numba takes a moment

        found = gates(np.ascontiguousarray(coefficients(queries)), self.directions, self.scales, self.mean_terms, reach)
        if isinstance(queries, Quantised) and queries.class_weights is not None:  # its best hits gain their class's
            found += queries.class_weights.max(axis=1, keepdims=True)
        return found


def coefficients(queries: Signatures) -> np.ndarray:
    """float32 (Q, size). Their product with an image's `terms` is its score, but for its class."""
    if isinstance(queries, Descriptors):
        return queries.vectors
    assert isinstance(queries, Quantised) and queries.tables is not None
    return queries.tables.reshape(len(queries), -1).astype(np.float32)


def terms(stored: Signatures) -> np.ndarray:
    """float32 (N, size): a descriptor, or a code with a 1 for each part's centre."""
    if isinstance(stored, Descriptors):
        return stored.vectors
    assert isinstance(stored, Quantised)
    return np.eye(NUM_CENTRES, dtype=np.float32)[stored.centres()].reshape(len(stored), stored.num_parts * NUM_CENTRES)


def find_cells(size: int, vectors_of: VectorsOf, terms_of: VectorsOf) -> tuple[np.ndarray, Cells]:
    """Each image's cell, and the cells, by spherical k-means (Dhillon and Modha, 2001) about the mean."""
    random, count = np.random.default_rng(0), max(min(round(2 * size**0.5), size // 256), 2)
    chosen = np.sort(random.permutation(size)[: _SAMPLE_FOR_EACH_CELL * count])
    sample = np.concatenate([vectors_of(some) for some in chunks(chosen, _ROWS_AT_ONCE)])
    sample -= (mean := sample.mean(axis=0))
    sums = sample[random.choice(len(sample), count, replace=count > len(sample))]
    for _ in range(_ITERATIONS):
        cells = np.concatenate([_nearest(some, _unit(sums)) for some in chunks(sample, _ROWS_AT_ONCE)])
        sums = np.array([own.sum(axis=0) for own in _by_cell(sample, cells, count)])
    centres = _unit(sums)
    homes = np.concatenate(
        [_nearest(vectors_of(some) - mean, centres) for some in chunks(np.arange(size), _ROWS_AT_ONCE)]
    )
    # More of its images give a cell a truer direction than the sample has.
    members = [own[:: len(own) // _ROWS_AT_ONCE + 1] for own in _by_cell(np.arange(size), homes, count)]
    mean_terms = terms_of(np.sort(random.permutation(size)[: 16 * _ROWS_AT_ONCE])).mean(axis=0)
    directions = np.array([(terms_of(own) - mean_terms).sum(axis=0) for own in members])
    lengths = [np.linalg.norm((vectors_of(own) - mean).sum(axis=0)) for own in members]
    directions /= np.array(lengths).clip(1e-12)[:, None]
    scales = (np.abs(directions).max(axis=1).clip(1e-30) / 127).astype(np.float32)
    in_bytes = np.pad(np.rint(directions / scales[:, None]).astype(np.int8), [(0, 0), (0, -len(mean_terms) % STEP)])
    return homes, Cells(in_bytes, scales, mean_terms.astype(np.float32), np.zeros(3))


def _by_cell(rows: np.ndarray, cells: np.ndarray, count: int) -> list[np.ndarray]:
    return np.split(rows[cells.argsort(kind="stable")], np.bincount(cells, minlength=count).cumsum()[:-1])


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)


def _nearest(vectors: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return (vectors @ centres.T).argmax(axis=1).astype(np.uint32)
