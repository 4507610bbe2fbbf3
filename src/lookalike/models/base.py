"""What every method has in common: it builds an encoder for the data that it meets, and fits its statistics."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from lookalike.backbones import Backbone, create_backbone
from lookalike.data.module import Inputs, RetrievalDataModule
from lookalike.encoders.encoder import Encoder, Head
from lookalike.encoders.quantised_head import QuantisedHead
from lookalike.encoders.quantisers import require_bytes
from lookalike.errors import LookalikeError
from lookalike.models.compression import descriptor_size, fit_quantiser
from lookalike.models.data_images import DataImages
from lookalike.models.fitting import FittingImages
from lookalike.models.inference import InferenceModel
from lookalike.models.own_loader import LoaderImages
from lookalike.models.synced_norm import use_synced_norm
from lookalike.search import Rule


@dataclass(kw_only=True, eq=False, repr=False)
class RetrievalModel(InferenceModel):
    """What all methods share. They work under any Lightning Trainer, on one device or with `strategy="ddp"`.

    A method builds its encoder in `setup`, for the data that it then meets, and fits what needs no gradient before
    the first step. That data is one of Lookalike's DataModules, or your own DataLoader of `(images, labels)`.
    `model(images)` and `trainer.predict` give (batch, size) embeddings: a descriptor at unit length, or the real
    values whose signs are the code.

    Attributes:
        backbone: from `create_backbone`, or any module from images to vectors or to a feature map.
            None is DINOv2-small.
        bytes: a number from 8 to 256 stores each image in so many, by a quantiser. The query stays as floats.
        cache: keep a frozen backbone's output on disk. It changes no result.
        fast_backbone: run the backbone in bfloat16 where the device is fast at it, whatever the Trainer's precision.
    """

    learns: ClassVar[bool] = False

    bytes: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bytes is not None:
            require_bytes("model.bytes", self.bytes)
        self._images: FittingImages | None = None
        self._exported: dict[str, Tensor] | None = None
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

    def setup(self, stage: str) -> None:
        self.backbone_dtype(self.trainer)  # refuses a wrong precision before any work
        use_synced_norm(self.trainer)
        self._source, self._exported, self._images = None, None, self._find_images(stage)
        if stage == "fit":  # otherwise a checkpoint may yet bring the encoder
            self._prepare()

    def on_fit_start(self) -> None:
        self._start()

    on_validation_start = on_test_start = on_predict_start = on_fit_start

    def teardown(self, stage: str) -> None:
        self._images = self._exported = None

    def unchanging_weights(self) -> dict[str, Tensor] | None:
        if self._exported is None and self._images is not None and not self.trains_backbone():
            self._exported = self.encoder.extractor.backbone.export_weights()
        return self._exported

    def on_fit_end(self) -> None:
        """Batch norm's statistics differ between the processes. The first one's hold."""
        if self.learns:
            self._share(self.encoder if self.trains_backbone() else self.encoder.head)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._source = None
        if self._trainer is not None and self.trainer.state.fn == "fit":
            self._prepare()

    def wanted_inputs(self) -> Inputs:
        """What Lookalike's DataModules ask, to prepare the images for this model."""
        if not self.is_built:
            self._prepare()
        return Inputs(self.encoder.extractor.backbone.preprocessing, self._features.known)

    @property
    def reads_labels(self) -> bool:
        return self.learns

    def prepare_training(self, images: FittingImages) -> None:
        """Called once there is an encoder, before `fit` makes the optimiser."""

    def _find_images(self, stage: str) -> FittingImages | None:
        trainer, device = self.trainer, self.trainer.strategy.root_device
        source = trainer.fit_loop._data_source  # Lightning shows the training loader only once training has begun
        data = source.instance if stage == "fit" else getattr(trainer, "datamodule", None)
        if stage != "fit" and self.is_fitted:
            return None
        if isinstance(data, RetrievalDataModule):
            inputs = partial(RetrievalModel.wanted_inputs, self)
            return DataImages(data, self.reads_labels, inputs, self.features_of, device)
        return LoaderImages(source.dataloader(), self._features_of_images, device) if stage == "fit" else None

    def _prepare(self) -> None:
        if (images := self._images) is None:
            raise LookalikeError(
                f"This {type(self).__name__} is not fitted, and these loaders hold no training images. "
                "Call trainer.fit first, or give ckpt_path."
            )
        with torch.inference_mode(False):
            if not self.is_built:
                with torch.random.fork_rng(devices=[]):
                    torch.set_rng_state(self._random_state)
                    self.encoder = self.build(self._backbone_for(images), images).to(self.device)
                if self.learns:  # now, so that a checkpoint to resume from has the same parts
                    self._add_quantiser()
                self.encoder.train(self.training).extractor.precision = torch.float32
                if problem := self.try_round_trip():
                    self.note(problem, urgent=True)
            if self.trainer.state.fn == "fit":
                self.prepare_training(images)

    def _backbone_for(self, images: FittingImages) -> Backbone:
        if isinstance(self.backbone, Backbone):
            return self.backbone
        if self.backbone is None:
            return create_backbone()
        if isinstance(self.backbone, nn.Module) and isinstance(images, LoaderImages):
            return create_backbone(self.backbone, image_size=images.image_size)
        return create_backbone(self.backbone)

    def _start(self) -> None:
        if not self.is_built:
            self._prepare()
        self._set_precision()
        if self.is_fitted or self._images is None:
            return
        with self._fitting():
            self.fit_statistics(self._images)
            if not self.learns:  # only now is the descriptor's length known
                self._add_quantiser()
            self._fit_quantiser(self._images)
            self._share(self.encoder.head.to(self.device))  # rounding can differ between the processes
        if isinstance(self._images, DataImages):
            self.provenance |= self._images.provenance()

    def _add_quantiser(self) -> None:
        if self.bytes:
            size = descriptor_size(self.encoder, self.device)
            self.encoder.head = self.quantised_head(size, self.bytes).to(self.device)

    def _fit_quantiser(self, images: FittingImages) -> None:
        if isinstance(head := self.encoder.head, QuantisedHead) and (note := fit_quantiser(head, images)):
            self.note(note)

    def _share(self, part: nn.Module) -> None:
        if self.trainer.world_size > 1:
            state = {name: tensor.cpu() for name, tensor in part.state_dict().items()}
            part.load_state_dict(self.trainer.strategy.broadcast(state))

    @contextmanager
    def _fitting(self, *, first: bool = True) -> Iterator[None]:
        """What is fitted may be trained afterwards, so it is not made in inference mode."""
        was_training, self._source, self._is_fitting = self.encoder.training, None, first
        self.encoder.eval()
        try:
            with torch.inference_mode(False), torch.no_grad(), torch.autocast(self.device.type, enabled=False):
                yield
        finally:
            self._source, self._is_fitting = None, False
            self.encoder.train(was_training)
        self.is_fitted = True
