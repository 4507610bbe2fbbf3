"""Re-ranking by how the hits score each other. It reads no picture."""

from dataclasses import dataclass

import numpy as np

from lookalike.errors import require_count, require_number
from lookalike.reranking.base import Reranker, Shortlist


@dataclass(frozen=True)
class QueryExpansion(Reranker):
    """Scores by the mean of the query and its best hits (Chum et al., 2007). A query in the gallery is one of those.

    Attributes:
        alpha: a hit weighs its score to this power (Radenović et al., 2018). At 0 all weigh as much as the query.

    Example:
        ```python
        hits = PhotoIndex("photos.index").search("query.jpg", rerank=QueryExpansion(alpha=3))
        ```
    """

    shortlist: int = 1000
    num_hits: int = 5
    alpha: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("rerank.num_hits", self.num_hits)
        require_number("rerank.alpha", self.alpha)

    def rescore(self, hits: Shortlist) -> np.ndarray:
        best = np.arange(min(self.num_hits, len(hits)))
        return expanded(hits, best, hits.scores[best].clip(0, 1) ** self.alpha)


def expanded(hits: Shortlist, chosen: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each hit's cosine to the query plus the `chosen` hits, from their scores alone: a code has no vector to add."""
    similarities = hits.similarities(chosen)
    squared_length = 1 + 2 * weights @ hits.scores[chosen] + weights @ similarities[:, chosen] @ weights
    return (hits.scores + weights @ similarities) / np.sqrt(max(squared_length, 1e-12))


@dataclass(frozen=True)
class Diffusion(Reranker):
    """Lets the query's scores spread along the graph of the hits' mutual nearest neighbours (Iscen et al., 2017).

    Attributes:
        neighbours: two hits are joined if each is among so many nearest of the other.
        num_hits: the spread starts from so many best hits.
        alpha: the share that moves on at each step.
        power: an edge weighs its score to this power.

    Example:
        ```python
        hits = PhotoIndex("photos.index").search("query.jpg", rerank=Diffusion(neighbours=10))
        ```
    """

    shortlist: int = 300
    neighbours: int = 20
    num_hits: int = 10
    alpha: float = 0.9
    power: float = 3.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("rerank.neighbours", self.neighbours)
        require_count("rerank.num_hits", self.num_hits)
        require_number("rerank.alpha", self.alpha, most=0.999)
        require_number("rerank.power", self.power)

    def rescore(self, hits: Shortlist) -> np.ndarray:
        similarities = hits.similarities(range(len(hits)))
        np.fill_diagonal(similarities := (similarities + similarities.T) / 2, -np.inf)
        is_near = similarities >= np.sort(similarities)[:, -min(self.neighbours, len(hits)), None]
        edges = np.where(is_near & is_near.T & (similarities > 0), similarities.clip(0) ** self.power, 0)
        scale = edges.sum(axis=1).clip(1e-12) ** -0.5
        start = np.where(np.arange(len(hits)) < self.num_hits, hits.scores.clip(0) ** self.power, 0)
        spread = np.linalg.solve(np.eye(len(hits)) - self.alpha * scale[:, None] * edges * scale, start)
        return spread / spread.max(initial=1e-12)
