"""Passes over the images that a method takes its statistics from. They train nothing."""

import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from lookalike.cache.rows import finish_writing
from lookalike.data.loading import Inputs, Loading
from lookalike.data.records import id_array
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.data.sampling import run_seed
from lookalike.data.splits import by_class, held_out_classes
from lookalike.methods.features import FeatureSource
from lookalike.methods.statistics import ClassMeans, Moments
from lookalike.nn.functional.projections import Spectrum
from lookalike.processes import joined_rows
from lookalike.terminal import progress_bar

TRAINED_ON_TEST = "Trained on the labels of images that it then retrieves"
FITTED_ON_TEST = "Fitted on the gallery's images, without their labels"

Transform = Callable[[Tensor], Tensor]
Learns = Literal["labels", "pictures"] | None

_LONGEST_FOR_COVARIANCE = 2048  # a ResNet-50's channels
_SAMPLE_NUMBERS = 100_000_000
_SAMPLE_IMAGES = 10_000


class Rows(NamedTuple):
    """Some images' ids, vectors and labels. The labels count the training classes; other images have none."""

    ids: np.ndarray
    vectors: Tensor
    labels: Tensor


@dataclass(frozen=True)
class Classes:
    """The classes that training sees, numbered from 0 without gaps.

    Attributes:
        labels: what the data calls each: its class, or its column of a multi-hot row.
        several: whether the labels are multi-hot rows.
        num_images: the training images.
        parents: the class hierarchy, from child to parents.
    """

    names: Sequence[str]
    labels: np.ndarray
    several: bool
    num_images: int
    parents: Mapping[str, Collection[str]] = field(default_factory=dict)

    def number(self, labels: Tensor) -> Tensor:
        """From the data's labels to training's. A class that is not trained on becomes no label."""
        known = torch.from_numpy(self.labels).to(labels.device, non_blocking=True)
        if self.several:
            return labels[:, known].bool()
        if not len(known):
            return torch.full((len(labels),), -1, device=labels.device)
        places = torch.searchsorted(known, labels.contiguous()).clamp(max=len(known) - 1)
        return torch.where(known[places] == labels, places, -1)


class FittingImages:
    """Each method is one pass. `transform` maps a batch of features to the vectors that are of interest.

    Attributes:
        ids: of all the images.
        shared_out: whether each process sees only a share of them.
        has_other_photos: whether there are unlabelled photos besides the training images.
        source: gives their features. `through` sets it.
    """

    ids: np.ndarray
    classes: Classes
    device: torch.device
    shared_out = True
    has_other_photos = False
    source: FeatureSource
    _kept: list[Rows] | None = None

    def through(self, source: FeatureSource) -> Self:
        """The same images, as this source sees them."""
        images = copy.copy(self)
        images.source, images._kept = source, None
        return images

    def provenance(self) -> dict[str, object]:
        """What is known of the images that a model has seen."""
        return {}

    def pictures(self) -> dict[str, Tensor]:
        """The digests of those whose labels a model has `learnt` from, and of those that it is `fitted` on."""
        return {}

    def trial(self) -> "Trial | None":
        """None where nothing can be held out."""
        raise NotImplementedError

    def training_loader(self, inputs: Inputs) -> Any:
        raise NotImplementedError

    def read(self, ids: np.ndarray) -> Iterator[Rows]:
        """The features of this process's share of these images."""
        raise NotImplementedError

    def in_sampling_order(self) -> np.ndarray:
        """`ids` in a seeded order, of which any beginning is a fair sample."""
        raise NotImplementedError

    def training_places(self, ids: np.ndarray) -> np.ndarray:
        """Each image's number among the training images."""
        raise NotImplementedError

    def spectrum(self, transform: Transform, size: int) -> Spectrum:
        """Streamed over all images or, for very long vectors, from a sample."""
        if size > _LONGEST_FOR_COVARIANCE:
            return Spectrum.from_vectors(self.sample(transform, size).vectors.flatten(0, -2))
        moments = Moments(size, self.shared_out).to("cpu" if self.device.type == "mps" else self.device)  # for float64
        for rows in self._pass(self.ids):
            moments.update(transform(rows.vectors))
        return Spectrum.from_sums(*moments.compute())

    def class_means(self, transform: Transform, size: int) -> Tensor:
        """(classes, size), streamed over all images, so that no class is missed."""
        # In float32 the sums depend on the number of processes, and ITQ magnifies that. MPS has no float64.
        dtype = torch.float32 if self.device.type == "mps" else torch.float64
        means = ClassMeans(len(self.classes.names), size, self.shared_out, dtype).to(self.device)
        for rows in self._pass(self.ids):
            means.update(transform(rows.vectors), rows.labels)
        return means.compute().float().cpu()

    def sample(self, transform: Transform, size: int) -> Rows:
        """`size` numbers from each image of a bounded, seeded sample, on the CPU."""
        return self.rows(transform, np.sort(self.in_sampling_order()[: self.sample_size(size)]))

    def rows(self, transform: Transform, wanted: np.ndarray) -> Rows:
        """Of these images, on every process, on the CPU, and sorted by id."""
        parts = [Rows(rows.ids, transform(rows.vectors).cpu(), rows.labels.cpu()) for rows in self._pass(wanted)]
        join = joined_rows if self.shared_out else torch.cat
        ids, vectors, labels = (join([torch.as_tensor(part[column]) for part in parts]) for column in range(3))
        order = ids.argsort(stable=True)
        return Rows(ids[order].numpy(), vectors[order], labels[order])

    def sample_size(self, size: int) -> int:
        return min(len(self.ids), _SAMPLE_IMAGES, _SAMPLE_NUMBERS // size)

    def fill_cache(self) -> None:
        """Each image on one process, before training repeats them on all."""
        if self.source.cache:
            for _ in self.read(self.ids):
                pass

    def _pass(self, ids: np.ndarray) -> Iterator[Rows]:
        """Without a cache, the backbone still sees each image once, if the features fit into memory."""
        if self._kept is not None:
            for rows in self._kept:
                if chosen := np.flatnonzero(np.isin(rows.ids, ids)).tolist():
                    yield Rows(
                        rows.ids[chosen], rows.vectors[chosen].to(self.device), rows.labels[chosen].to(self.device)
                    )
            return
        kept: list[Rows] | None = [] if len(ids) == len(self.ids) and not self.source.cache else None
        for rows in self.read(ids):
            yield rows
            if kept is not None and len(ids) * rows.vectors[0].numel() <= _SAMPLE_NUMBERS:
                kept.append(Rows(rows.ids, rows.vectors.cpu(), rows.labels.cpu()))
        self._kept = kept or None


class Trial(NamedTuple):
    """Images to train on, and more to judge by.

    Attributes:
        judged: those of `fold`, and others: of classes that it lacks, and the `validating` ones of its own classes.
    """

    fold: FittingImages
    judged: FittingImages
    validating: np.ndarray


class DataImages(FittingImages):
    """Those of one of Lookalike's DataModules.

    A method `learns` from its training images' `labels`, or from the `pictures` alone, or is only fitted: None.
    """

    def __init__(
        self, dataset: RetrievalSet, loading: Loading, learns: Learns, device: torch.device, seed: int
    ) -> None:
        self.dataset, self.learns, self.device = dataset, learns, device
        self._loading, self._split_seed = loading, seed
        self.has_other_photos = bool(len(dataset.fit))
        self._labelled = id_array() if learns == "pictures" else np.sort(dataset.labelled_train)
        if learns == "labels":
            self.ids = np.union1d(dataset.train, dataset.fit)
        elif learns == "pictures":
            self.ids = dataset.unlabelled_pool
        else:  # other photos if there are some; else the training images, unless the gallery holds those anyway
            apart = dataset.train[:0] if np.isin(dataset.train, dataset.gallery).all() else dataset.train
            self.ids = next(ids for ids in (dataset.fit, apart, dataset.gallery, dataset.val) if len(ids))
        self._training = self.ids if learns == "pictures" else self._labelled
        records, labels = dataset.records, dataset.records.classes_among(self._labelled)
        names, several = (
            [records.class_names[label] for label in labels],
            records.labels.ndim == 2 and bool(len(labels)),
        )
        self.classes = Classes(names, labels, several, len(self._training), dataset.parents)

    def pictures(self) -> dict[str, Tensor]:
        dataset = self.dataset
        learnt = np.union1d(self._labelled, dataset.val) if self.learns else id_array()
        return {
            "learnt": torch.tensor(dataset.records.digests[learnt]),
            "fitted": torch.tensor(dataset.records.digests[self.ids]),
        }

    def trial(self) -> Trial | None:
        dataset, place = self.dataset, (self.device, self._split_seed)
        held_out, *_ = held_out_classes(dataset.records, dataset.train, self._split_seed) or [id_array()]
        if not len(held_out) and not dataset.validation:
            return None
        judged = replace(dataset, train=np.union1d(dataset.train, dataset.val), fit=id_array())
        fold = DataImages(dataset.without(held_out), self._loading, self.learns, *place)
        return Trial(fold, DataImages(judged, self._loading, "labels", *place), dataset.val)

    def training_loader(self, inputs: Inputs) -> Any:
        return self._loading.training(self.dataset, inputs)

    def provenance(self) -> dict[str, object]:
        """What the model has seen. Caveats limit what its figures can be compared with."""
        dataset = self.dataset
        caveats = [FITTED_ON_TEST] if dataset.overlaps_test(self.ids) else []
        if self.learns and dataset.overlaps_test(self._labelled):
            caveats = [TRAINED_ON_TEST]
        digests = {"split_digest": dataset.split_digest, "validation_digest": dataset.validation_digest}
        return {"data": dataset.name, **digests, "marks": caveats}

    def read(self, ids: np.ndarray) -> Iterator[Rows]:
        loader = self._loading.one_pass(self.dataset.records, ids, self.source.inputs)
        with progress_bar() as bar:
            bar.disable |= not self._loading.shows_progress
            for batch in bar.track(loader, description="Encoding the images to fit on"):
                if len(batch.ids) or batch.unreadable:
                    labels = self.classes.number(batch.labels)
                    labels[torch.from_numpy(self.training_places(batch.ids) < 0)] = False if labels.ndim == 2 else -1
                    yield Rows(batch.ids, self.source(batch.to(self.device)), labels.to(self.device))
        finish_writing()

    def in_sampling_order(self) -> np.ndarray:
        """Labelled training images take turns by class."""
        records, salt = self.dataset.records, f"sample {run_seed()}"
        classes = by_class(records, np.intersect1d(self.ids, self._labelled), salt)
        others = records.shuffled(np.setdiff1d(self.ids, self._labelled), salt)
        turns = [*(np.arange(len(members)) * len(classes) for members in classes), np.arange(len(others))]
        return np.concatenate([*classes, others])[np.argsort(np.concatenate(turns), kind="stable")]

    def training_places(self, ids: np.ndarray) -> np.ndarray:
        """-1 for the others."""
        places = np.searchsorted(self._training, ids)
        return np.where(places < np.searchsorted(self._training, ids, side="right"), places, -1)


def caveats_of(pictures: Mapping[str, Tensor], dataset: RetrievalSet) -> list[str]:
    """What limits the figures on this data, of a model that has seen these pictures."""
    caveats = {"learnt": TRAINED_ON_TEST, "fitted": FITTED_ON_TEST}
    return [
        text for role, text in caveats.items() if role in pictures and len(dataset.tested_among(pictures[role].numpy()))
    ][:1]
