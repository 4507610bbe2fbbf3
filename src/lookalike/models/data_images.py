"""The images to fit on, from one of Lookalike's DataModules."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from lookalike.data.batches import Batch
from lookalike.data.module import Inputs, RetrievalDataModule
from lookalike.data.sampling import run_seed
from lookalike.data.splits import by_class
from lookalike.features.storage import finish_writing
from lookalike.models.fitting import Classes, FittingImages, Rows
from lookalike.terminal import progress_bar

TRAINED_ON_TEST = "Trained on the labels of images that it then retrieves"
FITTED_ON_TEST = "Fitted on the gallery's images, without their labels"


class DataImages(FittingImages):
    """`inputs` and `features_of` are the model's. A method that `learns` fits on its training images too."""

    def __init__(
        self,
        data: RetrievalDataModule,
        learns: bool,
        inputs: Callable[[], Inputs],
        features_of: Callable[[Batch], Tensor],
        device: torch.device,
    ) -> None:
        self.data, self.learns, self.device = data, learns, device
        self._inputs, self._features_of = inputs, features_of
        dataset = self.dataset = data.dataset
        self.has_other_photos = bool(len(dataset.fit))
        self._training = np.sort(dataset.labelled_train)
        if learns:
            self.ids = np.union1d(dataset.train, dataset.fit)
        else:  # other photos if there are some; else the training images, unless the gallery holds those anyway
            apart = dataset.train[:0] if np.isin(dataset.train, dataset.gallery).all() else dataset.train
            self.ids = next(ids for ids in (dataset.fit, apart, dataset.gallery, dataset.val) if len(ids))
        records, labels = dataset.records, dataset.records.classes_among(self._training)
        names = [records.class_names[label] for label in labels]
        self.classes = Classes(names, labels, records.labels.ndim == 2, len(self._training), dataset.parents)

    @property
    def is_cached(self) -> bool:  # type: ignore[override]
        return self._inputs().known is not None

    def provenance(self) -> dict[str, object]:
        """What the model has seen. Marks limit what its figures can be compared with."""
        dataset = self.dataset
        marks = [FITTED_ON_TEST] if dataset.overlaps_test(self.ids) else []
        if self.learns and dataset.overlaps_test(self._training):
            marks = [TRAINED_ON_TEST]
        digests = {"split_digest": dataset.split_digest, "validation_digest": dataset.validation_digest}
        return {"data": dataset.name, **digests, "marks": marks}

    def read(self, ids: np.ndarray) -> Iterator[Rows]:
        trainer = self.data.trainer
        with progress_bar() as bar:
            bar.disable |= trainer is not None and not (trainer.is_global_zero and trainer.progress_bar_callback)
            for batch in bar.track(
                self.data.one_pass(ids, self._inputs()), description="Encoding the images to fit on"
            ):
                if len(batch.ids) or batch.unreadable:
                    labels = self.classes.number(batch.labels)
                    labels[torch.from_numpy(self.training_places(batch.ids) < 0)] = False if labels.ndim == 2 else -1
                    yield Rows(batch.ids, self._features_of(batch.to(self.device)), labels.to(self.device))
        finish_writing()

    def in_sampling_order(self) -> np.ndarray:
        """Labelled training images take turns by class."""
        records, salt = self.dataset.records, f"sample {run_seed()}"
        classes = by_class(records, np.intersect1d(self.ids, self._training), salt)
        others = records.shuffled(np.setdiff1d(self.ids, self._training), salt)
        turns = [*(np.arange(len(members)) * len(classes) for members in classes), np.arange(len(others))]
        return np.concatenate([*classes, others])[np.argsort(np.concatenate(turns), kind="stable")]

    def training_places(self, ids: np.ndarray) -> np.ndarray:
        """-1 for the others."""
        places = np.searchsorted(self._training, ids)
        return np.where(places < np.searchsorted(self._training, ids, side="right"), places, -1)
