"""Passes over the images that a method takes its statistics from. They train nothing."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lookalike.maths.spectrum import Spectrum
from lookalike.models.statistics import ClassMeans, Moments
from lookalike.processes import joined_rows

Transform = Callable[[Tensor], Tensor]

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
        num_images: the labelled training images.
        parents: the class hierarchy, from child to parents.
    """

    names: Sequence[str]
    labels: np.ndarray
    several: bool
    num_images: int
    parents: Mapping[str, Collection[str]] = field(default_factory=dict)

    def number(self, labels: Tensor) -> Tensor:
        """From the data's labels to training's. A class that is not trained on becomes no label."""
        known = torch.from_numpy(self.labels).to(labels.device)
        if self.several:
            return labels[:, known].bool()
        if not len(known):
            return torch.full_like(labels, -1)
        places = torch.searchsorted(known, labels.contiguous()).clamp(max=len(known) - 1)
        return torch.where(known[places] == labels, places, -1)


class FittingImages:
    """Each method is one pass. `transform` maps a batch of features to the vectors that are of interest.

    Attributes:
        ids: of all the images.
        shared_out: whether each process sees only a share of them.
        has_other_photos: whether there are unlabelled photos besides the training images.
        is_cached: whether the feature cache keeps what a pass encodes.
    """

    ids: np.ndarray
    classes: Classes
    device: torch.device
    shared_out = True
    has_other_photos = False
    is_cached = False
    _kept: list[Rows] | None = None

    def read(self, ids: np.ndarray) -> Iterator[Rows]:
        """The features of this process's share of these images."""
        raise NotImplementedError

    def in_sampling_order(self) -> np.ndarray:
        """`ids` in a seeded order, of which any beginning is a fair sample."""
        raise NotImplementedError

    def training_places(self, ids: np.ndarray) -> np.ndarray:
        """Each image's number among the labelled training images."""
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
        wanted = np.sort(self.in_sampling_order()[: self.sample_size(size)])
        parts = [Rows(rows.ids, transform(rows.vectors).cpu(), rows.labels.cpu()) for rows in self._pass(wanted)]
        join = joined_rows if self.shared_out else torch.cat
        ids, vectors, labels = (join([torch.as_tensor(part[column]) for part in parts]) for column in range(3))
        order = ids.argsort(stable=True)
        return Rows(ids[order].numpy(), vectors[order], labels[order])

    def sample_size(self, size: int) -> int:
        return min(len(self.ids), _SAMPLE_IMAGES, _SAMPLE_NUMBERS // size)

    def fill_cache(self) -> None:
        """Each image on one process, before training repeats them on all."""
        if self.is_cached:
            for _ in self.read(self.ids):
                pass

    def forget_features(self) -> None:
        """For when the backbone has changed."""
        self._kept = None

    def _pass(self, ids: np.ndarray) -> Iterator[Rows]:
        """Without a cache, the backbone still sees each image once, if the features fit into memory."""
        if self._kept is not None:
            for rows in self._kept:
                if chosen := np.flatnonzero(np.isin(rows.ids, ids)).tolist():
                    yield Rows(
                        rows.ids[chosen], rows.vectors[chosen].to(self.device), rows.labels[chosen].to(self.device)
                    )
            return
        kept: list[Rows] | None = [] if len(ids) == len(self.ids) and not self.is_cached else None
        for rows in self.read(ids):
            yield rows
            if kept is not None and len(ids) * rows.vectors[0].numel() <= _SAMPLE_NUMBERS:
                kept.append(Rows(rows.ids, rows.vectors.cpu(), rows.labels.cpu()))
        self._kept = kept or None
