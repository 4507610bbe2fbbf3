"""Second looks at a ranking of float descriptors, the same in `eval.py` and `lookalike search`."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from lookalike.cache.features import FeatureCache, can_be_cached
from lookalike.errors import LookalikeError, require_choice, require_count
from lookalike.images.decode import ImageSource
from lookalike.images.preprocess import decode, stacked
from lookalike.nn.encoder import Encoder, Extractor
from lookalike.nn.functional.regions import best_mix_cosine
from lookalike.nn.heads.descriptor import DescriptorHead
from lookalike.nn.readouts import BaseRegions, Pooled
from lookalike.search import TopK
from lookalike.search.ranking import EXPANSION_HITS, Ranking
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
        shortlist = TopK(np.take_along_axis(positions, order, 1), np.take_along_axis(scores, order, 1))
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
            else:
                picture, digest = decode(source, backbone.preprocessing)
                image = torch.from_numpy(stacked([picture])).to(device)
                features = (cache.extract(image, [source], [digest]) if cache else extractor(image))[0]
            return np.asarray(encoder.head(features).cpu())

        return describe


RERANKERS = {
    "aqe": QueryExpansion(),
    "qam": QueryAdaptiveMatching(),
    "qam_channels": QueryAdaptiveMatching(regions="channels"),
}
