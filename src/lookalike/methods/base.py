"""What every method has in common: it builds an encoder for the data that it meets, fits it, and stores it."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor, nn

from lookalike.checkpoint.file import try_round_trip
from lookalike.checkpoint.schema import describe, is_all_ours
from lookalike.data.batches import Batch
from lookalike.data.loading import Inputs
from lookalike.data.module import RetrievalDataModule
from lookalike.data.own_batches import pixel_range, unpack
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.data.sampling import run_seed
from lookalike.errors import LookalikeError, require_choice, require_field_types
from lookalike.methods import storing
from lookalike.methods.features import FeatureSource, Journal, open_cache, plan_room
from lookalike.methods.fitting import DataImages, FittingImages, Learns
from lookalike.methods.own_loader import LoaderImages, own_range
from lookalike.methods.training import Training
from lookalike.nn.backbones import create_backbone
from lookalike.nn.backbones.base import Backbone
from lookalike.nn.encoder import Encoder, Head, fastest_dtype
from lookalike.nn.heads.quantised import QuantisedHead
from lookalike.nn.quantisers import require_bytes
from lookalike.parts import Unused, python_only
from lookalike.processes import as_on_first_rank
from lookalike.search.rules import Rule

DEFAULT_EPOCHS = 10

_DTYPES = {"32-true": torch.float32, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}
_FEW_IMAGES = 100


@dataclass(kw_only=True, eq=False, repr=False)
class RetrievalModel(LightningModule):
    """What all methods share. They work under any Lightning Trainer, on one device or with `strategy="ddp"`.

    A method builds its encoder in `setup`, for the data that it then meets, and fits what needs no gradient before
    the first step. That data is one of Lookalike's DataModules, or your own DataLoader of `(images, labels)`.
    `model(images)` and `trainer.predict` give (batch, size) embeddings: a descriptor at unit length, or the real
    values whose signs are the code.

    Attributes:
        backbone: from `create_backbone`, or any module from images to vectors or to a feature map.
            None is DINOv2-small.
        bytes: a number from 8 to 256 stores each image in so many, by a quantiser. The query stays as floats.
        cache: keep decoded training pictures, and the output of frozen layers, on disk. It changes no result.
        fast_backbone: run the backbone in bfloat16 where the device is fast at it, whatever the Trainer's precision.
    """

    learns: ClassVar[bool] = False
    reads_hierarchy: ClassVar[bool] = False

    # A subclass's fields are its `model.*` keys. They stay as given: only what is built from them is a submodule.
    backbone: nn.Module | None = python_only(kw_only=False)
    bytes: int | None = None
    cache: bool = True
    fast_backbone: bool = python_only(False)

    def __post_init__(self) -> None:
        super().__init__()
        require_field_types(self, "model")
        if self.bytes is not None:
            require_bytes("model.bytes", self.bytes)
        self.save_hyperparameters(ignore=[key.name for key in fields(self) if not _is_plain(getattr(self, key.name))])
        self.encoder: Encoder
        self.is_fitted = False
        self.provenance: dict[str, Any] = {"method": type(self).__name__}
        self.stored_tensors: dict[str, Tensor] = {}  # a checkpoint's besides its encoder, such as a loss's proxies
        self.pictures: dict[str, Tensor] = {}  # as `FittingImages.pictures`
        self.journal = Journal()
        self.stage_state = StageState()
        # The head starts as if it were made here: DDP reseeds torch before `setup`, and one process does not.
        self._random_state = torch.get_rng_state()
        torch.rand(())

    def build(self, backbone: Backbone, images: FittingImages) -> Encoder:
        """An encoder that is not yet fitted. Refuses a backbone or data that the method cannot use."""
        raise NotImplementedError

    def fit_statistics(self, images: FittingImages) -> None:
        """Fit what needs no gradient, such as a whitening, a codebook or a head's starting point."""
        raise NotImplementedError

    def quantised_head(self, size: int, num_bytes: int) -> QuantisedHead:
        """The head for `bytes`, not yet fitted, around the method's own, whose descriptors have this size."""
        return QuantisedHead.around(self.own_head, size, num_bytes)

    @property
    def own_head(self) -> Head:
        """The method's head, also where a quantiser is around it."""
        head = self.encoder.head
        return head.head if isinstance(head, QuantisedHead) else head

    @property
    def rule(self) -> Rule:
        """How this model's signatures are scored."""
        return self.encoder.head.rule

    def learns_from(self, has_labels: bool) -> Learns:
        return None

    def suited_epochs(self, num_images: int) -> int:
        """What `train.py` takes for `trainer.max_epochs=auto`."""
        return DEFAULT_EPOCHS

    def unused_keys(self, dataset: RetrievalSet) -> Iterator[Unused]:
        """The config keys that change nothing for this model on this data, with the reason."""
        if not self.reads_hierarchy:
            yield ["data.hierarchy"], "only HDSH uses a hierarchy"
        yield ["data.image_size"], "it is for modules of your own. Set backbone.image_size"

    @property
    def notes(self) -> list[str]:
        return self.journal.notes

    def forward(self, images: Tensor) -> Tensor:
        """`images` are (batch, 3, height, width): uint8, floats from 0 to 1, or floats normalised already."""
        if not self.is_built:
            raise LookalikeError(
                f"This {type(self).__name__} has no encoder yet, as that depends on the data. "
                "Call trainer.fit first, or load_from_checkpoint."
            )
        of_range = pixel_range(images, self.provenance.get("pixel_range"))
        source = FeatureSource(self.encoder.extractor, journal=self.journal, pixel_range=of_range)
        return self.encoder.embeddings(source.of_images(images))

    def setup(self, stage: str) -> None:
        self.backbone_dtype(self.trainer)  # refuses a wrong precision before any work
        self.stage_state = StageState()
        self.configure_model()

    def configure_model(self) -> None:
        """Lightning's weight averaging calls this before `setup`. Outside `fit`, a checkpoint may yet bring it."""
        if self.trainer.state.fn == "fit" and self.stage_state.images is None:
            self._prepare()

    def on_fit_start(self) -> None:
        source = self.source
        if not self.is_fitted and (images := self.stage_state.images):
            self.fit_on(images.through(source.settled() if source.memory is None else source))
            self.provenance |= images.provenance()
        if images := self.stage_state.images:  # a model that trains on knows its earlier pictures too
            self.remember(images.pictures())

    on_validation_start = on_test_start = on_predict_start = on_fit_start

    def remember(self, pictures: Mapping[str, Tensor]) -> None:
        self.pictures |= {
            role: torch.cat([self.pictures.get(role, digests[:0]), digests]).unique()
            for role, digests in pictures.items()
        }

    def fit_on(self, images: FittingImages) -> None:
        with fitting(self.encoder, self.device):
            self.fit_statistics(images)
            if not self.learns:  # only now is the descriptor's length known
                self._add_quantiser()
            self.fit_quantiser(images)
        self.is_fitted = True

    def fit_quantiser(self, images: FittingImages) -> None:
        if isinstance(head := self.encoder.head, QuantisedHead):
            rows = images.sample(head.to_compress, head.quantiser.size).vectors
            head.fit(rows, run_seed())
            if len(rows) < _FEW_IMAGES:
                self.journal.note(
                    f"The quantiser is fitted on only {len(rows)} images. It works, and would rank better after a few "
                    "hundred: data.fit_path takes more photos, without labels."
                )
        as_on_first_rank(head.to(self.device).state_dict())  # rounding can differ between the processes

    def validation_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> dict[str, Any] | None:
        if _is_empty(batch):
            return None
        model = self.stage_state.finished or self
        features, started = model.source(batch), time.perf_counter()
        signatures = model.encoder.signatures(features)
        self.journal.head_seconds += time.perf_counter() - started
        self.journal.head_images += len(signatures)
        return {"signatures": signatures, "labels": _labels_of(batch)}

    test_step = validation_step

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        if _is_empty(batch):
            return self.encoder(self.encoder.blank_image())[:0]
        return self.encoder.embeddings(self.source(batch))

    def on_test_end(self) -> None:
        self.journal.backbone_seconds = self.source.seconds_per_image()

    def teardown(self, stage: str) -> None:
        self.stage_state = StageState()

    @property
    def inputs_wanted(self) -> Inputs:
        """Lookalike's DataModules read this, to prepare the images."""
        return self.source.inputs

    @property
    def source(self) -> FeatureSource:
        if self.stage_state.source is None:
            if not self.is_fitted and self.stage_state.images is None:
                self._prepare()
            trainer, extractor, data = self.trainer, self.encoder.extractor, _our_data(self.trainer)
            extractor.precision, training, cache = self.backbone_dtype(trainer), trainer.state.fn == "fit", None
            if data and self.cache:
                cache = open_cache(extractor, trainer.strategy.root_device, len(data.dataset.records), training)
            if data and cache:
                self.journal.tell_room(*plan_room(cache, data.dataset.records))
            source = FeatureSource(extractor, cache, self.journal, pixel_range=None if data else own_range(trainer))
            if training and source.pixel_range:
                self.provenance["pixel_range"] = source.pixel_range
            self.stage_state.source = source if training else source.settled()
        return self.stage_state.source

    def backbone_dtype(self, trainer: Trainer) -> torch.dtype:
        require_choice("trainer.precision", trainer.precision, _DTYPES)
        return fastest_dtype(trainer.strategy.root_device) if self.fast_backbone else _DTYPES[trainer.precision]

    def prepare_training(self, images: FittingImages) -> None:
        """Called once there is an encoder, before `fit` makes the optimiser."""

    def _prepare(self) -> None:
        trainer, device = self.trainer, self.trainer.strategy.root_device
        images: FittingImages
        if data := _our_data(trainer):
            learns = self.learns_from(bool(len(data.dataset.labelled_train)))
            images = DataImages(data.dataset, data.loading, learns, device, data.split_seed)
        elif trainer.state.fn == "fit":
            trainer.fit_loop.setup_data()  # or Lightning would show the loader only once training has begun
            images = LoaderImages(trainer.train_dataloader, device, self.learns_from(True) != "pictures")
        else:
            raise LookalikeError(
                f"This {type(self).__name__} is not fitted, and these loaders hold no training images. "
                "Call trainer.fit first, or give ckpt_path."
            )
        with torch.inference_mode(False):
            if not self.is_built:
                self.build_for(self._backbone_for(images), images)
                if not is_all_ours(describe(self.encoder)) and (problem := try_round_trip(self.storable_encoder())):
                    self.journal.note(problem, urgent=True)
            if trainer.state.fn == "fit":
                self.prepare_training(images)
        self.stage_state.images = images

    def build_for(self, backbone: Backbone, images: FittingImages) -> None:
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(self._random_state)
            self.encoder = self.build(backbone, images).to(self.device)
        if self.learns:  # now, so that a checkpoint to resume from has the same parts
            self._add_quantiser()
        self.encoder.train(self.training).extractor.precision = torch.float32

    def _backbone_for(self, images: FittingImages) -> Backbone:
        if isinstance(self.backbone, Backbone):
            return self.backbone
        if self.backbone is None:
            return create_backbone()
        if isinstance(self.backbone, nn.Module) and isinstance(images, LoaderImages):
            return create_backbone(self.backbone, image_size=images.image_size)
        return create_backbone(self.backbone)

    @torch.no_grad()
    def _add_quantiser(self) -> None:
        if self.bytes:
            features = torch.zeros(1, *self.encoder.extractor.feature_shape(), device=self.device)
            size = self.encoder.head.eval().descriptors(features).shape[1]
            self.encoder.head = self.quantised_head(size, self.bytes).to(self.device)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: str | torch.device | None = None,
        strict: bool | None = None,
        weights_only: bool | None = None,
        **arguments: Any,
    ) -> Self:
        """The model in any checkpoint of Lookalike's, in evaluation mode.

        The encoder is the file's, and always loads strictly and without running code from it. `arguments` give what
        is not stored, such as a loss to train on with, or a `backbone` of your own that is not registered.
        `num_bits` or `dim` chooses among the lengths of a `nested` model. `image_size`, `resize` and `scales` change
        how the backbone takes pictures.
        """
        return storing.open_model(cls, Path(checkpoint_path), arguments).to(map_location or "cpu").eval()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dataclass_fields__:
            object.__setattr__(self, name, value)
        else:
            super().__setattr__(name, value)

    @property
    def is_built(self) -> bool:
        return "encoder" in self._modules

    def storable_encoder(self) -> Encoder:
        return self.encoder

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        storing.save(self, checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        storing.load(self, checkpoint)


@dataclass
class StageState:
    """What a model holds for one call of a Trainer. A copy of the model starts without it.

    Attributes:
        finished: while a model trains, the copy of it that is validated and saved.
        exported: a frozen backbone's weights. Exporting them can take longer than an epoch on cached features.
    """

    images: FittingImages | None = None
    source: FeatureSource | None = None
    finished: RetrievalModel | None = None
    training: Training | None = None
    exported: dict[str, Tensor] | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return StageState, ()


@contextmanager
def fitting(encoder: Encoder, device: torch.device) -> Iterator[None]:
    """What is fitted may be trained afterwards, so it is not made in inference mode."""
    was_training = encoder.training
    encoder.eval()
    try:
        with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False):
            yield
    finally:
        encoder.train(was_training)


def _labels_of(batch: Any) -> Any:
    return (batch if isinstance(batch, Batch) else unpack(batch)).labels


def _our_data(trainer: Trainer) -> RetrievalDataModule | None:
    data = getattr(trainer, "datamodule", None)
    return data if isinstance(data, RetrievalDataModule) else None


def _is_empty(batch: Any) -> bool:
    """Such batches even out the processes' steps."""
    return isinstance(batch, Batch) and not len(batch.ids) and not batch.unreadable


def _is_plain(value: Any) -> bool:
    """Only such values can be read back without running code from the file."""
    if type(value) in (dict, list, tuple):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return value is None or type(value) in (bool, int, float, str)
