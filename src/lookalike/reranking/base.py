"""What a re-ranker is given, and what it gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lookalike.errors import LookalikeError, require_count, require_field_types
from lookalike.images.decode import Box, ImageSource
from lookalike.search import Descriptors, Rule, Signatures, TopK, reference
from lookalike.search.codebook import Codebook, as_query
from lookalike.search.ranking import Ranking
from lookalike.terminal import progress_bar

if TYPE_CHECKING:
    from lookalike.nn.encoder import Encoder


@dataclass(frozen=True)
class Context:
    """What is known of a ranking's images beside their signatures. Each part is fetched only if it is asked for."""

    queries: Sequence[ImageSource | None]  # None for a row or a text
    picture: Callable[[int], ImageSource]  # by gallery position
    encoder: Callable[[], "Encoder"]
    codebook: Callable[[], Codebook]
    num_classes: int
    may_cache: bool = False  # features, on disk


class Shortlist:
    """One query's first hits, best first.

    Attributes:
        scores: (hits,), by their signatures.
        positions: (hits,), in the gallery.
    """

    def __init__(
        self, hits: TopK, signatures: Signatures, rule: Rule, query: ImageSource | None, context: Context
    ) -> None:
        self.positions, self.scores, self.context = hits.positions, hits.scores.astype(np.float64), context
        self._signatures, self._rule, self._query = signatures, rule, query

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def query(self) -> ImageSource:
        """The query's picture. `load()` gives it as a PIL image."""
        if self._query is None:
            raise LookalikeError("This re-ranker looks at the query's pixels. Give the picture, not its row or a text.")
        return self._query

    def picture(self, hit: int) -> ImageSource:
        """That of the hit at this place."""
        return self.context.picture(int(self.positions[hit]))

    def similarities(self, hits: Sequence[int] | np.ndarray) -> np.ndarray:
        """(these hits, all hits): how each would score the others if it were the query."""
        chosen, all_hits = self._signatures[np.asarray(hits, np.int64)], self._signatures
        if isinstance(chosen, Descriptors) and isinstance(all_hits, Descriptors):
            return (chosen.vectors @ all_hits.vectors.T).astype(np.float64)
        queries = (
            as_query(chosen[[row]], self.context.codebook, self.context.num_classes) for row in range(len(chosen))
        )
        return np.array([reference.scores(query, all_hits, self._rule) for query in queries]).reshape(-1, len(self))


class Verified(NamedTuple):
    """A re-ranker's answer where it also knows what matched.

    Attributes:
        scores: (hits,).
        regions: by a hit's place, the left, top, right and bottom of that part, as shares of its sides.
    """

    scores: np.ndarray
    regions: dict[int, Box]


@dataclass(frozen=True)
class Reranker:
    """Gives the first hits of any signature new scores, by which they are ordered. The others follow as they were.

    Attributes:
        shortlist: how many hits it is given.

    Example:
        ```python
        class Brightest(Reranker):
            def rescore(self, hits: Shortlist) -> np.ndarray:
                return np.array([np.mean(hits.picture(hit).load(32)) for hit in range(len(hits))])


        hits = PhotoIndex("photos.index").search("query.jpg", rerank=Brightest(shortlist=20))
        ```
    """

    shortlist: int = 100

    def __post_init__(self) -> None:
        require_field_types(self, "rerank")
        require_count("rerank.shortlist", self.shortlist)

    def rescore(self, hits: Shortlist) -> np.ndarray | Verified:
        """A score for each hit. Higher is better."""
        raise NotImplementedError

    def check(self, model: Any) -> None:
        """Refuse a method that it cannot serve, before that is trained."""

    def __call__(self, ranking: Ranking, context: Context) -> Ranking:
        gallery = ranking.gallery
        positions, first = gallery.search(ranking.queries, self.shortlist)
        scores, regions = np.zeros(positions.shape), np.full((*positions.shape, 4), np.nan, np.float32)
        with progress_bar() as bar:
            for row in bar.track(range(len(positions)), description="Re-ranking"):
                own = TopK(positions[row], first[row])
                hits = Shortlist(own, gallery.signatures[own.positions], gallery.rule, context.queries[row], context)
                answer = self.rescore(hits)
                new, matched = answer if isinstance(answer, Verified) else (np.asarray(answer, np.float64), {})
                if new.shape != (len(hits),) or not np.isfinite(new).all():
                    raise LookalikeError(
                        f"{type(self).__name__}.rescore must give one finite score for each of {len(hits)} hits."
                    )
                for hit, region in matched.items():
                    regions[row, hit] = region
                order = np.argsort(-new, kind="stable")
                positions[row], scores[row], regions[row] = positions[row, order], new[order], regions[row, order]
        return Ranking(gallery, ranking.queries, TopK(positions, scores), regions)
