"""The one ranking behind validation, `eval.py` and `lookalike search`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from lookalike.search import Descriptors, Gallery, Placement, Signatures, TopK

EXPANSION_HITS = 5


@dataclass(frozen=True)
class Ranking:
    """Queries against a gallery. A `shortlist` puts each query's best hits in a new order."""

    gallery: Gallery
    queries: Signatures
    shortlist: TopK | None = None

    def of_queries(self, rows: slice) -> "Ranking":
        shortlist = self.shortlist and TopK(self.shortlist.positions[rows], self.shortlist.scores[rows])
        return Ranking(self.gallery, self.queries[rows], shortlist)

    def expanded(self, num_hits: int = EXPANSION_HITS) -> "Ranking":
        """For descriptors: each query becomes the mean of itself and its best hits."""
        stored = self.gallery.signatures
        assert isinstance(self.queries, Descriptors) and isinstance(stored, Descriptors)
        hits = self.gallery.search(self.queries, num_hits)
        summed = self.queries.vectors + stored.vectors[hits.positions].sum(axis=1)
        return Ranking(self.gallery, Descriptors(summed / np.linalg.norm(summed, axis=1, keepdims=True).clip(1e-12)))

    def search(self, rows: np.ndarray, k: int) -> TopK:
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
