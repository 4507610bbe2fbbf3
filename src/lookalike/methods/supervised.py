"""The base of the methods that learn by gradient: their training step, their optimiser and their callbacks."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from pytorch_lightning import Callback
from pytorch_lightning.callbacks import WeightAveraging
from torch import Tensor
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.optim import Optimizer

from lookalike.data.loading import Inputs
from lookalike.errors import LookalikeError
from lookalike.files import json_digest
from lookalike.methods.base import RetrievalModel
from lookalike.nn.backbones.base import Backbone
from lookalike.nn.encoder import Encoder, Head, require_output
from lookalike.parts import name_of, python_only
from lookalike.training.batch import BatchContext, TrainingBatch
from lookalike.training.blend import WeightBlend, changing_state, merged_copy, sharing_frozen, starting_weights
from lookalike.training.callbacks import (
    BackboneWarmup,
    BatchCheck,
    DivergenceGuard,
    LogLoss,
    StopAfter,
    SyncBatchNormRepair,
)
from lookalike.training.checkpoint import (
    StoredModel,
    epochs_done,
    require_same_model,
    resumed_weights,
    upgraded,
    upgraded_optimizer,
    without_encoder,
)
from lookalike.training.data_images import DataImages, caveats_of, merged_digests
from lookalike.training.features import FeatureSource
from lookalike.training.images import Classes, FittingImages, Supervision, fitting_mode
from lookalike.training.objective import Criterion, Objective, build_criteria, stored_criterion_state
from lookalike.training.optim import Group, cosine_schedule, optimizer_config, parameter_groups
from lookalike.training.recipe import Recipe, nested_lengths
from lookalike.training.refit import refitted_encoder
from lookalike.training.resuming import KeepRandomState, ReplanSchedule
from lookalike.training.run_log import RunLog
from lookalike.training.stage import Blended
from lookalike.training.teacher import Teacher, load_teacher
from lookalike.training.trial import choose_blend

_MAX_GRADIENT_NORM = 1.0  # while the backbone learns, unless the Trainer has a setting of its own
_CALLBACKS = (
    *(SyncBatchNormRepair, KeepRandomState, ReplanSchedule, LogLoss),
    *(DivergenceGuard, BatchCheck, StopAfter, WeightBlend),
)


@dataclass(kw_only=True, eq=False, repr=False)
class SupervisedModel(RetrievalModel):
    """The base class of the methods that learn by gradient. A subclass defines a head and a loss.

    The loss, the head, the optimiser and the scheduler can each be given as a class or a partial. It is then called
    with those of these arguments that it names: for a loss `num_classes`, `num_images`, `in_features`, and
    `embedding_size` or `num_bits`; for a head `in_features` and `out_features`; for an optimiser `lr` and
    `weight_decay`; for a scheduler `total_steps`.

    Attributes:
        loss: is called as `loss(embeddings, labels)`, and its parameters are trained too. None takes `own_loss`.
        use_labels: False learns from all training images and those of `data.fit_path`, with each as its own class.
        views: how many times each image comes in its batch, augmented anew each time.
        teacher: a checkpoint, a backbone or a backbone's name. The model also learns which images it finds alike.
        teacher_weight: the weight of the teacher's term beside the loss.
        nested: several lengths to train at once. The model has the longest, and its prefixes serve as the others.
        trainable_stages: how many of the backbone's last stages learn: 0, a number, or `all`. Any weight of the
            backbone that you have set to `requires_grad`, such as an adapter's, learns too.
        blend: the share of the trained weights beside the pretrained ones, from 0 to 1. With `auto`, a trial
            without a third of the classes chooses it.
        frozen_batch_norm: whether batch norm keeps its pretrained statistics. Use False for random weights.
        layer_decay: each stage's learning rate, as a share of the next stage's.
        lora_rank: trains low-rank adapters of this rank in place of the weights, in `trainable_stages` or else in
            all stages. They are merged into the weights of a checkpoint.
        warmup_epochs: the number of first epochs in which only the head learns.
        augment: whether to augment the training images. None augments them if all stages learn, or if the data has
            an `augmentation`. Without augmentation, the output of the frozen stages comes from the cache.
        choose_epochs: whether `train.py` first lets held-out classes choose the number of epochs, on a frozen
            backbone. In Python, call the function `choose_epochs`.
        learning_rate: the rate of the head, and of any parameter that a subclass adds.
        loss_learning_rate: the rate of the loss's parameters, such as proxies. None takes `learning_rate`.
        backbone_learning_rate: the rate of the last stage. None takes 2% of the size of the trainable weights in a
            network with batch norm, 0.5% in any other, and 0.001 for LoRA.
        weight_decay: applies to all parameters but norms and biases.
        optimizer: a class or partial that takes the parameters.
        scheduler: a class or partial that takes the optimiser. None keeps the rate constant.
    """

    is_trainable = True
    own_loss_keys: ClassVar[Sequence[str]] = ()  # the fields that only `own_loss` reads
    length_key: ClassVar[str] = "num_bits"  # the field that holds the embedding's length

    loss: Any = None
    use_labels: bool = True
    views: int = 1
    teacher: str | Path | Backbone | Teacher | None = None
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
        self.recipe = Recipe.resolve(vars(self), self.backbone)
        self.criterion: Objective
        self.classes: Classes
        self.chosen_epochs: int | None = None
        self.chosen_blend: float | None = None  # stays None for a frozen backbone
        self.head_moves_descriptors = True  # if so, a quantiser is fitted again before each validation

    # What a method defines.

    def build_encoder(self, backbone: Backbone, images: FittingImages) -> Encoder:
        """Returns the backbone with the method's head, not yet fitted."""
        raise NotImplementedError

    def own_loss(self) -> Any:
        """Returns the loss to use where `loss` is None: an object, a class or a partial."""

    def own_miner(self) -> Any:
        """Returns the miner that picks the pairs for the loss, or None."""

    def own_augmentation(self, size: int) -> Any:
        """Returns a transform of PIL images, for data that has no `augmentation`. None takes a light one."""

    def losses(self, batch: TrainingBatch) -> dict[str, Tensor]:
        """Returns the terms of the loss, by name. Each is logged as `train/NAME`, and the step minimises their sum."""
        return self.criterion(self.own_head(batch.features), batch)

    def objective(self, criterion: Criterion, shorter: Mapping[int, Criterion]) -> Objective:
        """Joins the loss at its full length, the loss at each shorter length, and the teacher's term."""
        teacher_weight = None if self.teacher is None else self.teacher_weight
        # With one view and no labels, nothing is left for a loss to learn from, so a teacher teaches alone.
        uses_loss = bool(self.classes.names) or self.teacher is None or self.views > 1
        return Objective(criterion, shorter, teacher_weight=teacher_weight, uses_loss=uses_loss)

    def head_groups(self) -> list[Group]:
        """The optimiser's parameter groups for the head."""
        return [{"name": "head", "params": list(self.encoder.head.parameters())}]

    def fit_statistics(self, images: FittingImages) -> None:
        if not self.recipe.augment:
            images.fill_cache()

    def refitted_head(self, head: Head, images: FittingImages) -> Head:
        """Returns the head with its statistics fitted again, now that the backbone gives other features."""
        return head

    def supervision(self, has_labels: bool) -> Supervision:
        return "labels" if self.use_labels and (has_labels or self.teacher is None) else "images"

    def stop_after(self, epochs: int, reason: str, images_encoded: int = 0) -> None:
        """Makes `fit` stop after this many epochs. `images_encoded` is what it cost to choose them."""
        self.chosen_epochs = epochs
        self.run_log.note(reason)
        self.run_log.images_encoded += images_encoded

    # The training step.

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        context = self.stage_state.batch_context
        return TrainingBatch(batch, context) if context and self.trainer.training else batch

    def training_step(self, batch: TrainingBatch, batch_idx: int = 0) -> Tensor:
        with torch.autocast(self.device.type, enabled=False):  # the backbone has its own, and the rest needs float32
            terms = self.losses(batch)
        logged = {f"train/{name}": term for name, term in terms.items() if name != "loss"}  # `LogLoss` logs the sum
        self.log_dict(logged, on_step=False, on_epoch=True, batch_size=len(batch), sync_dist=True)
        return torch.stack(list(terms.values())).sum()

    def configure_optimizers(self) -> Any:
        return optimizer_config(self.recipe, self._parameter_groups(), self.trainer)

    def configure_gradient_clipping(
        self, optimizer: Optimizer, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        if gradient_clip_val is None and self.recipe.fine_tunes:
            gradient_clip_val = _MAX_GRADIENT_NORM
        if gradient_clip_val:
            clip = clip_grad_value_ if gradient_clip_algorithm == "value" else clip_grad_norm_
            clip([weight for group in optimizer.param_groups for weight in group["params"]], gradient_clip_val)

    def configure_callbacks(self) -> list[Callback]:
        """The callbacks of `fit`. One of the same class that the Trainer has already takes the place of ours."""
        if self.trainer.state.fn != "fit":
            return []
        callbacks: list[Callback] = [kind() for kind in _CALLBACKS]
        callbacks += [BackboneWarmup(self.warmup_epochs, "encoder.extractor")] if self.warmup_epochs else []
        return [callback for callback in callbacks if self._callback(type(callback)) is None]

    # Before the first step.

    def build(self, backbone: Backbone, images: FittingImages) -> Encoder:
        backbone.require_maps(type(self).__name__)
        self.recipe = Recipe.resolve(vars(self), backbone)
        self._bind_classes(images.classes, partial(self.build_encoder, backbone, images))
        encoder = self.build_encoder(backbone, images)
        require_output(encoder, getattr(self, self.length_key))
        if self.nested and len(self.nested) > 1:  # a head of the user's may refuse
            copy.deepcopy(encoder.head).shorten(self.nested[0])
        encoder.extractor.unfreeze(self.trainable_stages, self.frozen_batch_norm, self.lora_rank)
        return encoder

    def prepare_training(self, images: FittingImages) -> None:
        self.recipe = Recipe.resolve(vars(self), self.encoder.extractor.backbone)
        self._bind_classes(images.classes, lambda: self.encoder)
        if self.encoder.head.class_names not in ((), self.classes.names):
            raise LookalikeError("This model was fitted on other classes. Begin a new one from it, with start_from.")
        self.encoder.extractor.unfreeze(self.trainable_stages, self.frozen_batch_norm, self.lora_rank)
        self.train()
        self.chosen_blend = None
        # A subclass's own `configure_callbacks` may have left ours out.
        self.trainer.callbacks = [*self.trainer.callbacks, *SupervisedModel.configure_callbacks(self)]  # type: ignore[attr-defined]
        self._callback(SyncBatchNormRepair).remember(self)

    def prepare_inputs(self) -> Inputs:
        inputs = super().prepare_inputs()
        if self.trainer.state.fn != "fit":
            return inputs
        draws = self.recipe.draws(bool(self.classes.names), self.needs_pairs)
        draws = replace(draws, first_epoch=self.stage_state.first_epoch, embed=self._descriptors_to_mine)
        own = self.own_augmentation(inputs.preprocessing.image_size)
        return replace(inputs, draws=draws, caches_pixels=self.cache, augment=self.recipe.augment, augmentation=own)

    @property
    def needs_pairs(self) -> bool:
        """Whether a loss compares images with each other, so that a batch needs several of one class."""
        is_pairwise = any(part.pairwise for part in self.children() if isinstance(part, Objective))
        return is_pairwise and (bool(self.classes.names) or self.views > 1)

    def on_fit_start(self) -> None:
        self.prepare_inputs()
        state, blend = self.stage_state, self._callback(WeightBlend)
        images, source = state.images, state.source
        assert images is not None and source is not None
        teacher = self.teacher  # first, so that a wrong name is refused before any pass over the images
        if teacher is not None and not isinstance(teacher, Teacher):
            teacher = load_teacher(teacher, images, source, self.cache)
        super().on_fit_start()
        state.batch_context = BatchContext(
            images, source, self.own_head, self.views, teacher, self.global_rank, self.cache
        )
        if teacher:
            self.run_log.teacher_seconds = teacher.seconds_per_image
            self.seen_images = merged_digests(self.seen_images, teacher.seen_images)
            if isinstance(images, DataImages):
                self.provenance["marks"] = caveats_of(self.seen_images, images.dataset)
        if blend.blended:  # from the checkpoint that is resumed
            blend.blended.to(self.device).extractor.precision = source.extractor.precision
            state.blended = Blended(blend.blended, source.memoised(blend.blended.extractor))

        if self.recipe.fine_tunes and self.chosen_blend is None:
            given = self.blend if blend.share is None else blend.share
            self.chosen_blend = self._try_blends(images, source, teacher) if isinstance(given, str) else given
        self.provenance |= {"blend": self.chosen_blend, "chosen_epochs": self.chosen_epochs}

    def _bind_classes(self, classes: Classes, make_encoder: Callable[[], Encoder]) -> None:
        """Builds the criterion for these classes, unless it is built for them already."""
        if len(classes.names) < 2 and (classes.names or self.supervision(has_labels=False) == "labels"):
            raise LookalikeError(
                f"{type(self).__name__} needs labels: training images of two classes or more, and these have "
                f"{len(classes.names)}. Put the photos in class sub-folders or give a manifest with labels. "
                "Without labels, use model=spoc, model=itq or model=cibhash."
            )
        is_bound = hasattr(self, "criterion") and classes.names == self.classes.names
        self.classes = classes
        self.provenance |= {"nested": self.nested, "classes_digest": json_digest(list(classes.names))[:16]}
        if is_bound:
            return
        loss = self.own_loss() if self.loss is None else self.loss
        lengths = [getattr(self, self.length_key), *(self.nested or ())[:-1]]
        criteria = build_criteria(loss, self.own_miner(), classes, lengths, make_encoder)
        self.criterion = self.objective(criteria.pop(lengths[0]), criteria).to(self.device)
        # A loaded model's head was trained towards the stored centres or proxies, so it goes on with them.
        name, before = name_of(self.criterion.loss), self.provenance.get("loss")
        stored = stored_criterion_state(self.criterion, self.loaded_tensors)
        if stored is None or before not in (None, name):
            self.run_log.warn(f"The model was trained by {before or name}, and goes on with a new {name}.")
        else:
            self.criterion.load_state_dict(stored, strict=False)
        self.provenance["loss"] = name

    def _parameter_groups(self) -> list[Group]:
        backbone = self.encoder.extractor.backbone
        return parameter_groups(self.recipe, self.head_groups(), self.criterion, backbone, self.parameters())

    def _callback(self, kind: type[Callback]) -> Any:
        return next((each for each in self.trainer.callbacks if isinstance(each, kind)), None)  # type: ignore[attr-defined]

    def _descriptors_to_mine(self, ids: np.ndarray) -> np.ndarray:
        if not self.is_fitted:  # a loader with workers draws its first batches before training starts
            RetrievalModel.on_fit_start(self)
        images, source = self.stage_state.images, self.stage_state.source
        assert images is not None and source is not None
        with fitting_mode(self.encoder, self.device):
            return images.with_source(source).rows(self.own_head.descriptors, ids).vectors.numpy()

    def _try_blends(self, images: FittingImages, source: FeatureSource, teacher: Teacher | None) -> float:
        """Lets a trial choose the blend. Its model builds a new head on a copy of this backbone."""
        memo = sharing_frozen(self, self.teacher, self.seen_images, self.earlier)
        trial = copy.deepcopy(self, memo)
        trial.backbone, trial.teacher = trial.encoder.extractor.backbone, teacher
        trial.is_fitted, trial.loaded_tensors, trial.run_log = False, {}, RunLog(silent=True)
        del trial.encoder
        choice = choose_blend(self.trainer, trial, memo, images, replace(source, run_log=trial.run_log))
        self.provenance |= choice.provenance
        self.run_log.note(choice.summary)
        self.run_log.images_encoded += trial.run_log.images_encoded
        return choice.share

    # From the weights that learn to the model that a user gets.

    def refit_blend(self, encoder: Encoder, share: float) -> Encoder:
        """Returns the blended encoder with its statistics fitted again. `WeightBlend` calls this."""
        state = self.stage_state
        assert state.images is not None and state.source is not None
        # A trial's images know the pretrained backbone's features already.
        source = (not share and state.images.source) or state.source.memoised(encoder.extractor)
        refit_head, requantise = self.refitted_head if share else None, bool(share) or self.head_moves_descriptors
        encoder = refitted_encoder(encoder, state.images.with_source(source), refit_head, requantise)
        state.blended = Blended(encoder, source)
        return encoder

    def learnt_weights(self) -> dict[str, Tensor]:
        """A copy of all that training has changed in the model that was last validated, for `adopt`."""
        encoder = self.final_encoder()
        weights = {f"encoder.{name}": tensor for name, tensor in changing_state(encoder).items()}
        weights |= without_encoder(self.state_dict())
        return {name: tensor.to("cpu", copy=True) for name, tensor in weights.items()}

    def adopt(self, weights: Mapping[str, Tensor]) -> None:
        """Takes over the `learnt_weights` of this or an earlier step."""
        self.encoder.extractor.backbone.merge_adapters()
        self.load_state_dict(weights, strict=False)
        if averaging := self._callback(WeightAveraging):  # or a later validation would swap its old average in
            averaging.setup(self.trainer, self, "fit")

    def on_fit_end(self) -> None:
        if self.stage_state.blended:
            self.adopt(self.learnt_weights())

    # Checkpoints to resume from. Their encoder is the blend, so they also hold the unblended weights.

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self.stage_state.batch_context:
            weights = checkpoint["state_dict"]  # under weight averaging, this is the average
            with torch.random.fork_rng(devices=[]):  # saving must not change the rest of the training
                self._callback(WeightBlend).update(self, weights)
            if "optimizer_states" in checkpoint:
                checkpoint["training"]["weights"] = {name: weights[name] for name in changing_state(self)}
        super().on_save_checkpoint(checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self.trainer.state.fn != "fit":
            super().on_load_checkpoint(checkpoint)
            return
        start = starting_weights(self.encoder)  # for a checkpoint before format 3, which does not hold them
        header, content = upgraded(checkpoint, self.trainer.ckpt_path)
        stored = StoredModel.from_contents(header, content, "The checkpoint", merged_copy(self.encoder), self.backbone)
        require_same_model(stored.encoder, self.encoder)
        self._callback(WeightBlend).resume(start, stored.encoder, checkpoint.get("global_step", 0))

        self.is_fitted, self.seen_images = True, stored.seen_images
        self.provenance |= stored.provenance
        self.chosen_epochs = stored.provenance.get("chosen_epochs")
        self.chosen_blend = stored.provenance.get("blend", 1.0) if self.recipe.fine_tunes else None
        self.stage_state.first_epoch = epochs_done(checkpoint)
        checkpoint["state_dict"] = resumed_weights(checkpoint, stored, self.state_dict())
        heads = [weight for group in self.head_groups() for weight in group["params"]]
        order = [*heads, *self.criterion.parameters(), *self.encoder.extractor.backbone.unfrozen_parameters()]
        checkpoint |= upgraded_optimizer(checkpoint, stored, self._parameter_groups(), order)
