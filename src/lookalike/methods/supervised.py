"""What the methods that learn share: the training step, the optimiser, and the model that results."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.optim import Optimizer

from lookalike.data.loading import Draws, Inputs
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.errors import LookalikeError, require_count, require_number
from lookalike.methods import finishing
from lookalike.methods.base import RetrievalModel, fitting
from lookalike.methods.blend import choose_blend
from lookalike.methods.fitting import Classes, DataImages, FittingImages, Learns, caveats_of
from lookalike.methods.objective import meet_classes, nested_lengths
from lookalike.methods.optimisation import (
    Group,
    backbone_groups,
    cosine_schedule,
    follow_new_length,
    is_adam,
    schedule_config,
    split_by_decay,
)
from lookalike.methods.synced_norm import BatchNorms
from lookalike.methods.teacher import Teacher
from lookalike.methods.training import Training, starting_weights
from lookalike.methods.training_batch import TrainingBatch
from lookalike.nn.adapters import adapted_layers, add_lora
from lookalike.nn.backbones.base import Backbone
from lookalike.nn.encoder import Encoder, require_output
from lookalike.nn.losses.criterion import Criterion
from lookalike.nn.losses.distillation import distillation_loss
from lookalike.nn.losses.nested import first_values
from lookalike.parts import Unused, call, python_only
from lookalike.processes import whole_batch

SAMPLES_PER_CLASS = 4

_LONGEST_GRADIENT = 1.0

_TUNING_KEYS = ("backbone_learning_rate", "blend", "frozen_batch_norm", "layer_decay", "warmup_epochs")


@dataclass(kw_only=True, eq=False, repr=False)
class SupervisedModel(RetrievalModel):
    """A method that learns is a head and a loss.

    A part can be an object, or a class or partial. The latter is called with those of these arguments that it names:
    for a loss `num_classes`, `num_images`, `in_features`, and `embedding_size` or `num_bits`; for a head `in_features`
    and `out_features`; for an optimiser `lr` and `weight_decay`; for a scheduler `total_steps`.

    Attributes:
        loss: called as `loss(embeddings, labels)`. Its parameters are trained too. None is the method's own.
        use_labels: false learns from all training images and those of `data.fit_path`, each as a class of its own.
        views: each image comes so many times in its batch, augmented anew.
        teacher: a checkpoint, or a backbone or its name, whose similarities the model learns too. It needs no labels.
        teacher_weight: of that loss, beside the method's own.
        nested: lengths to train at once. The longest is the model's, and its beginnings serve as the others.
        trainable_stages: how many of the backbone's last stages learn: 0, a number, or `all`. Weights of the backbone
            that you have set to `requires_grad`, such as your own adapters, learn too.
        blend: the trained weights' share beside the pretrained ones, from 0 to 1. With `auto`, a trial run without
            a third of the classes chooses it.
        frozen_batch_norm: batch norm keeps its pretrained statistics. Set it to false to train from random weights.
        layer_decay: each stage learns this many times as fast as the next.
        lora_rank: only adapters of this rank learn in those stages, or in all. They are merged into the checkpoint.
        warmup_epochs: in so many first epochs, only the head learns.
        augment: None augments if all stages learn, or if the data has an `augmentation`. Without it, the frozen
            stages' output comes from the cache.
        choose_epochs: on a frozen backbone, `train.py` first lets held-out classes choose how long to train.
            In Python, call `choose_epochs`.
        learning_rate: of the head.
        loss_learning_rate: of the loss's own parameters, such as proxies. None is `learning_rate`.
        backbone_learning_rate: of the last stage. None is 2% of the learning weights' size with batch norm, 0.5%
            without, and 0.001 for LoRA.
        weight_decay: of all parameters but norms and biases.
        optimizer: a class or partial that takes the parameters.
        scheduler: a class or partial that takes the optimiser, or None for a constant rate.
    """

    learns = True
    own_loss_keys: ClassVar[Sequence[str]] = ()
    length_key: ClassVar[str] = "num_bits"

    loss: Any = None
    use_labels: bool = True
    views: int = 1
    teacher: str | Path | Backbone | None = None
    teacher_weight: float = 0.25
    nested: Sequence[int] | None = None
    trainable_stages: int | str = 0
    blend: float | str = "auto"
    frozen_batch_norm: bool = True
    layer_decay: float = 0.9
    lora_rank: int | None = None
    warmup_epochs: int = 0
    augment: bool | None = None
    choose_epochs: bool = False
    learning_rate: float = 1e-3
    loss_learning_rate: float | None = None
    backbone_learning_rate: float | None = None
    weight_decay: float = 1e-4
    optimizer: Callable[..., Optimizer] = python_only(torch.optim.AdamW)
    scheduler: Callable[..., Any] | None = python_only(cosine_schedule)

    def __post_init__(self) -> None:
        if self.nested is not None:
            self.nested = nested_lengths(self.nested, self.bytes)
            setattr(self, self.length_key, self.nested[-1])
        super().__post_init__()
        require_count("model.views", self.views, most=16)
        require_number("model.teacher_weight", self.teacher_weight)
        if self.views > 1 and self.augment is False:
            raise LookalikeError(
                f"model.views={self.views} needs augmentation to tell them apart. Leave model.augment out."
            )
        for key in ("learning_rate", "loss_learning_rate", "backbone_learning_rate", "weight_decay"):
            require_number(f"model.{key}", 0 if getattr(self, key) is None else getattr(self, key))
        require_number("model.blend", 1 if self.blend == "auto" else self.blend, most=1)
        require_number("model.layer_decay", self.layer_decay, least=0.01, most=1)
        require_count("model.lora_rank", 1 if self.lora_rank is None else self.lora_rank, most=1024)
        require_count("model.warmup_epochs", self.warmup_epochs, least=0)
        self.criterion: Criterion
        self.classes: Classes
        self.chosen_epochs: int | None = None

    @property
    def embedding_size(self) -> int:
        return int(getattr(self, self.length_key))

    @property
    def shorter_lengths(self) -> Sequence[int]:
        return (self.nested or ())[:-1]

    def prefix(self) -> Callable[[Tensor, int], Tensor]:
        """From the head's output and a length, to what the head gives once it is shortened to that."""
        return first_values

    def own_loss(self) -> Any:
        """The method's loss, where the user gives none: an object, a class or a partial."""

    def own_miner(self) -> Any:
        return None

    def own_augmentation(self, size: int) -> Any:
        """From a PIL image to another, where the model augments and the data says not how. None is the light one."""

    def build_encoder(self, backbone: Backbone, images: FittingImages) -> Encoder:
        raise NotImplementedError

    def losses(self, batch: TrainingBatch) -> dict[str, Tensor]:
        """The terms of the loss, by name. They are logged, and added up."""
        return self.terms_on(self.own_head(batch.features), batch)

    def terms_on(self, embeddings: Tensor, batch: TrainingBatch, whole: bool = False) -> dict[str, Tensor]:
        """The criterion's and the teacher's. Embeddings that are `whole` are not cut to the nested lengths."""
        criterion = self.criterion.at_full_length if whole else self.criterion
        terms = criterion(embeddings, batch.labels, self.extras(batch)) if self.uses_loss else {}
        if self.teacher is not None:
            shorter = [self.prefix()(embeddings, length) for length in self.shorter_lengths if not whole]
            terms["teacher"] = torch.stack([self.taught(each, batch) for each in (embeddings, *shorter)]).mean()
        return terms

    def extras(self, batch: TrainingBatch) -> dict[str, Callable[[], Tensor]]:
        """What a loss may ask for."""
        inputs = torch.no_grad()(lambda: self.own_head.inputs(batch.features.detach()))
        return {"ids": lambda: batch.ids, "images": lambda: batch.images, "features": inputs}

    def taught(self, embeddings: Tensor, batch: TrainingBatch) -> Tensor:
        return self.teacher_weight * distillation_loss(whole_batch(embeddings), whole_batch(batch.teacher))

    def learns_from(self, has_labels: bool) -> Learns:
        return "labels" if self.use_labels and (has_labels or self.teacher is None) else "pictures"

    @property
    def has_labels(self) -> bool:
        return bool(self.classes.names)

    @property
    def uses_loss(self) -> bool:
        """With one view and no labels, a teacher teaches alone."""
        return self.has_labels or self.teacher is None or self.views > 1

    def head_groups(self) -> list[dict[str, Any]]:
        return [{"name": "head", "params": list(self.encoder.head.parameters())}]

    def refit(self, images: FittingImages) -> None:
        """Fits again what depends on the features, after the backbone has changed them."""

    def trains_descriptor(self) -> bool:
        """Whether training moves what a quantiser was fitted on."""
        return True

    def fits_without_labels(self) -> bool:
        """Whether its statistics also take in other photos."""
        return False

    def wants_pairs(self) -> bool:
        return self.criterion.pairwise and (self.has_labels or self.views > 1)

    @property
    def tunes(self) -> bool:
        """Whether any of the backbone learns."""
        backbone = self.encoder.extractor.backbone if self.is_built else self.backbone
        has_own = isinstance(backbone, Backbone) and not backbone.frozen
        return bool(self.trainable_stages or self.lora_rank or has_own)

    def suited_epochs(self, num_images: int) -> int:
        """Without augmentation, stages soon overfit: they see about 6,000 images, in 2 to 4 epochs."""
        if self.tunes and not self._augments:
            return min(max(round(6000 / max(num_images, 1)), 2), 4)
        return super().suited_epochs(num_images)

    @property
    def _augments(self) -> bool | None:
        return True if self.augment is None and (self.trainable_stages == "all" or self.views > 1) else self.augment

    def unused_keys(self, dataset: RetrievalSet) -> Iterator[Unused]:
        yield from super().unused_keys(dataset)
        if self.tunes:
            yield ["model.choose_epochs"], "while stages learn, held-out classes choose model.blend"
        else:
            yield [f"model.{key}" for key in _TUNING_KEYS], "the backbone is frozen, as model.trainable_stages is 0"
        if self.loss is not None:
            yield [f"model.{key}" for key in self.own_loss_keys], "model.loss is another loss"
        if self.teacher is None:
            yield ["model.teacher_weight"], "there is no model.teacher"
        if self.nested:
            yield [f"model.{self.length_key}"], "the longest of model.nested takes its place"
        if self.learns_from(bool(len(dataset.labelled_train))) == "pictures":
            yield ["data.sampling", "data.samples_per_class"], "no labels are read"
        elif not self.bytes and not self.fits_without_labels():
            yield ["data.fit_path", "data.fit_on_gallery"], f"{type(self).__name__} learns from labelled images alone"
        if self.augment is False:
            yield ["augmentation"], "model.augment is false"
        for own, theirs in {"model.learning_rate": "lr", "model.weight_decay": "weight_decay"}.items():
            if theirs in getattr(self.optimizer, "keywords", {}):
                yield [own], f"optimizer.{theirs} takes its place"

    def build(self, backbone: Backbone, images: FittingImages) -> Encoder:
        backbone.require_maps(type(self).__name__)
        meet_classes(self, images.classes, partial(self.build_encoder, backbone, images))
        encoder = self.build_encoder(backbone, images)
        require_output(encoder, self.embedding_size)
        if self.shorter_lengths:  # a head of the user's may refuse
            copy.deepcopy(encoder.head).shorten(self.shorter_lengths[0])
        self._let_learn(encoder)
        return encoder

    def fit_statistics(self, images: FittingImages) -> None:
        if not self._augments:
            images.fill_cache()

    def prepare_training(self, images: FittingImages) -> None:
        meet_classes(self, images.classes, lambda: self.encoder)
        if self.encoder.head.class_names not in ((), self.classes.names):
            raise LookalikeError("This model was fitted on other classes. Train a new one, or go on with its own data.")
        self._let_learn(self.encoder)
        self.train()
        self.stage_state.training = Training(images, starting_weights(self.encoder), BatchNorms(self))

    def _let_learn(self, encoder: Encoder) -> None:
        backbone = encoder.extractor.backbone
        if not self.lora_rank:
            backbone.unfreeze(self.trainable_stages, self.frozen_batch_norm)
        elif not adapted_layers(backbone):
            add_lora(backbone, self.trainable_stages or "all", self.lora_rank)
        encoder.extractor.freeze_unused()

    @property
    def progress(self) -> Training:
        assert self.stage_state.training is not None
        return self.stage_state.training

    @property
    def inputs_wanted(self) -> Inputs:
        inputs, training = super().inputs_wanted, self.stage_state.training
        if training is None:
            return inputs
        in_a_row = SAMPLES_PER_CLASS if self.wants_pairs() else 1
        wide = self.wants_pairs() and self.tunes and not self._augments
        draws = Draws(self.has_labels, self.views, in_a_row, training.first_epoch, self._descriptors_to_mine, wide)
        own = self.own_augmentation(inputs.preprocessing.image_size)
        return replace(inputs, draws=draws, caches_pixels=self.cache, augment=self._augments, augmentation=own)

    def _descriptors_to_mine(self, ids: np.ndarray) -> np.ndarray:
        if not self.is_fitted:  # a loader with workers draws its first batches before training starts
            RetrievalModel.on_fit_start(self)
        with fitting(self.encoder, self.device):
            return self.progress.images.through(self.source).rows(self.own_head.descriptors, ids).vectors.numpy()

    def on_fit_start(self) -> None:
        training = self.progress
        training.batch_norms.repair(self)
        with torch.random.fork_rng(devices=[]):  # first, so that a wrong name costs no pass over the images
            training.teacher = None if self.teacher is None else Teacher(self.teacher)
        super().on_fit_start()
        if training.teacher:
            self._consult(training.teacher)
        if self.tunes and training.share is None:
            training.share = choose_blend(self) if isinstance(self.blend, str) else self.blend
        self.provenance |= {"blend": training.share, "chosen_epochs": self.chosen_epochs}

    def _consult(self, teacher: Teacher) -> None:
        with torch.random.fork_rng(devices=[]), torch.autocast(self.device.type, enabled=False):
            teacher.study(self.progress.images, self.encoder.extractor.precision, self.cache, self.journal)
        self.journal.teacher_seconds = teacher.seconds_per_image
        self.remember(teacher.pictures)
        if isinstance(images := self.progress.images, DataImages):
            self.provenance["marks"] = caveats_of(self.pictures, images.dataset)

    def on_train_start(self) -> None:
        for config in self.trainer.lr_scheduler_configs if self.global_step else ():
            if problem := follow_new_length(config.scheduler, self.trainer.estimated_stepping_batches):
                self.journal.note(problem, urgent=True)
        self._stop_if_done(self.current_epoch)

    def on_train_epoch_start(self) -> None:
        self.progress.epoch = self.current_epoch

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        return TrainingBatch(self, batch) if self.trainer.training else batch

    def training_step(self, batch: TrainingBatch, batch_idx: int = 0) -> Tensor:
        with torch.autocast(self.device.type, enabled=False):  # the backbone has its own
            terms = self.losses(batch)
        loss = torch.stack(list(terms.values())).sum()
        self.progress.observe(whole_batch(batch.labels), loss)
        self.progress.watch(loss, self.encoder.extractor.precision)
        logged = {f"train/{name}": term for name, term in (terms | {"loss": loss}).items()}
        self.log_dict(logged, on_step=False, on_epoch=True, batch_size=len(batch), sync_dist=True)
        return loss

    def configure_optimizers(self) -> Any:
        return self.optimisation(lambda: self.trainer.estimated_stepping_batches)

    def optimisation(self, count_steps: Callable[[], float]) -> dict[str, Any]:
        # A fused optimiser unscales half precision's gradients itself, too late for clipping.
        fused = self.device.type == "cuda" and self.trainer.precision != "16-mixed" and is_adam(self.optimizer)
        known = {"lr": self.learning_rate, "weight_decay": self.weight_decay, **({"fused": True} if fused else {})}
        optimizer = call(self.optimizer, self.parameter_groups(), **known)
        self.progress.rates = {group["name"]: group["lr"] for group in optimizer.param_groups}
        if self.scheduler is None:
            return {"optimizer": optimizer}
        return {"optimizer": optimizer, "lr_scheduler": schedule_config(self.scheduler, optimizer, count_steps)}

    def parameter_groups(self) -> list[Group]:
        loss = {"name": "loss", "params": list(self.criterion.parameters()), "lr": self.loss_learning_rate}
        stages = backbone_groups(self.encoder.extractor.backbone, self.backbone_learning_rate, self.layer_decay)
        return split_by_decay([*self.head_groups(), loss, *stages])

    def configure_gradient_clipping(
        self, optimizer: Optimizer, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        """The Trainer's own setting holds, if it has one."""
        if self.progress.share == 0 or self.progress.epoch < self.warmup_epochs:  # the head learns as if frozen
            self.encoder.extractor.zero_grad()
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        limit = _LONGEST_GRADIENT * self.tunes if gradient_clip_val is None else gradient_clip_val
        if limit:
            (clip_grad_value_ if gradient_clip_algorithm == "value" else clip_grad_norm_)(weights, limit)

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self.trainer.is_last_batch or batch_idx + 1 == self.trainer.num_training_batches:
            self.progress.require_finite(self)
            if problem := self.progress.review(self.wants_pairs()):
                self.journal.note(problem, urgent=True)
            self._stop_if_done(self.current_epoch + 1)

    def on_validation_epoch_start(self) -> None:
        finishing.finish(self, self.state_dict())

    on_train_end = on_validation_epoch_start

    def on_fit_end(self) -> None:
        self.progress.batch_norms.put_back(self)
        if self.stage_state.finished:
            finishing.adopt(self, finishing.learnt_weights(self))

    def storable_encoder(self) -> Encoder:
        return finishing.merged(self).encoder if adapted_layers(self.encoder) else self.encoder

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self.stage_state.training is None:  # a running average may have put its own weights there
            checkpoint["state_dict"] = self.state_dict()
        elif self.is_fitted:
            finishing.prepare_saving(self, checkpoint)
        super().on_save_checkpoint(checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self.stage_state.training:
            finishing.resume(self, checkpoint)
        else:
            finishing.merge(self)
            super().on_load_checkpoint(checkpoint)

    def _stop_if_done(self, epochs: int) -> None:
        """The schedule stays that of all the Trainer's epochs, as it was when the number was chosen."""
        if self.chosen_epochs is not None and epochs >= self.chosen_epochs:
            self.trainer.should_stop = True
