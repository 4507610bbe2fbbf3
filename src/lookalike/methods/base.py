"""The base of every method. It builds an encoder for the data, fits its statistics, embeds images and stores them."""

import copy
import time
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn

from lookalike.checkpoint.file import read_contents, try_round_trip
from lookalike.checkpoint.schema import describe, is_all_ours
from lookalike.data.batches import Batch
from lookalike.data.loading import Inputs
from lookalike.data.own_batches import pixel_range, unpack
from lookalike.errors import LookalikeError, require_field_types
from lookalike.nn.adapters import adapted_layers
from lookalike.nn.backbones import create_backbone
from lookalike.nn.backbones.base import Backbone
from lookalike.nn.encoder import Encoder, Head
from lookalike.nn.heads.quantised import QuantisedHead, unquantised
from lookalike.parts import python_only
from lookalike.search.rules import Rule
from lookalike.search.signatures import require_bytes
from lookalike.training.blend import merged_copy
from lookalike.training.checkpoint import StoredModel, upgraded, without_encoder
from lookalike.training.data_images import DataImages, caveats_of, merged_digests
from lookalike.training.features import FeatureSource
from lookalike.training.images import FittingImages, Supervision, fitting_mode
from lookalike.training.own_loader import LoaderImages
from lookalike.training.refit import with_fitted_quantiser
from lookalike.training.run_log import RunLog
from lookalike.training.stage import StageState, backbone_dtype, fitting_images, open_source
from lookalike.training.starting import EarlierModel

# The encoder and the criterion are built from these arguments and hold their weights, so they are no submodules.
_PARTS = ("backbone", "head", "pooling", "loss", "miner", "teacher")


@dataclass(kw_only=True, eq=False, repr=False)
class RetrievalModel(LightningModule):
    """The base class of all methods. They work under any Lightning Trainer, on one device or with `strategy="ddp"`.

    A method builds its encoder in `setup`, because the encoder depends on the data. Before the first step, it fits
    the statistics that need no gradient. The data is one of Lookalike's DataModules, or your own DataLoader of
    `(images, labels)`. `model(images)` and `trainer.predict` give (batch, size) embeddings: descriptors of unit
    length, or the real values whose signs are the code.

    Attributes:
        backbone: the result of `create_backbone`, or any module from images to vectors or to a feature map.
            None takes DINOv2-small.
        start_from: the checkpoint of an earlier model to begin from, also on other images and classes. Its backbone is
            kept, and so is its head if that fits. What belongs to other classes starts anew.
        bytes: a number from 8 to 256 quantises each image's signature to that many bytes. Queries stay floats.
        cache: whether to keep decoded training images and the output of frozen layers on disk. Results are the same.
        fast_backbone: whether to run the backbone in bfloat16 on a device that is fast at it, whatever the Trainer's
            precision is.
    """

    is_trainable: ClassVar[bool] = False

    backbone: nn.Module | None = python_only(kw_only=False)
    start_from: str | Path | None = None
    bytes: int | None = None
    cache: bool = True
    fast_backbone: bool = python_only(False)

    def __post_init__(self) -> None:
        super().__init__()
        require_field_types(self, "model")
        if self.bytes is not None:
            require_bytes("model.bytes", self.bytes)
        self.save_hyperparameters(ignore=[key.name for key in fields(self) if not _is_plain(getattr(self, key.name))])
        for key in fields(self):  # the fields were set before nn.Module could register any
            setattr(self, key.name, getattr(self, key.name))
        self.encoder: Encoder
        self.is_fitted = False
        self.provenance: dict[str, Any] = {"method": type(self).__name__}
        self.annotations: dict[str, Any] = {}
        self.seen_images: dict[str, Tensor] = {}  # as `FittingImages.digests` gives them
        self.loaded_tensors: dict[str, Tensor] = {}  # a checkpoint's tensors outside its encoder
        self.earlier: EarlierModel | None = None  # what `start_from` names, once it is read
        self.run_log = RunLog()
        self.stage_state = StageState()
        # The head is initialised from this state, as if it were made here. DDP reseeds torch before `setup`, and one
        # process does not. The draw gives the next model another state.
        self._random_state = torch.get_rng_state()
        torch.rand(())

    def __setattr__(self, name: str, value: Any) -> None:
        """Registers a subclass's field that holds a module or a parameter, although a class default would hide it."""
        if name not in self.__dataclass_fields__:
            super().__setattr__(name, value)
            return
        vars(self)[name] = value
        if name not in _PARTS and "_modules" in vars(self) and isinstance(value, nn.Module | nn.Parameter):
            registry: dict[str, Any] = self._modules if isinstance(value, nn.Module) else self._parameters
            registry[name] = value

    # What a method defines.

    def build(self, backbone: Backbone, images: FittingImages) -> Encoder:
        """Returns the encoder, not yet fitted. Raises an error for a backbone or data that the method cannot use."""
        raise NotImplementedError

    def fit_statistics(self, images: FittingImages) -> None:
        """Fits what needs no gradient, such as a whitening, a codebook or a head's starting point."""
        raise NotImplementedError

    def supervision(self, has_labels: bool) -> Supervision:
        """What the method learns from, on data with or without labels."""
        return None

    def quantised_head(self, head: Head, size: int, num_bytes: int) -> QuantisedHead:
        """Wraps a quantiser, not yet fitted, around a head whose descriptors have this size."""
        return QuantisedHead.around(head, size, num_bytes)

    def prepare_training(self, images: FittingImages) -> None:
        """Sets which weights learn. `fit` calls it once there is an encoder, and before it makes the optimiser."""

    # Using the model.

    def forward(self, images: Tensor) -> Tensor:
        """Embeds (batch, 3, height, width) images: uint8, floats from 0 to 1, or floats that are normalised already."""
        if not hasattr(self, "encoder"):
            raise LookalikeError(
                f"This {type(self).__name__} has no encoder yet, as that depends on the data. "
                "Call trainer.fit first, or load_from_checkpoint."
            )
        of_range = pixel_range(images, self.provenance.get("pixel_range"))
        source = FeatureSource(self.encoder.extractor, run_log=self.run_log, pixel_range=of_range)
        return self.encoder.embeddings(source.of_images(images))

    @property
    def own_head(self) -> Head:
        """The method's head, without the quantiser that `bytes` puts around it."""
        return unquantised(self.encoder.head)

    @property
    def rule(self) -> Rule:
        """How this model's signatures are scored against each other."""
        return self.encoder.head.rule

    @property
    def notes(self) -> list[str]:
        """What the model has told its user so far."""
        return self.run_log.notes

    @property
    def uses_seed(self) -> bool:
        """Whether another seed gives another model. A report then asks for several."""
        return True

    def annotate(self, about: Mapping[str, Any]) -> None:
        """Adds to the provenance that the model's checkpoints hold, as a run does with its config."""
        self.annotations = dict(about)

    # Lightning's hooks.

    def setup(self, stage: str) -> None:
        backbone_dtype(self.trainer, self.fast_backbone)  # refuses a wrong precision before any work
        self.stage_state = StageState()
        self.configure_model()

    def configure_model(self) -> None:
        """Builds the encoder for `fit`. Lightning's weight averaging calls this before `setup`.

        Outside `fit`, a checkpoint may still bring the encoder, so there `prepare_inputs` builds a missing one.
        """
        if self.trainer.state.fn == "fit" and not self.trainer.state.stopped and self.stage_state.images is None:
            self._build_for_data()

    def prepare_inputs(self) -> Inputs:
        """Gets ready for the Trainer's data, and says how to load it. Lookalike's DataModules call this."""
        state = self.stage_state
        if state.source is None:
            if not self.is_fitted and state.images is None:
                self._build_for_data()
            self.encoder.extractor.precision = backbone_dtype(self.trainer, self.fast_backbone)
            state.source = open_source(self.trainer, self.encoder.extractor, self.cache, self.run_log)
            if self.trainer.state.fn == "fit" and state.source.pixel_range:
                self.provenance["pixel_range"] = state.source.pixel_range
        return state.source.inputs

    def on_fit_start(self) -> None:
        """Fits the statistics, unless they are fitted already. A model that is tested untrained does the same."""
        self.prepare_inputs()
        images, source = self.stage_state.images, self.stage_state.source
        if images is None or source is None:
            return
        if not self.is_fitted:
            fitted_on = images if images.source else images.with_source(source.memoised())
            with fitting_mode(self.encoder, self.device):
                self.fit_statistics(fitted_on)
                if self.earlier:
                    self._take_over(self.earlier, images)
                if not self.is_trainable:  # only now is the length of its descriptor known
                    self._add_quantiser()
                    self.encoder.head.to(self.device)  # fitting may have added parts on the CPU
                self.encoder.head.load_state_dict(with_fitted_quantiser(self.encoder.head, fitted_on).state_dict())
            self.is_fitted = True
            self.provenance |= images.provenance()
        self.seen_images = merged_digests(self.seen_images, images.digests())
        if self.earlier and isinstance(images, DataImages):  # it may have been trained on these test images
            self.provenance["marks"] = caveats_of(self.seen_images, images.dataset)

    on_validation_start = on_test_start = on_predict_start = on_fit_start

    def validation_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> dict[str, Any] | None:
        if _is_padding(batch):
            return None
        encoder, source = self.stage_state.blended or (self.encoder, self.stage_state.source)
        assert source is not None
        features, started = source(batch), time.perf_counter()
        signatures = encoder.signatures(features)
        self.run_log.head_seconds += time.perf_counter() - started
        self.run_log.head_images += len(signatures)
        return {"signatures": signatures, "labels": (batch if isinstance(batch, Batch) else unpack(batch)).labels}

    test_step = validation_step

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        if _is_padding(batch):
            return self.encoder(self.encoder.blank_image())[:0]
        assert self.stage_state.source is not None
        return self.encoder.embeddings(self.stage_state.source(batch))

    def on_test_end(self) -> None:
        assert self.stage_state.source is not None
        self.run_log.backbone_seconds = self.stage_state.source.seconds_per_image()

    def teardown(self, stage: str) -> None:
        self.stage_state = StageState()

    def _build_for_data(self) -> None:
        if (images := fitting_images(self.trainer, self.supervision)) is None:
            raise LookalikeError(
                f"This {type(self).__name__} is not fitted, and these loaders hold no training images. "
                "Call trainer.fit first, or give ckpt_path."
            )
        with torch.inference_mode(False):
            if not hasattr(self, "encoder"):
                if self.start_from is not None and self.earlier is None:
                    self.earlier = EarlierModel.read(self.start_from, self.backbone)
                backbone = _as_backbone(self.backbone, self.earlier, images)
                with torch.random.fork_rng(devices=[]):
                    torch.set_rng_state(self._random_state)
                    self.encoder = self.build(backbone, images).to(self.device)
                if self.is_trainable:  # now, so that a checkpoint to resume from finds the same parts
                    self._add_quantiser()
                self.encoder.train(self.training).extractor.precision = torch.float32
                if not is_all_ours(describe(self.encoder)) and (problem := try_round_trip(self.final_encoder())):
                    self.run_log.warn(problem)
            if self.trainer.state.fn == "fit":
                self.prepare_training(images)
        self.stage_state.images = images

    def _take_over(self, earlier: EarlierModel, images: FittingImages) -> None:
        takeover = earlier.takeover(self, self.encoder, images.classes.names if self.is_trainable else None)
        self.load_state_dict(takeover.tensors, strict=False)
        self.seen_images = merged_digests(self.seen_images, earlier.stored.seen_images)
        self.provenance["start_from"] = {"digest": earlier.digest, "kept": takeover.kept, "new": takeover.new}
        self.run_log.note(takeover.summary(self.start_from))

    @torch.no_grad()
    def _add_quantiser(self) -> None:
        if self.bytes:
            head = self.encoder.head.eval()
            features = torch.zeros(1, *self.encoder.extractor.feature_shape(), device=self.device)
            self.encoder.head = self.quantised_head(head, head.descriptors(features).shape[1], self.bytes)
            self.encoder.to(self.device)

    # Checkpoints.

    def final_encoder(self) -> Encoder:
        """The encoder that a checkpoint holds: the blend while training goes on, and never one with adapters."""
        if self.stage_state.blended:
            return self.stage_state.blended.encoder
        return merged_copy(self.encoder) if adapted_layers(self.encoder) else self.encoder

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if not self.is_fitted:
            raise LookalikeError(f"This {type(self).__name__} is not fitted, so there is nothing to save yet.")
        state, encoder = self.stage_state, self.final_encoder()
        if state.images and state.exported_backbone is None and encoder.extractor.backbone.frozen:
            state.exported_backbone = encoder.extractor.backbone.export_weights()
        # After `fit`, Lightning's weight averaging still puts its old average into the checkpoint.
        others = without_encoder(checkpoint["state_dict"] if state.images else self.state_dict())
        stored = StoredModel(encoder, self.provenance | self.annotations, self.seen_images, others)
        checkpoint |= stored.to_contents(state.exported_backbone)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if encoder := getattr(self, "encoder", None):
            encoder.extractor.backbone.merge_adapters()
        header, content = upgraded(checkpoint, self.trainer.ckpt_path)
        self._restore(StoredModel.from_contents(header, content, "The checkpoint", encoder, self.backbone))
        if images := self.stage_state.images:
            self.prepare_training(images)
        self.stage_state.source = None
        checkpoint["state_dict"] = self.state_dict()  # Lightning loads this next

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: str | torch.device | None = None,
        strict: bool | None = None,
        weights_only: bool | None = None,
        **arguments: Any,
    ) -> Self:
        """Opens the model in any of Lookalike's checkpoints, in evaluation mode.

        The encoder always loads strictly, and no code from the file is run. `arguments` give what is not stored,
        such as a loss to train on with, or a `backbone` of your own that is not registered. `num_bits` or `dim`
        chooses among the lengths of a `nested` model. `image_size`, `resize`, `crop_share` and `scales` change how
        the backbone takes images.
        """
        path = Path(checkpoint_path).expanduser()
        header, content = read_contents(path)
        scoring = [arguments.pop(key, None) for key in ("scoring", "threshold")]
        num_bits, dim = (arguments.pop(key, None) for key in ("num_bits", "dim"))
        preprocessing = {key: arguments.pop(key, None) for key in ("image_size", "resize", "crop_share", "scales")}

        stored = content.get(cls.CHECKPOINT_HYPER_PARAMS_KEY) or header["provenance"].get("config", {}).get("model", {})
        keys = {key.name for key in fields(cls) if key.metadata.get("key", True)}
        model = cls(**{key: value for key, value in stored.items() if key in keys} | arguments)
        model._restore(StoredModel.from_contents(header, content, str(path), backbone=model.backbone))
        model.eval().encoder.head.rescore(*scoring)
        if any(setting is not None for setting in preprocessing.values()):
            model.encoder.extractor.change_preprocessing(**preprocessing)
        if (length := num_bits or dim) and length != model.encoder(model.encoder.blank_image()).shape[1]:
            model = model.shortened(length)
        return model.to(map_location or "cpu")

    def shortened(self, length: int) -> Self:
        """A copy that gives only the first bits or dimensions. The length must be one that `nested` has trained."""
        if length not in (lengths := self.provenance.get("nested") or []):
            trained = f"only the lengths {lengths}" if lengths else "one length. Train it with model.nested"
            raise LookalikeError(f"This model cannot be cut to {length}: it was trained for {trained}.")
        shared = self.encoder.extractor, self.backbone, self.run_log, self.seen_images, self.earlier
        short = copy.deepcopy(self, {id(part): part for part in shared})
        short.encoder.head.shorten(length)
        short.provenance["nested"] = kept = [each for each in lengths if each <= length]
        for key, value in {"num_bits": length, "dim": length, "nested": kept}.items():
            if key in short.hparams:
                short.hparams[key] = value
                setattr(short, key, value)
        return short

    def _restore(self, stored: StoredModel) -> None:
        """A checkpoint opens with any loss, or with none, so only those of its other tensors that fit are loaded."""
        self.encoder, self.is_fitted = stored.encoder.train(self.training), True
        self.provenance |= stored.provenance
        self.seen_images, self.loaded_tensors = stored.seen_images, stored.other_tensors
        shapes = {name: tensor.shape for name, tensor in self.state_dict().items()}
        fitting = {name: tensor for name, tensor in stored.other_tensors.items() if shapes.get(name) == tensor.shape}
        self.load_state_dict(fitting, strict=False)


def _as_backbone(given: nn.Module | None, earlier: EarlierModel | None, images: FittingImages) -> Backbone:
    """A module of the user's takes images at the size that their own loader gives."""
    if isinstance(given, Backbone):
        return given
    if earlier:
        return earlier.backbone
    if given is None:
        return create_backbone()
    if isinstance(given, nn.Module) and isinstance(images, LoaderImages):
        return create_backbone(given, image_size=images.image_size)
    return create_backbone(given)


def _is_padding(batch: Any) -> bool:
    """Whether this is an empty batch, which a process gets when it has fewer images than the others."""
    return isinstance(batch, Batch) and not len(batch.ids) and not batch.unreadable


def _is_plain(value: Any) -> bool:
    """Whether the value can be read back from a checkpoint without running code from it."""
    if type(value) in (dict, list, tuple):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return value is None or type(value) in (bool, int, float, str)
