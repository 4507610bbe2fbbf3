"""What a gallery answers."""

from typing import NamedTuple

import numpy as np


class Hits(NamedTuple):
    """Each query's best images, best first: int64 gallery `positions` and their `scores`, both (Q, k)."""

    positions: np.ndarray
    scores: np.ndarray


class Placement(NamedTuple):
    """Where one query's targets stand in its ranking of the whole gallery. All are int64 (T,).

    Attributes:
        ranks: each target's rank, from 0.
        tie_starts: the rank at which its group of equal scores starts.
        tie_sizes: the number of images in that group.
    """

    ranks: np.ndarray
    tie_starts: np.ndarray
    tie_sizes: np.ndarray

    def without(self, ignored: np.ndarray) -> "Placement":
        """The other targets' placement, as if those marked in `ignored` (T,) were not in the gallery."""
        ignored = np.asarray(ignored, bool)
        gone = np.sort(self.ranks[ignored])
        ranks, starts, sizes = (array[~ignored] for array in self)
        ends = starts + sizes
        ranks, starts, ends = (rank - gone.searchsorted(rank) for rank in (ranks, starts, ends))
        return Placement(ranks, starts, ends - starts)


def best_first(hits: Hits, k: int) -> Hits:
    """Each row's best k, in order. Of equal scores, the lower position comes first."""
    order = np.lexsort((hits.positions, -hits.scores))[:, :k]
    rows = np.arange(len(order))[:, None]
    return Hits(hits.positions[rows, order], hits.scores[rows, order])


def merge(parts: list[Hits], k: int) -> Hits:
    """The best k of several lists a query, in order. An image in two of them keeps its first score."""
    if len(parts) == 1:
        return best_first(parts[0], k)
    positions, scores = (np.hstack(arrays) for arrays in zip(*parts, strict=True))
    order = positions.argsort(axis=1, kind="stable")
    rows = np.arange(len(order))[:, None]
    positions, scores = positions[rows, order], scores[rows, order]
    scores[:, 1:][positions[:, 1:] == positions[:, :-1]] = -np.inf
    return best_first(Hits(positions, scores), k)
