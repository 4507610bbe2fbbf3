"""Queries that come from no picture: a stored signature, or a text's vector."""

import io
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Self

import numpy as np

from lookalike.search.signatures import FULL_STRENGTH, Codes, Descriptors, Quantised, Signatures


@dataclass(frozen=True, eq=False)
class Codebook:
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

    def to_bytes(self) -> bytes:
        np.savez(content := io.BytesIO(), **asdict(self))
        return content.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(**np.load(io.BytesIO(content)))


def as_query(stored: Signatures, codebook: Callable[[], Codebook], num_classes: int) -> Signatures:
    """Of one signature. A code's bits weigh alike, and it is as confident as it is sure of its class."""
    if isinstance(stored, Quantised):
        return codebook().query(stored, num_classes)
    if isinstance(stored, Codes) and stored.probabilities is not None:
        return replace(stored, confidence=stored.probabilities.max(axis=1).astype(np.float32))
    return stored


def text_queries(vectors: np.ndarray, example: Signatures, codebook: Callable[[], Codebook]) -> Signatures:
    """Of a text tower's unit vectors, for a gallery like `example`. A score is the cosine, or close to it.

    Text lies far from all pictures, so it is not centred as they are: its product with their mean is added back.
    """
    if not isinstance(example, Quantised):
        return Descriptors(vectors)
    book = codebook()
    tables = np.einsum("qd,pcd->qpc", vectors @ book.axes.T, book.centres, optimize=True)
    tables += (vectors @ book.mean)[:, None, None] / example.num_parts
    return Quantised(np.zeros((len(vectors), example.num_parts // 2), np.uint8), tables=tables.astype(np.float16))
