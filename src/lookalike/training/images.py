"""The images that a method fits its statistics on, such as a whitening or class means. No gradient is involved."""

import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from lookalike.data.loading import Inputs
from lookalike.nn.functional.projections import Spectrum
from lookalike.processes import joined_rows
from lookalike.training.features import FeatureSource
from lookalike.training.statistics import ClassMeans, Moments

Transform = Callable[[Tensor], Tensor]
# What a method learns from: its training images' labels, the images alone, or nothing (it is only fitted).
Supervision = Literal["labels", "images"] | None

_LONGEST_FOR_COVARIANCE = 2048  # a ResNet-50's channels
_SAMPLE_NUMBERS = 100_000_000
_SAMPLE_IMAGES = 10_000


class Rows(NamedTuple):
    """The ids, vectors and labels of some images. Labels are numbered as in `Classes`, and -1 is no label."""

    ids: np.ndarray
    vectors: Tensor
    labels: Tensor


@dataclass(frozen=True)
class Classes:
    """The classes that training sees, numbered from 0 without gaps.

    Attributes:
        labels: each class's number in the data, or its column in the data's multi-hot rows.
        multi_label: whether an image can have several labels.
        num_images: how many training images there are.
        parents: the class hierarchy, from child to parents.
    """

    names: Sequence[str]
    labels: np.ndarray
    multi_label: bool
    num_images: int
    parents: Mapping[str, Collection[str]] = field(default_factory=dict)

    def renumber(self, labels: Tensor) -> Tensor:
        """Maps the data's labels to these classes' numbers. A class that is not trained on becomes -1."""
        known = torch.from_numpy(self.labels).to(labels.device, non_blocking=True)
        if self.multi_label:
            return labels[:, known].bool()
        if not len(known):
            return torch.full((len(labels),), -1, device=labels.device)
        places = torch.searchsorted(known, labels.contiguous()).clamp(max=len(known) - 1)
        return torch.where(known[places] == labels, places, -1)


class FittingImages:
    """A set of images whose features can be read several times. Each statistic costs one pass.

    Every `transform` maps a batch of features to the vectors that the statistic is taken of.

    Attributes:
        ids: all the images.
        is_sharded: whether each process reads only its share of them.
        has_unlabelled: whether there are unlabelled images besides the training images.
        source: gives their features. It is None until `with_source` has set it.
    """

    ids: np.ndarray
    classes: Classes
    device: torch.device
    is_sharded = True
    has_unlabelled = False
    source: FeatureSource | None = None
    _kept: list[Rows] | None = None

    def with_source(self, source: FeatureSource) -> Self:
        """The same images, with their features taken from this source."""
        images = copy.copy(self)
        images.source, images._kept = source, None
        return images

    def spectrum(self, transform: Transform, size: int) -> Spectrum:
        """The principal components of all images' vectors, or of a sample's if the vectors are very long."""
        if size > _LONGEST_FOR_COVARIANCE:
            return Spectrum.from_vectors(self.sample(transform, size).vectors.flatten(0, -2))
        moments = Moments(size, self.is_sharded).to("cpu" if self.device.type == "mps" else self.device)  # for float64
        for rows in self._pass(self.ids):
            moments.update(transform(rows.vectors))
        return Spectrum.from_sums(*moments.compute())

    def class_means(self, transform: Transform, size: int) -> Tensor:
        """Each class's mean vector, as (classes, size). It reads all images, as a sample could miss a class."""
        # In float32 the sums depend on the number of processes, and ITQ magnifies that. MPS has no float64.
        dtype = torch.float32 if self.device.type == "mps" else torch.float64
        means = ClassMeans(len(self.classes.names), size, self.is_sharded, dtype).to(self.device)
        for rows in self._pass(self.ids):
            means.update(transform(rows.vectors), rows.labels)
        return means.compute().float().cpu()

    def sample(self, transform: Transform, size: int) -> Rows:
        """The vectors of a seeded sample that fits into memory. `size` is how many numbers an image gives."""
        return self.rows(transform, np.sort(self.in_sampling_order()[: self.sample_size(size)]))

    def sample_features(self) -> Rows:
        """A sample of the features as they are."""
        assert self.source is not None
        return self.sample(lambda features: features, self.source.extractor.feature_shape().numel())

    def sample_size(self, size: int) -> int:
        return min(len(self.ids), _SAMPLE_IMAGES, _SAMPLE_NUMBERS // size)

    def rows(self, transform: Transform, wanted: np.ndarray) -> Rows:
        """The vectors of the wanted images, sorted by id. Every process gets all of them, on the CPU."""
        parts = [Rows(rows.ids, transform(rows.vectors).cpu(), rows.labels.cpu()) for rows in self._pass(wanted)]
        join = joined_rows if self.is_sharded else torch.cat
        ids, vectors, labels = (join([torch.as_tensor(part[column]) for part in parts]) for column in range(3))
        order = ids.argsort(stable=True)
        return Rows(ids[order].numpy(), vectors[order], labels[order])

    def fill_cache(self) -> None:
        """Encodes each image once, on one process. Otherwise every process would encode it when it first draws it."""
        if self.source and self.source.cache:
            for _ in self.read(self.ids):
                pass

    def read(self, ids: np.ndarray) -> Iterator[Rows]:
        """The features of this process's share of these images, batch by batch."""
        raise NotImplementedError

    def in_sampling_order(self) -> np.ndarray:
        """`ids` in a seeded order, of which any prefix is a fair sample."""
        raise NotImplementedError

    def hold_out(self) -> "HeldOut | None":
        """Splits the images for a trial. Returns None where nothing can be held out."""
        raise NotImplementedError

    def training_loader(self, inputs: Inputs) -> Any:
        raise NotImplementedError

    def provenance(self) -> dict[str, object]:
        """What a checkpoint records about these images."""
        return {}

    def digests(self) -> dict[str, Tensor]:
        """The content digests of the images whose labels are `learnt`, and of those that statistics are `fitted` on."""
        return {}

    def _pass(self, ids: np.ndarray) -> Iterator[Rows]:
        """Like `read`. Without a cache, the first whole pass is kept in memory if it fits, and serves the others."""
        if self._kept is not None:
            for rows in self._kept:
                if chosen := np.flatnonzero(np.isin(rows.ids, ids)).tolist():
                    vectors, labels = rows.vectors[chosen].to(self.device), rows.labels[chosen].to(self.device)
                    yield Rows(rows.ids[chosen], vectors, labels)
            return
        keeps = len(ids) == len(self.ids) and not (self.source and self.source.cache)
        kept = []
        for rows in self.read(ids):
            yield rows
            if keeps and len(ids) * rows.vectors[0].numel() <= _SAMPLE_NUMBERS:
                kept.append(Rows(rows.ids, rows.vectors.cpu(), rows.labels.cpu()))
        self._kept = kept or None


class HeldOut(NamedTuple):
    """The images of a trial.

    Attributes:
        training: what the trial trains on. It lacks the held-out classes.
        scored: the gallery: those images, the held-out classes, and the validation images.
        validation_ids: the ids of the validation images among `scored`.
    """

    training: FittingImages
    scored: FittingImages
    validation_ids: np.ndarray


@contextmanager
def fitting_mode(module: nn.Module, device: torch.device) -> Iterator[None]:
    """Evaluation mode, float32 and no gradient. Inference mode is left, as what is fitted may be trained later."""
    was_training = module.training
    module.eval()
    try:
        with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False):
            yield
    finally:
        module.train(was_training)
