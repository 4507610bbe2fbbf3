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

VectorsOf = Callable[[np.ndarray], np.ndarray]  # from gallery positions to float32 (positions, dim)


class Cells(NamedTuple):
    """
    Attributes:
        directions: float32 (cells + 1, size), to be multiplied with a query's `coefficients`. The last is the mean.
        measured: float64 (3,): the reach, the recall that it gave, and the mean number of cells that were read.
    """

    directions: np.ndarray
    measured: np.ndarray

    def closeness(self, queries: Signatures) -> tuple[np.ndarray, np.ndarray]:
        """(Q, cells), and (Q, 1) each query's usual score."""
        products = coefficients(queries) @ self.directions.T
        usual = products[:, -1:].astype(np.float64)
        if isinstance(queries, Quantised) and queries.class_weights is not None:  # its best hits gain their class's
            usual += queries.class_weights.max(axis=1, keepdims=True)
        return products[:, :-1], usual

    def gates(self, queries: Signatures) -> np.ndarray | None:
        """As `Wanted` takes them."""
        if math.isinf(reach := self.measured[0]):
            return None
        closeness, usual = self.closeness(queries)
        return usual + reach * closeness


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
    return np.eye(NUM_CENTRES, dtype=np.float32)[stored.centres()].reshape(len(stored), -1)


def find_cells(size: int, vectors_of: VectorsOf, terms_of: VectorsOf) -> tuple[np.ndarray, np.ndarray]:
    """Each image's cell, and `Cells.directions`. It is spherical k-means (Dhillon and Modha, 2001) about the mean."""
    random, count = np.random.default_rng(0), max(min(round(2 * size**0.5), size // 256), 2)
    chosen = np.sort(random.permutation(size)[: _SAMPLE_FOR_EACH_CELL * count])
    sample = np.concatenate([vectors_of(some) for some in chunks(chosen, _ROWS_AT_ONCE)])
    sample -= (mean := sample.mean(axis=0))
    sums = sample[random.choice(len(sample), count, replace=count > len(sample))]
    for _ in range(_ITERATIONS):
        cells = np.concatenate([_nearest(some, _unit(sums)) for some in chunks(sample, _ROWS_AT_ONCE)])
        sums = _sums_by_cell(sample, cells, count)
    centres, summed_terms = _unit(sums), np.float32(0)
    for some in chunks(np.arange(len(chosen)), 8 * _ROWS_AT_ONCE):
        summed_terms += _sums_by_cell(terms_of(chosen[some]), cells[some], count)
    mean_terms = summed_terms.sum(axis=0) / len(chosen)
    directions = summed_terms - np.bincount(cells, minlength=count)[:, None] * mean_terms
    directions /= np.linalg.norm(sums, axis=1, keepdims=True).clip(1e-12)
    found = [_nearest(vectors_of(some) - mean, centres) for some in chunks(np.arange(size), _ROWS_AT_ONCE)]
    return np.concatenate(found), np.vstack([directions, mean_terms]).astype(np.float32)


def needed_reach(
    closeness: np.ndarray, usual: np.ndarray, cells: np.ndarray, scores: np.ndarray, recall: float
) -> float:
    """The least reach that finds this share of the true hits, which lie in these (Q, k) `cells` with these `scores`."""
    of_hits, lead = np.take_along_axis(closeness, cells, axis=1), scores[:, -1:] - usual
    needed = np.divide(lead, of_hits, out=np.full(cells.shape, np.inf), where=of_hits > 0)
    return max(float(np.quantile(needed, recall, method="higher")), 1e-3)


def _sums_by_cell(vectors: np.ndarray, cells: np.ndarray, count: int) -> np.ndarray:
    groups = np.split(vectors[cells.argsort()], np.bincount(cells, minlength=count).cumsum()[:-1])
    return np.array([group.sum(axis=0) for group in groups])


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)


def _nearest(vectors: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return (vectors @ centres.T).argmax(axis=1).astype(np.uint32)
