"""Passes over the fitting images that collect statistics and train nothing.

They run through `trainer.validate`, which shares them out over the devices. `fit` would not do:
DDP refuses, or hangs on, a module that has no parameter to train.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor

from lookalike.data.batches import Batch
from lookalike.data.module import RetrievalDataModule
from lookalike.data.splits import by_class
from lookalike.maths.spectrum import Spectrum
from lookalike.models.base import RetrievalModel
from lookalike.models.statistics import Moments, Rows

Transform = Callable[[Tensor], Tensor]

_LONGEST_FOR_COVARIANCE = 2048  # a ResNet-50's channels
_SAMPLE_NUMBERS = 100_000_000
_SAMPLE_IMAGES = 10_000


@dataclass(frozen=True)
class Survey:
    """Each method is one pass. `transform` maps a batch of features to the rows that are of interest."""

    trainer: Trainer
    model: RetrievalModel
    data: RetrievalDataModule
    ids: np.ndarray
    seed: int

    def spectrum(self, transform: Transform, size: int) -> Spectrum:
        """Streamed over all images or, for very long vectors, from a sample."""
        if size > _LONGEST_FOR_COVARIANCE:
            return Spectrum.from_vectors(self.sample(transform, size).flatten(0, -2))
        device = self.trainer.strategy.root_device
        moments = Moments(size).to("cpu" if device.type == "mps" else device)  # MPS has no float64
        self._run(self.ids, lambda _, features: moments.update(transform(features)))
        return Spectrum.from_sums(*moments.compute())

    def sample(self, transform: Transform, size: int) -> Tensor:
        """One row of `size` numbers from each image of a bounded, seeded sample."""
        rows = Rows()
        self._run(self.sampled_ids(size), lambda ids, features: rows.update(ids, transform(features).cpu()))
        return rows.compute()

    def visit(self) -> None:
        self._run(self.ids, lambda ids, features: None)

    def sampled_ids(self, size: int) -> np.ndarray:
        """The images behind `sample`'s rows. Labelled training images take turns by class, so that none is missed."""
        dataset, salt = self.data.dataset, f"sample {self.seed}"
        classes = by_class(dataset.records, np.intersect1d(self.ids, dataset.train), salt)
        others = dataset.records.shuffled(np.setdiff1d(self.ids, dataset.labelled_train), salt)
        turns = [*(np.arange(len(members)) * len(classes) for members in classes), np.arange(len(others))]
        in_turn = np.concatenate([*classes, others])[np.argsort(np.concatenate(turns), kind="stable")]
        return np.sort(in_turn[: min(_SAMPLE_IMAGES, _SAMPLE_NUMBERS // size)])

    def _run(self, ids: np.ndarray, collect: Callable[[np.ndarray, Tensor], None]) -> None:
        self.trainer.validate(_Pass(self.model, collect), self.data.one_pass(ids), verbose=False)


class _Pass(LightningModule):
    def __init__(self, model: RetrievalModel, collect: Callable[[np.ndarray, Tensor], None]) -> None:
        super().__init__()
        self.model = model
        self.collect = collect

    def validation_step(self, batch: Batch) -> None:
        if (features := self.model.features_of(batch)) is not None:
            with torch.autocast(self.device.type, enabled=False):
                self.collect(batch.ids, features)
