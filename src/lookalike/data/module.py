"""The DataModule that all data sets share. A subclass adds `read`, for its own layout of files."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image
from pytorch_lightning import LightningDataModule, LightningModule, Trainer
from pytorch_lightning.plugins.environments import SLURMEnvironment
from pytorch_lightning.utilities.model_helpers import is_overridden
from torch import Tensor
from torch.nn.functional import normalize
from torch.utils.data import DataLoader

from lookalike.data.loading import DEFAULT_BATCH_SIZE, Draws, Inputs, Loading
from lookalike.data.retrieval_set import VAL_FRACTION, VAL_GALLERY_SIZE, RetrievalSet
from lookalike.data.sources.checking import unreadable_files
from lookalike.data.sources.folder import list_folder
from lookalike.data.sources.table import read_hierarchy
from lookalike.data.truth import Task
from lookalike.errors import LookalikeError, require_choice, require_count, require_field_types, require_number
from lookalike.images.preprocess import Preprocessing
from lookalike.parts import Unused, python_only
from lookalike.processes import joined_arrays
from lookalike.threads import available_cores

_MAX_WORKERS = 24  # each decodes some 250 photos a second, and a fast GPU encodes 5,000


@dataclass(kw_only=True, eq=False)
class RetrievalDataModule(LightningDataModule):
    """Images with their roles (train, validation, query, gallery), and loaders for them.

    On their own, or for a module of yours, the loaders give `(images, labels)`: floats of shape (batch, 3, 224, 224),
    normalised as for ImageNet, and (batch,) classes or (batch, classes) booleans. Lookalike's methods get the
    images as their backbone takes them, or their cached features.

    Attributes:
        path: where the data is.
        allow_partial: score an incomplete copy of a benchmark, and mark the result.
        fit_path: a folder of other photos to fit whitening and codebooks on.
        fit_on_gallery: also fit on the gallery's images, without their labels. Results are marked.
        distractors: a folder of photos to add to the gallery.
        hierarchy: a table with the columns `child` and `parent`.
        cutoff: the k of mAP@k. None takes the data's own definition of AP.
        val_fraction: the share of training images held out, unless the data has validation images.
        val_class_fraction: the share of training classes held out whole, to choose for unseen classes.
        val_gallery_size: validation searches this many images at most, with a tenth as many queries. None is all.
        split_seed: apart from a run's seed, so that runs with several seeds share one split.
        sampling: `balanced` draws every class equally often; `plain` shuffles the images; `hard` gives half of each
            batch to hard negatives of the other half, which a search of all training images finds in each epoch.
        samples_per_class: images of one class that come together in a batch. None is 4 for a loss over pairs, else 1.
        batch_size: of training, for each device. None is 32. From 512 training images it is 64, if stages learn by
            pairs from the cache; from 6,400 it is 128 on a GPU.
        encoding_batch_size: of all other passes. None is 32, and 256 on a GPU; for a module of yours, `batch_size`.
        num_workers: None is none on a CPU. A GPU gets one for each of its share of the cores, up to 24.
        augmentation: from a PIL image to another, or a class or partial that gives one and may ask for `size`.
            None is a light one while a whole backbone learns, and `torch.nn.Identity` is none at all.
        image_size: for a module of yours, the side of its images.
        transform: for a module of yours, from a PIL image to the tensor that it takes.

    Example:
        ```python
        data = Folder(path="photos", batch_size=64, samples_per_class=4)
        images, labels = next(iter(data.train_dataloader()))
        ```
    """

    can_be_partial: ClassVar[bool] = False

    path: str | Path | None = field(default=None, kw_only=False)
    allow_partial: bool = False
    fit_path: str | Path | None = None
    fit_on_gallery: bool = False
    distractors: str | Path | None = None
    hierarchy: str | Path | None = None
    cutoff: int | None = None
    val_fraction: float = VAL_FRACTION
    val_class_fraction: float = 0.0
    val_gallery_size: int | None = VAL_GALLERY_SIZE
    split_seed: int = 0
    sampling: str = "balanced"
    samples_per_class: int | None = None
    batch_size: int | None = None
    encoding_batch_size: int | None = None
    num_workers: int | None = None
    image_size: int = 224
    augmentation: Any = python_only()
    transform: Callable[[Image.Image], Tensor] | None = python_only()

    def __post_init__(self) -> None:
        super().__init__()
        require_field_types(self, "data")
        require_number("data.val_fraction", self.val_fraction, most=0.9)
        require_number("data.val_class_fraction", self.val_class_fraction, most=0.9)
        if self.val_gallery_size is not None:
            require_count("data.val_gallery_size", self.val_gallery_size, least=10)
        require_count("data.split_seed", self.split_seed, least=0)
        require_choice("data.sampling", self.sampling, ("balanced", "plain", "hard"))
        require_count("data.image_size", self.image_size, least=16, most=4096)
        for key in ("batch_size", "encoding_batch_size", "cutoff"):
            require_count(f"data.{key}", 1 if getattr(self, key) is None else getattr(self, key))
        batch_size = self.batch_size or DEFAULT_BATCH_SIZE
        require_count("data.num_workers", self.num_workers or 0, least=0)
        if self.samples_per_class not in (None, 1):
            require_count("data.samples_per_class", self.samples_per_class, most=batch_size)
            if self.sampling == "plain" or batch_size % self.samples_per_class:
                raise LookalikeError(
                    f"data.samples_per_class={self.samples_per_class} needs data.sampling=balanced or hard, "
                    "and a data.batch_size that is a multiple of it."
                )

    def read(self) -> RetrievalSet:
        """The one method that a reader of your own needs. It finds its files at `self.location`."""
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
        dataset = self.read().with_drawn_validation(self.val_fraction, self.val_class_fraction, self.split_seed)
        if self.cutoff is not None:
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
        return dataset.with_validation_of(self.val_gallery_size)

    @property
    def class_names(self) -> Sequence[str]:
        """What each label stands for."""
        return self.dataset.records.class_names

    @property
    def loading(self) -> Loading:
        """How the images reach this process."""
        keys = self.sampling, self.samples_per_class, self.batch_size, self.encoding_batch_size
        loading = Loading(
            *keys, self.augmentation, self.transform, Preprocessing(self.image_size), self.num_workers or 0
        )
        if (trainer := self.trainer) is None:
            return loading
        on_gpu = trainer.strategy.root_device.type == "cuda"
        if on_gpu and self.num_workers is None:  # on a CPU the backbone needs every core itself
            loading = replace(loading, workers=min(_MAX_WORKERS, _own_cores(trainer)), limits_workers=True)
        shows = trainer.is_global_zero and trainer.progress_bar_callback is not None
        return replace(
            loading, on_gpu=on_gpu, shows_progress=shows, rank=trainer.global_rank, world_size=trainer.world_size
        )

    @property
    def title(self) -> str:
        """For tables and captions. A reader of any files is known by the end of their path."""
        is_general = self.dataset.name in ("folder", "manifest", "lists", "huggingface")
        if not is_general or not isinstance(self.path, str | Path):
            return self.dataset.name
        path = Path(self.path).expanduser().absolute()
        return path.name if path.is_dir() else f"{path.parent.name}/{path.name}"

    @property
    def is_public(self) -> bool:
        """Whether its test photos are a published set's, which a dashboard may show unasked."""
        return False

    def unused_keys(self) -> Iterator[Unused]:
        if not self.can_be_partial:
            yield ["data.allow_partial"], "only a benchmark can be partial"
        if not self.dataset.val_is_drawn:
            yield ["data.val_fraction", "data.val_class_fraction"], "the data has validation images of its own"

    def train_dataloader(self) -> DataLoader[Any]:
        return self.loading.training(self.dataset, self._inputs() or self.draws_of(self._module))

    def val_dataloader(self) -> DataLoader[Any] | list[DataLoader[Any]]:
        return self._task_loader(self.dataset.validation)

    def test_dataloader(self) -> DataLoader[Any] | list[DataLoader[Any]]:
        return self._task_loader(self.dataset.test)

    def predict_dataloader(self) -> DataLoader[Any]:
        """Every image, in the order of `dataset.records`."""
        return self.loading.one_pass(self.dataset.records, np.arange(len(self.dataset.records)), self._inputs())

    def _task_loader(self, task: Task | None) -> DataLoader[Any] | list[DataLoader[Any]]:
        return self.loading.one_pass(self.dataset.records, task.images, self._inputs(), task) if task else []

    @property
    def _module(self) -> Any:
        return self.trainer.lightning_module if self.trainer and not self.trainer.state.stopped else None

    def draws_of(self, module: LightningModule | None) -> Draws:
        """A module of the user's may have the attributes `views` and `use_labels`, as Lookalike's have."""
        labelled = bool(len(self.dataset.labelled_train)) and getattr(module, "use_labels", True)
        require_count("The module's views", views := getattr(module, "views", 1))
        if module is None:
            return Draws(labelled)
        embed = partial(self._embed, module) if is_overridden("forward", module) else None
        return Draws(labelled, views, first_epoch=module.current_epoch, embed=embed)

    @torch.no_grad()
    def _embed(self, module: LightningModule, ids: np.ndarray) -> np.ndarray:
        loader, modes = (
            self.loading.one_pass(self.dataset.records, ids, None),
            {m: m.training for m in module.modules()},
        )
        parts = [normalize(module.eval()(images.to(module.device)).float()).cpu().numpy() for images, _ in loader]
        for part, mode in modes.items():
            part.training = mode
        own = loader.sampler.ids  # type: ignore[attr-defined]
        return joined_arrays([np.concatenate(parts)[: len(own)]])[np.argsort(joined_arrays([own]))]

    def _inputs(self) -> Inputs | None:
        inputs = self._module.prepare_inputs() if hasattr(self._module, "prepare_inputs") else None
        if inputs and self.transform:
            raise LookalikeError(
                "`transform` is for modules of your own: Lookalike's methods prepare images as their backbone "
                "takes them. Leave it out, or give it as `augmentation`."
            )
        return inputs


def _own_cores(trainer: Trainer) -> int:
    """SLURM gives each task its own. Other launchers' processes share the machine's."""
    is_task = isinstance(getattr(trainer.strategy, "cluster_environment", None), SLURMEnvironment)
    return available_cores() if is_task else available_cores() // trainer.num_devices


def with_photos(dataset: RetrievalSet, key: str, path: str | Path) -> tuple[RetrievalSet, np.ndarray]:
    """The set with the readable photos of another folder among its records, and their ids."""
    folder = Path(str(path)).expanduser()
    listing = list_folder(folder)
    names = listing.images
    unreadable = unreadable_files([folder / name for name in names])
    readable = [name for position, name in enumerate(names) if position not in unreadable]
    if not readable:
        raise LookalikeError(f"{key}={path} holds no readable photo. Give a folder of photos.")
    records, ids = dataset.records.with_unlabelled(folder, readable)
    skipped = {str(folder / names[position]): reason for position, reason in unreadable.items()}
    skipped |= {str(folder / name): reason for name, reason in listing.skipped.items()}
    return replace(dataset, records=records, skipped={**dataset.skipped, **skipped}), ids
