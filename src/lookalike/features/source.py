"""Features for batches of images: from the cache where they are known, and from the backbone otherwise."""

import numpy as np
import torch
from rich.filesize import decimal
from torch import Tensor

from lookalike.cache import cache_folder, size_limit
from lookalike.data.batches import Batch
from lookalike.data.records import Records
from lookalike.encoders.extractor import Extractor
from lookalike.features.cache import FeatureCache, can_be_cached
from lookalike.features.storage import CachedFeatures

_SAMPLE_IMAGES = 512
_BYTES_WORTH_A_WORD = 10_000_000


class FeatureSource:
    """With `cached`, it holds only for as long as the backbone's weights stay as they are."""

    def __init__(self, extractor: Extractor, device: torch.device, cached: bool = True) -> None:
        self.extractor = extractor
        self.cache = FeatureCache(extractor, device) if cached and can_be_cached(extractor) else None

    @property
    def known(self) -> CachedFeatures | None:
        return self.cache.known if self.cache else None

    def plan(self, records: Records) -> tuple[str | None, bool]:
        """What to tell the user about the room that these images' features take, and whether it is lacking."""
        if self.cache is None or not size_limit():
            return None, False
        ids = np.random.default_rng(0).choice(len(records), min(len(records), _SAMPLE_IMAGES), replace=False)
        plan = self.cache.plan(list(map(records.source, ids.tolist())), len(records))
        text = f"The features of {len(records):,} images take {decimal(plan.needed)} in {cache_folder()}"
        if plan.needed > plan.capacity:
            is_limit = plan.capacity == size_limit()
            text += f", which has room for {decimal(plan.capacity)}. The rest is encoded in each pass. "
            return text + ("Raise LOOKALIKE_CACHE_GB." if is_limit else "Set LOOKALIKE_CACHE to a larger disk."), True
        if plan.share_stored == 1 or plan.needed + plan.spare < _BYTES_WORTH_A_WORD:
            return None, False
        return text + (f", and other models' poolings {decimal(plan.spare)}." if plan.spare else "."), False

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
