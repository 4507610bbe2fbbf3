"""The DataModule that all data sets share. A subclass adds `read`, for its own layout of files."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader, Sampler

from lookalike.data.batches import Batch, Batches
from lookalike.data.hierarchy import read_hierarchy
from lookalike.data.listing import list_images, unreadable_files
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.data.sampling import Shard, TrainingBatches
from lookalike.data.splits import by_class, hold_out
from lookalike.errors import LookalikeError, require_choice, require_count, require_number

_MAX_WORKERS = 8


@dataclass(kw_only=True, eq=False)
class RetrievalDataModule(LightningDataModule):
    """The fields are the `data.*` keys; conf/data/_shared.yaml explains them."""

    path: str | None = None
    allow_partial: bool = False
    fit_path: str | None = None
    fit_on_gallery: bool = False
    distractors: str | None = None
    hierarchy: str | None = None
    cutoff: int | None = None
    val_fraction: float = 0.1
    val_class_fraction: float = 0.0
    split_seed: int = 0
    sampling: str = "balanced"
    batch_size: int = 32
    num_workers: int | None = None

    def __post_init__(self) -> None:
        super().__init__()
        require_number("data.val_fraction", self.val_fraction, most=0.9)
        require_number("data.val_class_fraction", self.val_class_fraction, most=0.9)
        require_count("data.split_seed", self.split_seed, least=0)
        require_choice("data.sampling", self.sampling, ("balanced", "plain"))
        require_count("data.batch_size", self.batch_size)
        require_count("data.num_workers", self.num_workers or 0, least=0)

    def read(self) -> RetrievalSet:
        raise NotImplementedError

    @property
    def location(self) -> Path:
        if self.path is None:
            raise LookalikeError("Say where the data is, with data.path=...")
        path = Path(str(self.path)).expanduser()
        if not path.exists():
            raise LookalikeError(f"data.path={self.path} does not exist. Check the path.")
        return path

    @cached_property
    def dataset(self) -> RetrievalSet:
        dataset = self.read()
        if not len(dataset.val):
            val = hold_out(dataset.records, dataset.train, self.val_fraction, self.val_class_fraction, self.split_seed)
            dataset = replace(dataset, train=np.setdiff1d(dataset.train, val), val=val, val_is_drawn=True)
        if self.cutoff is not None:
            require_count("data.cutoff", self.cutoff)
            dataset = replace(dataset, rules=replace(dataset.rules, ap="at_k", cutoff=self.cutoff))
        if self.fit_path is not None:
            dataset, fit = with_photos(dataset, "data.fit_path", self.fit_path)
            dataset = replace(dataset, fit=fit)
        if self.distractors is not None:
            dataset, distractors = with_photos(dataset, "data.distractors", self.distractors)
            dataset = replace(dataset, gallery=np.concatenate([dataset.gallery, distractors]))
        if self.fit_on_gallery:
            dataset = replace(dataset, fit=np.union1d(dataset.fit, dataset.gallery))
        if self.hierarchy is not None:
            parents = read_hierarchy(Path(str(self.hierarchy)).expanduser(), dataset.records.class_names)
            dataset = replace(dataset, parents=parents)
        return dataset

    def serve(self, batches: Batches, training_batches: Batches | None = None, seed: int = 0) -> None:
        """Say how ids become batches, which depends on the model's preprocessing and cache."""
        self._batches, self._training_batches, self._seed = batches, training_batches or batches, seed

    def train_dataloader(self) -> DataLoader[Batch]:
        ids = self.dataset.labelled_train
        groups = by_class(self.dataset.records, ids, salt="") if self.sampling == "balanced" else [ids]
        sampler = TrainingBatches(groups, self.batch_size, self._seed, *self._place)
        # On resuming, Lightning starts to draw before it tells the sampler the epoch.
        if self.trainer:
            sampler.set_epoch(self.trainer.fit_loop.epoch_progress.current.processed)  # type: ignore[attr-defined]
        return self._loader(self._training_batches, sampler)

    def val_dataloader(self) -> DataLoader[Batch] | list[DataLoader[Batch]]:
        return self.one_pass(self.dataset.validation.images) if self.dataset.validation else []

    def test_dataloader(self) -> DataLoader[Batch] | list[DataLoader[Batch]]:
        return self.one_pass(self.dataset.test.images) if self.dataset.test else []

    def one_pass(self, ids: np.ndarray) -> DataLoader[Batch]:
        """Each of these images once, on one of the processes."""
        return self._loader(self._batches, Shard(ids, self.batch_size, *self._place))

    @property
    def _place(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    def _loader(self, batches: Batches, sampler: Sampler[np.ndarray]) -> DataLoader[Batch]:
        workers = self.num_workers
        if workers is None:  # on a CPU the backbone needs every core itself
            on_gpu = self.trainer is not None and self.trainer.strategy.root_device.type == "cuda"
            workers = min(_MAX_WORKERS, (os.cpu_count() or 1) // torch.cuda.device_count()) if on_gpu else 0
        return DataLoader(batches, batch_size=None, sampler=sampler, num_workers=workers)


def with_photos(dataset: RetrievalSet, key: str, path: str) -> tuple[RetrievalSet, np.ndarray]:
    """The set with the readable photos of another folder among its records, and their ids."""
    folder = Path(str(path)).expanduser()
    names = list_images(folder)
    unreadable = unreadable_files([folder / name for name in names])
    readable = [name for position, name in enumerate(names) if position not in unreadable]
    if not readable:
        raise LookalikeError(f"{key}={path} holds no readable photo. Give a folder of photos.")
    records, ids = dataset.records.with_unlabelled(folder, readable)
    skipped = {str(folder / names[position]): reason for position, reason in unreadable.items()}
    return replace(dataset, records=records, skipped={**dataset.skipped, **skipped}), ids
