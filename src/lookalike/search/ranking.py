"""The one ranking behind validation, `eval.py` and `lookalike search`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from lookalike.search import Gallery, Placement, Signatures, TopK


@dataclass(frozen=True)
class Ranking:
    """Queries against a gallery. A `shortlist` puts each query's best hits in a new order."""

    gallery: Gallery
    queries: Signatures
    shortlist: TopK | None = None
    regions: np.ndarray | None = None  # (Q, hits, 4) beside the shortlist, and NaN where a hit has none

    def of_queries(self, rows: slice) -> "Ranking":
        if self.shortlist is None or self.regions is None:
            return Ranking(self.gallery, self.queries[rows])
        shortlist = TopK(self.shortlist.positions[rows], self.shortlist.scores[rows])
        return Ranking(self.gallery, self.queries[rows], shortlist, self.regions[rows])

    def matched(self, row: int) -> dict[int, tuple[float, float, float, float]]:
        """By gallery position, the part of each verified hit that this query has matched."""
        if self.shortlist is None or self.regions is None:
            return {}
        known = ~np.isnan(self.regions[row, :, 0])
        regions = self.regions[row, known].astype(float).round(4).tolist()
        return dict(zip(self.shortlist.positions[row, known].tolist(), map(tuple, regions), strict=True))

    def search(self, rows: np.ndarray | slice, k: int) -> TopK:
        """The best `k` hits of the queries in these rows."""
        hits = self.gallery.search(self.queries[rows], k)
        if self.shortlist is None:
            return hits
        length = self.shortlist.positions.shape[1]
        return TopK(
            np.hstack([self.shortlist.positions[rows, :k], hits.positions[:, length:]]),
            np.hstack([self.shortlist.scores[rows, :k], hits.scores[:, length:]]),
        )

    def locate(self, targets: Iterable[np.ndarray]) -> Iterator[Placement]:
        """For each query in turn, where the gallery positions in its `targets` rank."""
        if self.shortlist is None:
            yield from self.gallery.locate(self.queries, targets)
            return
        targets = list(targets)
        placements = self.gallery.locate(self.queries, targets)
        for wanted, shortlist, placement in zip(targets, self.shortlist.positions, placements, strict=True):
            ranks = placement.ranks.copy()
            listed, new_ranks = np.nonzero(wanted[:, None] == shortlist)
            ranks[listed] = new_ranks
            yield Placement(ranks, tie_starts=ranks, tie_sizes=np.ones_like(ranks))
