"""What a gallery answers."""

from typing import NamedTuple

import numpy as np


class TopK(NamedTuple):
    """Each query's best images, best first: int64 gallery `positions` and their `scores`, both (Q, k)."""

    positions: np.ndarray
    scores: np.ndarray


class Wanted(NamedTuple):
    """Which images a search may give.

    Attributes:
        allowed: bool (N,), by position. If it is empty, every image is.
        gates: float64 (Q, cells). A cell is read only while the query's k-th score is at most this. None reads all.
    """

    allowed: np.ndarray = np.empty(0, bool)
    gates: np.ndarray | None = None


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
