"""The images to fit on, where they come from a user's own DataLoader."""

import copy
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.utilities import CombinedLoader
from torch import Tensor
from torch.utils.data import DataLoader, DistributedSampler

from lookalike.data.loading import Inputs
from lookalike.data.own_batches import OwnBatch, range_of_loader, unpack
from lookalike.data.records import id_array
from lookalike.data.sampling import run_seed
from lookalike.data.splits import FEWEST_TO_HOLD_OUT, FOLDS
from lookalike.errors import LookalikeError
from lookalike.ranks import from_all_ranks
from lookalike.relevance import is_labelled
from lookalike.training.images import Classes, FittingImages, HeldOut, Rows


class LoaderImages(FittingImages):
    """The images that a loader gives. It is read through its own sampler, as that may leave images out.

    An image's id is its position in a pass.

    Args:
        labelled: False drops the loader's labels.
        held_out: the images of these classes are left out.
    """

    def __init__(
        self, loader: Any, device: torch.device, labelled: bool = True, held_out: Tensor | None = None
    ) -> None:
        if isinstance(loader, Iterator):
            raise LookalikeError(
                "Fitting reads the training images more than once. Give a DataLoader, not an iterator."
            )
        self._loader: Any = () if loader is None else _independent_copy(loader)
        self.device, self._labelled, self._held_out = device, labelled, held_out
        self.is_sharded = isinstance(getattr(loader, "sampler", None), DistributedSampler)

    def __iter__(self) -> Iterator[OwnBatch]:
        for batch in map(unpack, self._loader):
            if self._held_out is not None:
                kept = ~torch.isin(_labels_of(batch), self._held_out)
                batch = batch.only(kept)
            yield batch if self._labelled else batch._replace(labels=None)

    def hold_out(self) -> HeldOut | None:
        if len(labels := self.classes.labels) < FEWEST_TO_HOLD_OUT or self.classes.multi_label:
            return None
        held_out = torch.from_numpy(np.random.default_rng(0).permutation(labels)[::FOLDS])
        return HeldOut(LoaderImages(self._loader, self.device, True, held_out), self, id_array())

    def training_loader(self, inputs: Inputs) -> Any:
        return _EvenBatches(self, self._loader)

    @cached_property
    def image_size(self) -> int:
        return max(unpack(next(iter(self._loader))).images.shape[2:])

    @cached_property
    def _labels(self) -> Tensor:
        parts = [_labels_of(batch) for batch in self]
        if not parts:
            raise LookalikeError("The training loader gives no batch. Check its data, its batch size and drop_last.")
        return torch.cat(parts)

    @cached_property
    def ids(self) -> np.ndarray:  # type: ignore[override]
        count = len(self._labels)
        if self.is_sharded:  # the sampler evens out the processes' shares with repeats, which come last
            sampler = self._loader.sampler
            count = min(count, len(range(sampler.rank, len(sampler.dataset), sampler.num_replicas)))
        return np.arange(count)

    @cached_property
    def classes(self) -> Classes:  # type: ignore[override]
        labels = torch.cat(from_all_ranks(self._labels)) if self.is_sharded else self._labels
        multi_label = labels.ndim == 2
        present = (labels.any(dim=0).nonzero()[:, 0] if multi_label else labels[is_labelled(labels)].unique()).numpy()
        dataset = getattr(self._loader, "dataset", ())
        given = getattr(dataset, "classes", ())  # as torchvision's data sets name them
        names = [str(given[label] if len(given) > present.max(initial=0) else label) for label in present]
        whole = getattr(dataset, "dataset", dataset)  # the ids of a Subset's images are those of the whole
        num_images = max(len(labels), len(whole) if hasattr(whole, "__len__") else 0)
        return Classes(names, present, multi_label, num_images)

    def read(self, ids: np.ndarray) -> Iterator[Rows]:
        assert self.source is not None
        start = 0
        for batch in self:
            places = np.arange(start, start := start + len(batch.images))
            if chosen := np.flatnonzero(np.isin(places, ids)).tolist():
                labels = self.classes.renumber(_labels_of(batch)[chosen]).to(self.device)
                yield Rows(places[chosen], self.source.of_images(batch.images[chosen].to(self.device)), labels)

    def in_sampling_order(self) -> np.ndarray:
        return np.random.default_rng(run_seed()).permutation(self.ids)


@dataclass
class _EvenBatches:
    """Cuts each step's batches to one length on all processes.

    Leaving classes out shortens each process's batch by a different number, and a loss gathers equally long ones.
    """

    batches: Iterable[OwnBatch]
    loader: Any

    def __len__(self) -> int:
        return len(self.loader) if isinstance(self.loader, Sized) else sum(1 for _ in self.batches)

    def __iter__(self) -> Iterator[OwnBatch]:
        for batch in self.batches:
            each = len(batch.images) // batch.views
            if (count := min(from_all_ranks(each))) > 1:
                yield batch.only((torch.arange(each) < count).repeat(batch.views))


def _independent_copy(loader: Any) -> Any:
    """A copy of the loader that can be read while Lightning is using its persistent workers and its batch sampler."""
    if isinstance(loader := copy.copy(loader), DataLoader):
        vars(loader).update(persistent_workers=False, batch_sampler=copy.copy(loader.batch_sampler))
    return loader


def _labels_of(batch: OwnBatch) -> Tensor:
    return torch.full((len(batch.images),), -1) if batch.labels is None else batch.labels


def pixel_range_of(trainer: Trainer) -> str | None:
    """The range of the float images that the Trainer's current loaders give, judged by the first loader."""
    stages = {"fit": "train_dataloader", "validate": "val_dataloaders", "test": "test_dataloaders"}
    loaders = getattr(trainer, stages.get(trainer.state.fn or "", "predict_dataloaders"))
    first = next(iter(CombinedLoader(loaders, "sequential").flattened), None)
    with torch.random.fork_rng(devices=[]):
        return range_of_loader(_independent_copy(first)) if isinstance(first, DataLoader) else None
