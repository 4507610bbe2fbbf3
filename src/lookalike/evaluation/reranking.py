"""Second looks at a ranking of float descriptors, the same in `eval.py` and `lookalike search`."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from lookalike.data.images import ImageSource
from lookalike.data.inputs import load_input
from lookalike.data.pixels import decode, to_tensor
from lookalike.data.records import Records
from lookalike.data.truth import Task
from lookalike.encoders.descriptor_head import DescriptorHead
from lookalike.encoders.encoder import Encoder
from lookalike.encoders.extractor import Extractor
from lookalike.encoders.readouts import BaseRegions, Pooled
from lookalike.errors import LookalikeError, require_choice, require_count
from lookalike.evaluation.ranking import EXPANSION_HITS, Ranking
from lookalike.features.cache import FeatureCache, can_be_cached
from lookalike.maths.regions import best_mix_cosine
from lookalike.processes import joined_arrays, own_share
from lookalike.search import Descriptors, Hits
from lookalike.terminal import progress_bar

_IMAGES_IN_MEMORY = 10_000


@dataclass(frozen=True)
class Pictures:
    """Where a ranking's images are, for a re-ranker that looks at them again."""

    queries: Sequence[ImageSource]
    gallery: Callable[[int], ImageSource]  # by position
    cached: bool


class Reranker:
    def check(self, encoder: Encoder) -> None:
        if not isinstance(encoder.head, DescriptorHead) or encoder.head.hashing is not None:
            raise self.needs_floats()

    def needs_floats(self) -> LookalikeError:
        return LookalikeError("Re-ranking needs float descriptors, and this model gives codes. Leave rerank out.")

    def __call__(self, ranking: Ranking, encoder: Encoder, pictures: Pictures) -> Ranking:
        raise NotImplementedError

    def for_tasks(self, encoder: Encoder, records: Records) -> Callable[[Task, Ranking], Ranking]:
        """Each process re-ranks its share of the queries."""

        def rerank(task: Task, ranking: Ranking) -> Ranking:
            rows = own_share(len(task.queries))
            queries = [records.source(query) for query in task.queries[rows].tolist()]
            pictures = Pictures(queries, lambda position: records.source(int(task.gallery[position])), cached=True)
            own = self(ranking.of_queries(rows), encoder, pictures)
            assert isinstance(own.queries, Descriptors)
            shortlist = own.shortlist and Hits(*(joined_arrays([part]) for part in own.shortlist))
            return Ranking(own.gallery, Descriptors(joined_arrays([own.queries.vectors])), shortlist)

        return rerank


@dataclass(frozen=True)
class QueryExpansion(Reranker):
    """Searches again with the mean of the query and its best hits (Chum et al., 2007).

    A query that is in the gallery is one of those hits.
    """

    num_hits: int = EXPANSION_HITS

    def __post_init__(self) -> None:
        require_count("rerank.num_hits", self.num_hits)

    def __call__(self, ranking: Ranking, encoder: Encoder, pictures: Pictures) -> Ranking:
        return ranking.expanded(self.num_hits)


@dataclass(frozen=True)
class QueryAdaptiveMatching(Reranker):
    """Scores each image of a short list by the mix of its regions that is most like the query (Cao et al., 2016)."""

    regions: str = "pyramid"
    shortlist: int = 100

    def __post_init__(self) -> None:
        require_choice("rerank.regions", self.regions, ("pyramid", "channels"))
        require_count("rerank.shortlist", self.shortlist)

    def check(self, encoder: Encoder) -> None:
        super().check(encoder)
        if not isinstance(encoder.extractor.readout, Pooled):
            raise LookalikeError(
                "rerank=qam pools regions as the model pools a whole map, so it needs a pooled model: "
                "spoc, sum, max, gem, crow or multilayer. Use rerank=aqe with this one."
            )

    def __call__(self, ranking: Ranking, encoder: Encoder, pictures: Pictures) -> Ranking:
        describe = self._region_describer(encoder, pictures.cached)
        gallery_regions = functools.lru_cache(_IMAGES_IN_MEMORY)(lambda position: describe(pictures.gallery(position)))
        positions = ranking.gallery.search(ranking.queries, self.shortlist).positions
        scores = np.zeros(positions.shape)
        with progress_bar() as bar:
            for row in bar.track(range(len(positions)), description="Re-ranking"):
                whole_query = describe(pictures.queries[row])[0]
                scores[row] = [best_mix_cosine(whole_query, gallery_regions(hit)) for hit in positions[row].tolist()]
        order = np.argsort(-scores, axis=1, kind="stable")
        shortlist = Hits(np.take_along_axis(positions, order, 1), np.take_along_axis(scores, order, 1))
        return Ranking(ranking.gallery, ranking.queries, shortlist)

    def _region_describer(self, encoder: Encoder, cached: bool) -> Callable[[ImageSource], np.ndarray]:
        """Gives an image's (regions, dim) descriptors, the whole image first."""
        backbone, pooled = encoder.extractor.backbone, encoder.extractor.readout
        assert isinstance(pooled, Pooled) and isinstance(encoder.head, DescriptorHead)
        extractor = Extractor(backbone, BaseRegions(pooled, self.regions))
        extractor.precision = encoder.extractor.precision
        device = encoder.head.whitening.mean.device
        cache = FeatureCache(extractor, device) if cached and can_be_cached(extractor) else None

        @torch.no_grad()
        def describe(source: ImageSource) -> np.ndarray:
            if cache and (known := cache.known.get([source])[0]) is not None:
                features = torch.tensor(known, device=device)
            elif cache:
                picture, digest = decode(source, backbone.preprocessing)
                features = cache.extract(to_tensor([picture]).to(device), [source], [digest])[0]
            else:
                features = extractor(to_tensor([load_input(source, backbone.preprocessing)]).to(device))[0]
            return np.asarray(encoder.head(features).cpu())

        return describe


RERANKERS = {
    "aqe": QueryExpansion(),
    "qam": QueryAdaptiveMatching(),
    "qam_channels": QueryAdaptiveMatching(regions="channels"),
}
