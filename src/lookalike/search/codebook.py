"""Between signatures and vectors: what a code stands for, and queries from a stored signature or a text."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from lookalike.search.archives import Archived
from lookalike.search.signatures import FULL_STRENGTH, Codes, Descriptors, Quantised, Signatures


@dataclass(frozen=True, eq=False)
class Codebook(Archived):
    """Two codes score the dot product of the sums of their `centres`, plus the `offsets` of both.

    Attributes:
        centres: (parts, 16, dim).
        offsets: (parts, 16).
        class_weights: (2,), what an image gains for being of the query's class, and loses for being of any.
        axes: (dim, size). A picture's vector is about the `mean` plus the sum of its centres times these.
    """

    centres: np.ndarray
    offsets: np.ndarray
    axes: np.ndarray
    mean: np.ndarray
    class_weights: np.ndarray

    def query(self, stored: Quantised, num_classes: int) -> Quantised:
        """Of one signature."""
        chosen = np.arange(stored.num_parts), stored.centres()[0]
        tables = self.centres @ self.centres[chosen].sum(axis=0) + self.offsets + self.offsets[chosen].mean()
        query = replace(stored, tables=tables[None].astype(np.float16))
        if stored.class_words is None:
            return query
        (own, strength), (gain, loss) = stored.classes_and_strengths(), self.class_weights
        weights = gain * (np.arange(num_classes) == own) * (strength / FULL_STRENGTH) ** 2 - loss
        return replace(query, class_weights=weights[None].astype(np.float16))

    @cached_property
    def reader(self) -> np.ndarray:
        """(parts * 16, dim): a query's tables, less the `offsets`, times this are about its vector."""
        centred = self.centres - self.centres.mean(axis=1, keepdims=True)
        return np.linalg.pinv(centred.reshape(-1, centred.shape[2]), rcond=1e-3).T.astype(np.float32)


def stored_vectors(stored: Signatures, codebook: Callable[[], Any]) -> np.ndarray:
    """float32 (N, dim): descriptors, the sums of quantised codes' centres, or a Hamming code's bits as 1 and -1."""
    if isinstance(stored, Descriptors):
        return stored.vectors
    if isinstance(stored, Codes):
        return 2 * np.unpackbits(stored.bits, axis=1, count=stored.num_bits, bitorder="little").astype(np.float32) - 1
    centres = codebook().centres
    return sum(centres[part, codes] for part, codes in enumerate(stored.centres().T)).astype(np.float32)  # type: ignore[union-attr]


def query_vectors(queries: Signatures, codebook: Callable[[], Any]) -> np.ndarray:
    """The queries in the space of `stored_vectors`, with all that they hold beyond a signature but their class."""
    if isinstance(queries, Quantised):
        return (queries.tables - codebook().offsets).reshape(len(queries), -1).astype(np.float32) @ codebook().reader
    vectors = stored_vectors(queries, codebook)
    if isinstance(queries, Codes) and queries.bit_weights is not None:
        low, high = np.unpackbits(queries.bit_weights, axis=2, count=queries.num_bits, bitorder="little").swapaxes(0, 1)
        return vectors * (low + 2 * high)
    return vectors


def as_query(stored: Signatures, codebook: Callable[[], Any], num_classes: int) -> Signatures:
    """Of one signature. A code's bits weigh alike, and it is as confident as it is sure of its class."""
    if isinstance(stored, Quantised):
        return codebook().query(stored, num_classes)
    if isinstance(stored, Codes) and stored.probabilities is not None:
        return replace(stored, confidence=stored.probabilities.max(axis=1).astype(np.float32))
    return stored


def text_queries(vectors: np.ndarray, example: Signatures, codebook: Callable[[], Any]) -> Signatures:
    """Of a text tower's unit vectors, for a gallery like `example`. A score is the cosine, or close to it.

    Text lies far from all pictures, so it is not centred as they are: its product with their mean is added back.
    """
    if not isinstance(example, Quantised):
        return Descriptors(vectors)
    book = codebook()
    tables = np.einsum("qd,pcd->qpc", vectors @ book.axes.T, book.centres, optimize=True)
    tables += (vectors @ book.mean)[:, None, None] / example.num_parts
    return Quantised(np.zeros((len(vectors), example.num_parts // 2), np.uint8), tables=tables.astype(np.float16))
