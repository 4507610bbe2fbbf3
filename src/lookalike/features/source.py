"""Features for batches of images, through the cache whenever the backbone is frozen."""

import torch
from torch import Tensor

from lookalike.data.batches import Batch, Batches
from lookalike.data.records import Records
from lookalike.encoders.extractor import Extractor
from lookalike.features.cache import FeatureCache


class FeatureSource:
    """Counts the images that it sends through the backbone."""

    def __init__(self, extractor: Extractor, device: torch.device, cached: bool = True) -> None:
        self.extractor = extractor
        self.cache = FeatureCache(extractor, device) if cached and extractor.backbone.frozen else None
        self.images_encoded = 0

    def batches(self, records: Records, augment: bool = False) -> Batches:
        shelf = self.cache.shelf if self.cache and not augment else None
        return Batches(records, self.extractor.backbone.preprocessing, shelf, augment)

    def __call__(self, batch: Batch) -> Tensor:
        """One row for each of `batch.ids`, of which there must be at least one."""
        parts = [] if batch.cached is None else [batch.cached]
        if batch.images is not None:
            self.images_encoded += len(batch.images)
            if self.cache and not batch.augmented:
                parts.append(self.cache.extract(batch.images, batch.sources))
            else:
                parts.append(self.extractor(batch.images))
        return torch.cat(parts)
