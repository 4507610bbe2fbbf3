"""Features for batches of images: from the cache where they are known, and from the backbone otherwise."""

import numpy as np
import torch
from torch import Tensor

from lookalike.data.batches import Batch
from lookalike.encoders.extractor import Extractor
from lookalike.features.cache import CachedFeatures, FeatureCache, can_be_cached


class FeatureSource:
    """With `cached`, it holds only for as long as the backbone's weights stay as they are."""

    def __init__(self, extractor: Extractor, device: torch.device, cached: bool = True) -> None:
        self.extractor = extractor
        self.cache = FeatureCache(extractor, device) if cached and can_be_cached(extractor) else None

    @property
    def known(self) -> CachedFeatures | None:
        return self.cache.known if self.cache else None

    def __call__(self, batch: Batch) -> Tensor:
        """One row for each of `batch.ids`, of which there must be at least one."""
        if batch.images is None:
            assert batch.cached is not None
            return batch.cached
        if self.cache and not batch.augmented:
            fresh = self.cache.extract(batch.images, batch.sources, batch.digests)
        else:
            fresh = self.extractor(batch.images)
        if batch.cached is None:
            return fresh
        places = np.argsort(np.argsort(batch.is_cached, kind="stable"))
        return torch.cat([fresh, batch.cached])[torch.from_numpy(places)]
