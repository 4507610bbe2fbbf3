"""What the methods that learn from labels share: the training step, the optimiser and its schedule."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from lookalike.backbones import Backbone
from lookalike.data.batches import Batch
from lookalike.data.module import Inputs
from lookalike.encoders.checkpoint import is_finite
from lookalike.encoders.description import describe
from lookalike.encoders.encoder import Encoder
from lookalike.errors import LookalikeError, first_line, require_number
from lookalike.maths.relevance import is_labelled
from lookalike.models.base import RetrievalModel
from lookalike.models.criterion import Criterion
from lookalike.models.fitting import Classes, FittingImages
from lookalike.models.optimisation import cosine_schedule, schedule_config, suited_rate
from lookalike.models.own_loader import unpack
from lookalike.parts import call, completed, name_of, python_only

SAMPLES_PER_CLASS = 4
_FP16_PATIENCE = 20  # steps in a row whose loss overflows. The gradient scaler skips them.


@dataclass(kw_only=True, eq=False, repr=False)
class SupervisedModel(RetrievalModel):
    """A method that learns from labels is a head and a loss.

    A part can be an object, or a class or partial. The latter is called with those of these arguments that it names:
    for a loss `num_classes`, `num_images`, and `embedding_size` or `num_bits`; for a head `in_features` and
    `out_features`; for an optimiser `lr` and `weight_decay`; for a scheduler `total_steps`.

    Attributes:
        loss: called as `loss(embeddings, labels)`. Its parameters are trained too. None is the method's own.
        trainable_stages: how many of the backbone's last stages learn: 0, a number, or `all`.
        augment: None augments only while stages learn, or if the data has an `augmentation`:
            augmented images cannot come from the cache.
        choose_epochs: `train.py` first lets held-out classes choose how long to train. In Python, call `choose_epochs`.
        learning_rate: of the head.
        loss_learning_rate: of the loss's own parameters, such as proxies. None is `learning_rate`.
        backbone_learning_rate: None is 2% of the learning weights' size with batch norm, and 0.3% without.
        weight_decay: of all parameters.
        optimizer: a class or partial that takes the parameters.
        scheduler: a class or partial that takes the optimiser, or None for a constant rate.
    """

    learns = True

    loss: Any = None
    trainable_stages: int | str = 0
    augment: bool | None = None
    choose_epochs: bool = False
    learning_rate: float = 1e-3
    loss_learning_rate: float | None = None
    backbone_learning_rate: float | None = None
    weight_decay: float = 1e-4
    optimizer: Callable[..., torch.optim.Optimizer] = python_only(torch.optim.AdamW)
    scheduler: Callable[..., Any] | None = python_only(cosine_schedule)

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in ("learning_rate", "loss_learning_rate", "backbone_learning_rate", "weight_decay"):
            require_number(f"model.{key}", 0 if getattr(self, key) is None else getattr(self, key))
        self.criterion: Criterion
        self._classes: Classes
        self.chosen_epochs: int | None = None
        self._first_epoch = self._overflows = 0
        self._has_moved = False  # since the quantiser was fitted

    @property
    def embedding_size(self) -> int:
        raise NotImplementedError

    def own_loss(self) -> Any:
        raise NotImplementedError

    def build_encoder(self, backbone: Backbone, images: FittingImages) -> Encoder:
        raise NotImplementedError

    def build_criterion(self, classes: Classes, miner: Any = None) -> Criterion:
        sizes = {"embedding_size": self.embedding_size, "num_bits": self.embedding_size}
        loss = self.own_loss() if self.loss is None else self.loss
        loss = completed(loss, num_classes=len(classes.names), num_images=classes.num_images, **sizes)
        return Criterion(loss, miner, classes.several)

    def losses(self, features: Tensor, labels: Tensor, extras: dict[str, Callable[[], Tensor]]) -> dict[str, Tensor]:
        """The terms of the loss, by name."""
        return self.criterion(self.own_head(features), labels, extras)

    def head_groups(self) -> list[dict[str, Any]]:
        return [{"name": "head", "params": list(self.encoder.head.parameters())}]

    def build(self, backbone: Backbone, images: FittingImages) -> Encoder:
        backbone.require_maps(type(self).__name__)
        backbone.unfreeze(self.trainable_stages)  # to refuse a wrong number now
        backbone.unfreeze(0)
        self._meet_classes(images.classes)
        encoder = self.build_encoder(backbone, images)
        _require_output(encoder, self.embedding_size)
        return encoder

    def fit_statistics(self, images: FittingImages) -> None:
        if not self.trainable_stages and not self.augment:
            images.fill_cache()

    def setup(self, stage: str) -> None:
        self._first_epoch = 0
        super().setup(stage)

    def prepare_training(self, images: FittingImages) -> None:
        self._meet_classes(images.classes)
        if self.encoder.head.class_names not in ((), self._classes.names):
            raise LookalikeError("This model was fitted on other classes. Train a new one, or go on with its own data.")
        extractor = self.encoder.extractor
        extractor.backbone.unfreeze(self.trainable_stages)
        extractor.freeze_unused()
        self.train()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        def identity() -> object:
            return self.encoder.extractor.backbone.name, describe(self.encoder.head)

        resuming = self._trainer is not None and self.trainer.state.fn == "fit"
        before = identity() if resuming else None
        super().on_load_checkpoint(checkpoint)
        if resuming and before != identity():
            raise LookalikeError("The checkpoint is of another model, backbone or data. Resume with its own settings.")
        if resuming and "loops" in checkpoint:
            self.chosen_epochs = self.provenance.get("chosen_epochs")
            self._first_epoch = checkpoint["loops"]["fit_loop"]["epoch_progress"]["current"]["processed"]

    def wanted_inputs(self) -> Inputs:
        inputs = super().wanted_inputs()
        augment = True if self.augment is None and self.trainable_stages else self.augment
        pairwise = "criterion" in self._modules and self.criterion.pairwise
        samples = SAMPLES_PER_CLASS if pairwise else 1
        return replace(inputs, learns=True, augment=augment, samples_per_class=samples, first_epoch=self._first_epoch)

    def trains_backbone(self) -> bool:
        return self.trainer.state.fn == "fit" and bool(self.trainable_stages)

    def training_step(self, batch: Any, batch_idx: int = 0) -> Tensor:
        features = self.features_of(batch)
        labels = self._classes.number(self.labels_of(batch))
        if not isinstance(batch, Batch) and labels.ndim == 1 and not is_labelled(labels).all():
            raise LookalikeError(
                "A training image has no label, or one that the loader's first pass did not give. Leave it out."
            )
        extras = {"ids": lambda: self._ids_of(batch), "features": features.detach}
        with torch.autocast(self.device.type, enabled=False):
            terms = self.losses(features, labels, extras)
        loss = torch.stack(list(terms.values())).sum()
        self._watch(loss)
        self._has_moved = self.trains_descriptor()
        logged = {f"train/{name}": term for name, term in (terms | {"loss": loss}).items()}
        self.log_dict(logged, on_step=False, on_epoch=True, batch_size=len(features), sync_dist=True)
        return loss

    def on_train_start(self) -> None:
        self.provenance["chosen_epochs"] = self.chosen_epochs
        self._stop_if_done(self.current_epoch)

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self.trainer.is_last_batch or batch_idx + 1 == self.trainer.num_training_batches:
            if not is_finite(self):
                raise self._diverged("its weights are")
            self._stop_if_done(self.current_epoch + 1)

    def on_validation_start(self) -> None:
        super().on_validation_start()
        self._refit_quantiser()

    def on_train_epoch_end(self) -> None:
        self._refit_quantiser()

    def trains_descriptor(self) -> bool:
        return True

    def _refit_quantiser(self) -> None:
        """Training moves the descriptors, so the quantiser follows before each validation and each checkpoint."""
        if not self._has_moved or self._images is None or self.own_head is self.encoder.head:
            return
        if self.trains_backbone():
            self._images.forget_features()
        with self._fitting(first=False):
            self._fit_quantiser(self._images)
            self._share(self.encoder.head)
        self._has_moved = False

    def configure_optimizers(self) -> Any:
        groups, backbone = self.head_groups(), self.encoder.extractor.backbone
        groups.append({"name": "loss", "params": list(self.criterion.parameters()), "lr": self.loss_learning_rate})
        if learning := backbone.learning_parameters():
            rate = (
                suited_rate(backbone, learning) if self.backbone_learning_rate is None else self.backbone_learning_rate
            )
            groups.append({"name": "backbone", "params": learning, "lr": rate})
        groups = [
            {key: value for key, value in group.items() if value is not None} for group in groups if group["params"]
        ]
        optimizer = call(self.optimizer, groups, lr=self.learning_rate, weight_decay=self.weight_decay)
        self._rates = {group["name"]: group["lr"] for group in optimizer.param_groups}
        if self.scheduler is None:
            return optimizer
        schedule = schedule_config(self.scheduler, optimizer, lambda: self.trainer.estimated_stepping_batches)
        return {"optimizer": optimizer, "lr_scheduler": schedule}

    def _stop_if_done(self, epochs: int) -> None:
        """The schedule stays that of all the Trainer's epochs, as it was when the number was chosen."""
        if self.chosen_epochs is not None and epochs >= self.chosen_epochs:
            self.trainer.should_stop = True

    def _meet_classes(self, classes: Classes) -> None:
        if len(classes.names) < 2:
            raise LookalikeError(
                f"{type(self).__name__} needs labels: training images of two classes or more, and these have "
                f"{len(classes.names)}. Put the photos in class sub-folders or give a manifest with labels. "
                "Without labels, use model=spoc or model=itq."
            )
        if "criterion" not in self._modules or classes.names != self._classes.names:
            self.criterion = self.build_criterion(classes).to(self.device)
            self._take_up_stored_loss()
        self._classes = classes

    def _take_up_stored_loss(self) -> None:
        """For a loaded model that trains on: its head was trained towards those centres or proxies."""
        stored = {name.removeprefix("criterion."): tensor for name, tensor in self.stored_tensors.items()}
        shapes = [
            {name: tensor.shape for name, tensor in state.items()} for state in (stored, self.criterion.state_dict())
        ]
        name = name_of(self.criterion.loss)
        if self.provenance.setdefault("loss", name) != name or (stored and shapes[0] != shapes[1]):
            self.note(
                f"The model was trained by {self.provenance['loss']}, and goes on with a new {name}.", urgent=True
            )
        elif stored:
            self.criterion.load_state_dict(stored)
        self.provenance["loss"] = name

    def _ids_of(self, batch: Any) -> Tensor:
        if isinstance(batch, Batch):
            assert self._images is not None
            return torch.from_numpy(self._images.training_places(batch.ids)).to(self.device)
        if (ids := unpack(batch).ids) is None:
            raise LookalikeError(
                f"{name_of(self.criterion.loss)} asks for ids. Let the loader give (images, labels, ids)."
            )
        return ids

    def _watch(self, loss: Tensor) -> None:
        self._overflows = 0 if loss.isfinite() else self._overflows + 1
        if self._overflows > (_FP16_PATIENCE if self.trainer.precision == "16-mixed" else 0):
            raise self._diverged("its loss is")

    def _diverged(self, subject: str) -> LookalikeError:
        rates = ", ".join(f"{rate:g} for the {name}" for name, rate in self._rates.items())
        return LookalikeError(
            f"Training diverged in epoch {self.current_epoch + 1}: {subject} not finite. The learning rates were "
            f"{rates}. Lower model.learning_rate{' or model.backbone_learning_rate' * ('backbone' in self._rates)}."
        )


@torch.no_grad()
def _require_output(encoder: Encoder, size: int) -> None:
    """A head that was passed in may have been made for another backbone, or another length."""
    features = encoder.extractor.readout(encoder.extractor.backbone.probe()).cpu()
    try:
        found = (
            f"gives the shape {tuple(shape)}" if (shape := encoder.head.eval()(features).shape) != (1, size) else None
        )
    except RuntimeError as error:
        found = f"fails ({first_line(error)})"
    if found:
        raise LookalikeError(
            f"For one image the head should give {size} numbers, but {found}. "
            "Pass its class, which is then told in_features and out_features."
        )
