"""What every method has in common: it holds an encoder, and answers a batch with signatures."""

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from pytorch_lightning import LightningModule
from torch import Tensor

from lookalike.backbones import Backbone
from lookalike.data.batches import Batch
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.encoders.checkpoint import HEADER_KEY, header
from lookalike.encoders.encoder import Encoder
from lookalike.features.source import FeatureSource
from lookalike.search import Signatures

if TYPE_CHECKING:
    from lookalike.models.survey import Survey


@dataclass(kw_only=True, eq=False, repr=False)
class RetrievalModel(LightningModule):
    """A method fills in `build` and `fit_statistics`; one that learns by gradient adds a training step.

    A subclass's fields are its `model.*` keys, which its file in conf/model explains.
    """

    def __post_init__(self) -> None:
        super().__init__()
        self.encoder: Encoder
        self.source: FeatureSource
        self.provenance: dict[str, Any] = {}
        self.notes: list[str] = []
        self.signing_seconds, self.images_signed = 0.0, 0

    def build(self, backbone: Backbone, dataset: RetrievalSet) -> Encoder:
        """An encoder that is not yet fitted. Refuses a backbone or data that the method cannot use."""
        raise NotImplementedError

    def fitting_images(self, dataset: RetrievalSet) -> np.ndarray:
        """Other photos if there are some; else the training images, unless the gallery holds those anyway."""
        apart = dataset.train[:0] if np.isin(dataset.train, dataset.gallery).all() else dataset.train
        return next(ids for ids in (dataset.fit, apart, dataset.gallery, dataset.val) if len(ids))

    def fit_statistics(self, survey: "Survey") -> None:
        """Fit what needs no gradient, such as a whitening, a codebook or a head's starting point."""
        raise NotImplementedError

    def features_of(self, batch: Batch) -> Tensor | None:
        """None for the empty batches that even out the processes."""
        for error in batch.unreadable.values():
            raise error
        return self.source(batch) if len(batch.ids) else None

    def validation_step(self, batch: Batch) -> dict[str, Signatures] | None:
        if (features := self.features_of(batch)) is None:
            return None
        started = time.perf_counter()
        signatures = self.encoder.signatures(features)
        self.signing_seconds += time.perf_counter() - started
        self.images_signed += len(signatures)
        return {"signatures": signatures}

    def test_step(self, batch: Batch) -> dict[str, Signatures] | None:
        return self.validation_step(batch)

    def images_per_second(self) -> float | None:
        """Of the backbone and the head on one device, decoding aside. The cache remembers the backbone's."""
        backbone_seconds = self.source.cache.seconds_per_image() if self.source.cache else None
        if not backbone_seconds or not self.images_signed:
            return None
        return 1 / (backbone_seconds + self.signing_seconds / self.images_signed)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[HEADER_KEY] = header(self.encoder, self.provenance)
