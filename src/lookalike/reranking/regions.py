"""Query-adaptive matching (Cao et al., 2016): a hit scores by the mix of its regions that is most like the query."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from lookalike.cache.features import FeatureCache, can_be_cached
from lookalike.errors import LookalikeError, require_choice
from lookalike.images.decode import ImageSource
from lookalike.images.preprocess import decode, stacked
from lookalike.nn.encoder import Encoder, Extractor
from lookalike.nn.functional.regions import best_mix_cosine
from lookalike.nn.heads.descriptor import DescriptorHead
from lookalike.nn.heads.quantised import QuantisedHead
from lookalike.nn.readouts import BaseRegions, Pooled
from lookalike.reranking.base import Context, Reranker, Shortlist
from lookalike.search.ranking import Ranking

_IMAGES_IN_MEMORY = 10_000


@dataclass(frozen=True)
class QueryAdaptiveMatching(Reranker):
    """Scores a hit by the best cosine between the query and a non-negative mix of its regions. It needs a pooled model.

    Attributes:
        regions: `pyramid` for R-MAC's squares, or `channels` for each channel's active cells, merged.

    Example:
        ```python
        hits = PhotoIndex("photos.index").search("query.jpg", rerank=QueryAdaptiveMatching(shortlist=20))
        ```
    """

    regions: str = "pyramid"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("rerank.regions", self.regions, ("pyramid", "channels"))

    def check(self, model: Any) -> None:
        _descriptor_head(model.encoder)

    def __call__(self, ranking: Ranking, context: Context) -> Ranking:
        describe = self._describer(context.encoder(), context.may_cache)
        of_hit = functools.lru_cache(_IMAGES_IN_MEMORY)(lambda position: describe(context.picture(position)))

        class ByRegions(Reranker):
            def rescore(self, hits: Shortlist) -> np.ndarray:
                whole_query = describe(hits.query)[0]
                return np.array([best_mix_cosine(whole_query, of_hit(hit)) for hit in hits.positions.tolist()])

        return ByRegions(self.shortlist)(ranking, context)

    def _describer(self, encoder: Encoder, cached: bool) -> Callable[[ImageSource], np.ndarray]:
        """Gives an image's (regions, dim) descriptors, the whole image first."""
        backbone, pooled = encoder.extractor.backbone, encoder.extractor.readout
        head = _descriptor_head(encoder)
        assert isinstance(pooled, Pooled)
        extractor = Extractor(backbone, BaseRegions(pooled, self.regions))
        extractor.scales, extractor.precision = [1], encoder.extractor.precision
        device = head.whitening.mean.device
        cache = FeatureCache(extractor, device) if cached and can_be_cached(extractor) else None

        @torch.no_grad()
        def describe(source: ImageSource) -> np.ndarray:
            if cache and (known := cache.known.get([source])[0]) is not None:
                features = torch.tensor(known, device=device)
            else:
                picture, digest = decode(source, backbone.preprocessing)
                image = torch.from_numpy(stacked([picture])).to(device)
                features = (cache.extract(image, [source], [digest]) if cache else extractor(image))[0]
            return np.asarray(head.descriptors(features).cpu())

        return describe


def _descriptor_head(encoder: Encoder) -> DescriptorHead:
    head = encoder.head.head if isinstance(encoder.head, QuantisedHead) else encoder.head
    if not isinstance(encoder.extractor.readout, Pooled) or not isinstance(head, DescriptorHead):
        raise LookalikeError(
            "rerank=qam pools regions as the model pools a whole map, so it needs a pooled model: "
            "spoc, sum, max, gem, crow or multilayer. Use another re-ranker with this one."
        )
    return head
