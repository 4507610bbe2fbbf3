"""The images to fit on, where they come from one of Lookalike's DataModules."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lookalike.cache.rows import finish_writing
from lookalike.data.loading import Inputs, Loading
from lookalike.data.records import id_array
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.data.sampling import run_seed
from lookalike.data.splits import by_class, held_out_classes
from lookalike.terminal import progress_bar
from lookalike.training.images import Classes, FittingImages, HeldOut, Rows, Supervision

TRAINED_ON_TEST = "Trained on the labels of images that it then retrieves"
FITTED_ON_TEST = "Fitted on the gallery's images, without their labels"


class DataImages(FittingImages):
    """The images of a `RetrievalSet` that a method with this `supervision` may see."""

    def __init__(
        self, dataset: RetrievalSet, loading: Loading, supervision: Supervision, device: torch.device, split_seed: int
    ) -> None:
        self.dataset, self.loading, self.supervision, self.device = dataset, loading, supervision, device
        self.has_unlabelled = bool(len(dataset.fit))
        self.ids = _visible_ids(dataset, supervision)
        self._split_seed = split_seed
        self._labelled = id_array() if supervision == "images" else np.sort(dataset.labelled_train)
        self._training = self.ids if supervision == "images" else self._labelled

        labels = dataset.records.classes_among(self._labelled)
        names = [dataset.records.class_names[label] for label in labels]
        multi_label = dataset.records.labels.ndim == 2 and bool(len(labels))
        self.classes = Classes(names, labels, multi_label, len(self._training), dataset.parents)

    def read(self, ids: np.ndarray) -> Iterator[Rows]:
        assert self.source is not None
        loader = self.loading.one_pass(self.dataset.records, ids, self.source.inputs)
        batches = [batch for batch in loader.sampler if len(batch)]  # type: ignore[union-attr]
        if self.source.memory and self.source.memory.keys() >= set(np.concatenate([id_array(), *batches]).tolist()):
            for batch in batches:  # no loader is started, and no file is read
                yield self._rows(batch, self.source.recall(batch))
            return
        with progress_bar() as bar:
            bar.disable |= not self.loading.shows_progress
            for batch in bar.track(loader, description="Encoding the images to fit on"):
                if len(batch.ids) or batch.unreadable:
                    yield self._rows(batch.ids, self.source(batch.to(self.device)))
        finish_writing()

    def in_sampling_order(self) -> np.ndarray:
        """The labelled training images take turns by class, so that a sample covers as many classes as it can."""
        records, salt = self.dataset.records, f"sample {run_seed()}"
        classes = by_class(records, np.intersect1d(self.ids, self._labelled), salt)
        others = records.shuffled(np.setdiff1d(self.ids, self._labelled), salt)
        turns = [*(np.arange(len(members)) * len(classes) for members in classes), np.arange(len(others))]
        return np.concatenate([*classes, others])[np.argsort(np.concatenate(turns), kind="stable")]

    def training_numbers(self, ids: np.ndarray) -> np.ndarray:
        """Each image's number among the training images, or -1 if it is not one of them."""
        places = np.searchsorted(self._training, ids)
        return np.where(places < np.searchsorted(self._training, ids, side="right"), places, -1)

    def hold_out(self) -> HeldOut | None:
        dataset = self.dataset
        held_out, *_ = held_out_classes(dataset.records, dataset.train, self._split_seed) or [id_array()]
        if not len(held_out) and not dataset.validation:
            return None
        with_validation = replace(dataset, train=np.union1d(dataset.train, dataset.val), fit=id_array())
        training = DataImages(dataset.without(held_out), self.loading, self.supervision, self.device, self._split_seed)
        scored = DataImages(with_validation, self.loading, "labels", self.device, self._split_seed)
        return HeldOut(training, scored, dataset.val)

    def training_loader(self, inputs: Inputs) -> Any:
        return self.loading.training(self.dataset, inputs)

    def provenance(self) -> dict[str, object]:
        dataset = self.dataset
        caveats = [FITTED_ON_TEST] if dataset.overlaps_test(self.ids) else []
        if self.supervision and dataset.overlaps_test(self._labelled):
            caveats = [TRAINED_ON_TEST]
        digests = {"split_digest": dataset.split_digest, "validation_digest": dataset.validation_digest}
        return {"data": dataset.name, **digests, "marks": caveats}

    def digests(self) -> dict[str, Tensor]:
        digests = self.dataset.records.digests
        learnt = np.union1d(self._labelled, self.dataset.val) if self.supervision else id_array()
        return {"learnt": torch.tensor(digests[learnt]), "fitted": torch.tensor(digests[self.ids])}

    def _rows(self, ids: np.ndarray, features: Any) -> Rows:
        """Only the training images keep their labels."""
        labels = self.classes.renumber(torch.from_numpy(self.dataset.records.labels[ids]))
        labels[torch.from_numpy(self.training_numbers(ids) < 0)] = False if labels.ndim == 2 else -1
        return Rows(ids, features, labels.to(self.device))


def _visible_ids(dataset: RetrievalSet, supervision: Supervision) -> np.ndarray:
    if supervision == "labels":
        return np.union1d(dataset.train, dataset.fit)
    if supervision == "images":
        return dataset.unlabelled_pool
    # A method that is only fitted takes the first of these that there are. Training images that are all in the
    # gallery have no advantage over the whole gallery.
    apart_from_gallery = dataset.train[:0] if np.isin(dataset.train, dataset.gallery).all() else dataset.train
    return next(ids for ids in (dataset.fit, apart_from_gallery, dataset.gallery, dataset.val) if len(ids))


def merged_digests(*all_digests: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The union of several results of `FittingImages.digests`."""
    roles = dict.fromkeys(role for digests in all_digests for role in digests)
    return {role: torch.cat([digests[role] for digests in all_digests if role in digests]).unique() for role in roles}


def caveats_of(seen_images: Mapping[str, Tensor], dataset: RetrievalSet) -> list[str]:
    """The caveat, if any, for the test figures of a model that has seen the images with these digests."""
    for role, caveat in {"learnt": TRAINED_ON_TEST, "fitted": FITTED_ON_TEST}.items():
        if role in seen_images and len(dataset.tested_among(seen_images[role].numpy())):
            return [caveat]
    return []
