"""What a model needs for one call of a Trainer, and how that is read from the Trainer's data and settings."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from pytorch_lightning import LightningDataModule, Trainer
from torch import Tensor

from lookalike.data.module import RetrievalDataModule
from lookalike.errors import require_choice
from lookalike.nn.encoder import Encoder, Extractor, fastest_dtype
from lookalike.training.batch import BatchContext
from lookalike.training.data_images import DataImages
from lookalike.training.features import FeatureSource, open_cache, reserve_cache
from lookalike.training.images import FittingImages, Supervision
from lookalike.training.own_loader import LoaderImages, pixel_range_of
from lookalike.training.run_log import RunLog

_DTYPES = {"32-true": torch.float32, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


class Blended(NamedTuple):
    """The encoder that is validated and saved while training goes on, and the source of its features."""

    encoder: Encoder
    source: FeatureSource


@dataclass
class StageState:
    """What a model holds during one call of a Trainer. A copy or a pickle of the model starts without it.

    Attributes:
        images: the images to fit on. A model that is fitted already has them only during `fit`.
        first_epoch: where a resumed training starts.
        exported_backbone: a frozen backbone's weights as a checkpoint holds them. Exporting them for each
            checkpoint could take longer than an epoch on cached features.
    """

    images: FittingImages | None = None
    source: FeatureSource | None = None
    batch_context: BatchContext | None = None
    blended: Blended | None = None
    first_epoch: int = 0
    exported_backbone: dict[str, Tensor] | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return StageState, ()


class TrialData(LightningDataModule):
    """The data of a trial, which borrows the open cache of the training that has started it.

    Args:
        images: what the trial trains on. Their source gives the pretrained backbone's features.
        source: the source of the outer training's batches.
        validation: the outer training's validation loaders. A DataModule's images make their own.
    """

    def __init__(self, images: FittingImages, source: FeatureSource, validation: Any = ()) -> None:
        super().__init__()
        self.images, self.source, self._validation = images, source, validation

    def train_dataloader(self) -> Any:
        return self.images.training_loader(self._inputs())

    def val_dataloader(self) -> Any:
        if isinstance(self.images, DataImages) and (task := self.images.dataset.validation):
            return self.images.loading.one_pass(self.images.dataset.records, task.images, self._inputs(), task)
        return self._validation

    def _inputs(self) -> Any:
        return self.trainer.lightning_module.prepare_inputs()  # type: ignore[union-attr, operator]


def fitting_images(trainer: Trainer, supervision: Callable[[bool], Supervision]) -> FittingImages | None:
    """The training images of the Trainer's data. There are none where it has only been given loaders to test on.

    Args:
        supervision: is told whether the data has labels, and says what the method learns from.
    """
    data, device = getattr(trainer, "datamodule", None), trainer.strategy.root_device
    if isinstance(data, TrialData):
        return data.images
    if isinstance(data, RetrievalDataModule):
        has_labels = bool(len(data.dataset.labelled_train))
        return DataImages(data.dataset, data.loading, supervision(has_labels), device, data.split_seed)
    if trainer.state.fn != "fit":
        return None
    trainer.fit_loop.setup_data()  # or Lightning would set `train_dataloader` only once training has begun
    return LoaderImages(trainer.train_dataloader, device, labelled=supervision(True) != "images")


def open_source(trainer: Trainer, extractor: Extractor, cached: bool, run_log: RunLog) -> FeatureSource:
    """The source of features for the Trainer's data. Only the images of Lookalike's DataModules can be cached."""
    data, training = getattr(trainer, "datamodule", None), trainer.state.fn == "fit"
    if isinstance(data, TrialData):
        return replace(data.source, extractor=extractor)
    if isinstance(data, RetrievalDataModule):
        records, device = data.dataset.records, trainer.strategy.root_device
        cache = open_cache(extractor, device, len(records), training) if cached else None
        if cache:
            run_log.show_cache_size(*reserve_cache(cache, records))
        source = FeatureSource(extractor, cache, run_log)
    else:
        source = FeatureSource(extractor, None, run_log, pixel_range=pixel_range_of(trainer))
    return source if training else source.memoised()


def backbone_dtype(trainer: Trainer, fast: bool) -> torch.dtype:
    """What the backbone computes in: the Trainer's precision or, with `fast`, the one that the device is fastest at."""
    require_choice("trainer.precision", trainer.precision, _DTYPES)
    return fastest_dtype(trainer.strategy.root_device) if fast else _DTYPES[trainer.precision]
