"""How a method answers a batch: from its images, or its cached features, to embeddings and signatures."""

import time
import warnings
from dataclasses import dataclass
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.utilities import rank_zero_info
from torch import Tensor

from lookalike.data.batches import Batch
from lookalike.data.module import RetrievalDataModule
from lookalike.encoders.extractor import fastest_dtype
from lookalike.errors import LookalikeError, LookalikeWarning, require_choice
from lookalike.features.source import FeatureSource
from lookalike.models.own_loader import as_pixels, unpack
from lookalike.models.stored import StoredModel
from lookalike.parts import python_only
from lookalike.terminal import note

_DTYPES = {"32-true": torch.float32, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


@dataclass(kw_only=True, eq=False, repr=False)
class InferenceModel(StoredModel):
    """`RetrievalModel` documents the fields."""

    cache: bool = True
    fast_backbone: bool = python_only(False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.notes: list[str] = []
        self.images_encoded = 0  # by the backbone, on this process
        self._head_seconds, self._head_images = 0.0, 0
        self._source: FeatureSource | None = None
        self._is_fitting = self._has_told_room = False

    def forward(self, images: Tensor) -> Tensor:
        """`images` are (batch, 3, height, width): uint8, floats from 0 to 1, or floats normalised already."""
        if not self.is_built:
            raise LookalikeError(
                f"This {type(self).__name__} has no encoder yet, as that depends on the data. "
                "Call trainer.fit first, or load_from_checkpoint."
            )
        return self.encoder.embeddings(self._features_of_images(images))

    def validation_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> dict[str, Any] | None:
        if self._is_empty(batch):
            return None
        features = self.features_of(batch)
        started = time.perf_counter()
        signatures = self.encoder.signatures(features)
        self._head_seconds += time.perf_counter() - started
        self._head_images += len(signatures)
        return {"signatures": signatures, "labels": self.labels_of(batch)}

    test_step = validation_step

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        if self._is_empty(batch):
            extractor = self.encoder.extractor
            return self.encoder.embeddings(extractor.readout(extractor.backbone.probe()))[:0]
        return self.encoder.embeddings(self.features_of(batch))

    def features_of(self, batch: Any) -> Tensor:
        if not isinstance(batch, Batch):
            return self._features_of_images(unpack(batch).images)
        for error in batch.unreadable.values():
            raise error
        self.images_encoded += len(batch.sources)
        return self._features(batch)

    @staticmethod
    def labels_of(batch: Any) -> Any:
        return (batch if isinstance(batch, Batch) else unpack(batch)).labels

    def images_per_second(self) -> float | None:
        """Of the backbone and the head on one device, decoding aside. The cache remembers the backbone's."""
        backbone_seconds = self._source.cache.seconds_per_image() if self._source and self._source.cache else None
        if not backbone_seconds or not self._head_images:
            return None
        return 1 / (backbone_seconds + self._head_seconds / self._head_images)

    def note(self, text: str, *, urgent: bool = False) -> None:
        """Tells the user, once, what was guessed or changed."""
        if text not in self.notes:
            self.notes.append(text)
            if urgent:
                warnings.warn(text, LookalikeWarning, stacklevel=2)
            else:
                rank_zero_info(text)

    def backbone_dtype(self, trainer: Trainer) -> torch.dtype:
        require_choice("trainer.precision", trainer.precision, _DTYPES)
        return fastest_dtype(trainer.strategy.root_device) if self.fast_backbone else _DTYPES[trainer.precision]

    def trains_backbone(self) -> bool:
        return False

    @property
    def _features(self) -> FeatureSource:
        if self._source is None:
            self._set_precision()
            cached = self.cache and (self._is_fitting or not self.trains_backbone())
            self._source = FeatureSource(self.encoder.extractor, self.trainer.strategy.root_device, cached)
            if isinstance(data := getattr(self.trainer, "datamodule", None), RetrievalDataModule):
                self._tell_room(*self._source.plan(data.dataset.records))
        return self._source

    def _tell_room(self, text: str | None, is_short: bool) -> None:
        """Before the features are made. Only a lack of room belongs among the result's notes."""
        if text and not self._has_told_room and self.trainer.is_global_zero:
            self._has_told_room = True
            if is_short:
                self.note(text, urgent=True)
            else:
                note(text)

    def _set_precision(self) -> None:
        self.encoder.extractor.precision = self.backbone_dtype(self.trainer)

    def _features_of_images(self, images: Tensor) -> Tensor:
        pixels, notes = as_pixels(images, self.encoder.extractor.backbone.preprocessing)
        for text in notes:
            self.note(text)
        self.images_encoded += len(pixels)
        return self.encoder.extractor(pixels)

    @staticmethod
    def _is_empty(batch: Any) -> bool:
        """Such batches even out the processes' steps."""
        return isinstance(batch, Batch) and not len(batch.ids) and not batch.unreadable
