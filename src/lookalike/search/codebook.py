"""A stored signature as a query, for when its picture is not at hand."""

import io
from dataclasses import asdict, dataclass, replace
from typing import Self

import numpy as np

from lookalike.search.signatures import FULL_STRENGTH, Codes, Quantised


@dataclass(frozen=True, eq=False)
class Codebook:
    """Two codes score the dot product of the sums of their `centres`, plus the `offsets` of both.

    Attributes:
        centres: (parts, 16, dim).
        offsets: (parts, 16).
        class_weights: (2,), what an image gains for being of the query's class, and loses for being of any.
    """

    centres: np.ndarray
    offsets: np.ndarray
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


def code_as_query(stored: Codes) -> Codes:
    """Its bits weigh alike, and it is as confident as it is sure of its class."""
    if stored.probabilities is None:
        return stored
    return replace(stored, confidence=stored.probabilities.max(axis=1).astype(np.float32))
