"""What the methods that learn from labels share: the training step, the optimiser, and the model that results."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.optim import Optimizer

from lookalike.data.batches import Batch
from lookalike.data.loading import Inputs
from lookalike.data.own_batches import unpack
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.errors import LookalikeError, require_count, require_number
from lookalike.methods import finishing
from lookalike.methods.base import RetrievalModel, labels_of
from lookalike.methods.blend import choose_blend
from lookalike.methods.fitting import Classes, FittingImages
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
from lookalike.methods.training import Training, starting_weights
from lookalike.nn.adapters import adapted_layers, add_lora
from lookalike.nn.backbones.base import Backbone
from lookalike.nn.encoder import Encoder, require_output
from lookalike.nn.losses.criterion import Criterion
from lookalike.parts import Unused, call, completed, name_of, python_only
from lookalike.processes import whole_batch

SAMPLES_PER_CLASS = 4


_LONGEST_GRADIENT = 1.0

_TUNING_KEYS = ("backbone_learning_rate", "blend", "frozen_batch_norm", "layer_decay", "warmup_epochs")


@dataclass(kw_only=True, eq=False, repr=False)
class SupervisedModel(RetrievalModel):
    """A method that learns from labels is a head and a loss.

    A part can be an object, or a class or partial. The latter is called with those of these arguments that it names:
    for a loss `num_classes`, `num_images`, and `embedding_size` or `num_bits`; for a head `in_features` and
    `out_features`; for an optimiser `lr` and `weight_decay`; for a scheduler `total_steps`.

    Attributes:
        loss: called as `loss(embeddings, labels)`. Its parameters are trained too. None is the method's own.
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

    loss: Any = None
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
        super().__post_init__()
        for key in ("learning_rate", "loss_learning_rate", "backbone_learning_rate", "weight_decay"):
            require_number(f"model.{key}", 0 if getattr(self, key) is None else getattr(self, key))
        require_number("model.blend", 1 if self.blend == "auto" else self.blend, most=1)
        require_number("model.layer_decay", self.layer_decay, least=0.01, most=1)
        require_count("model.lora_rank", 1 if self.lora_rank is None else self.lora_rank, most=1024)
        require_count("model.warmup_epochs", self.warmup_epochs, least=0)
        self.criterion: Criterion
        self._classes: Classes
        self.chosen_epochs: int | None = None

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

    def refit(self, images: FittingImages) -> None:
        """Fits again what depends on the features, after the backbone has changed them."""

    def trains_descriptor(self) -> bool:
        """Whether training moves what a quantiser was fitted on."""
        return True

    def fits_without_labels(self) -> bool:
        """Whether its statistics also take in other photos."""
        return False

    def wants_pairs(self) -> bool:
        return self.criterion.pairwise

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
        return True if self.augment is None and self.trainable_stages == "all" else self.augment

    def unused_keys(self, dataset: RetrievalSet) -> Iterator[Unused]:
        yield from super().unused_keys(dataset)
        if self.tunes:
            yield ["model.choose_epochs"], "while stages learn, held-out classes choose model.blend"
        else:
            yield [f"model.{key}" for key in _TUNING_KEYS], "the backbone is frozen, as model.trainable_stages is 0"
        if self.loss is not None:
            yield [f"model.{key}" for key in self.own_loss_keys], "model.loss is another loss"
        if not self.bytes and not self.fits_without_labels():
            yield ["data.fit_path", "data.fit_on_gallery"], f"{type(self).__name__} learns from labelled images alone"
        if self.augment is False:
            yield ["augmentation"], "model.augment is false"
        for own, theirs in {"model.learning_rate": "lr", "model.weight_decay": "weight_decay"}.items():
            if theirs in getattr(self.optimizer, "keywords", {}):
                yield [own], f"optimizer.{theirs} takes its place"

    def build(self, backbone: Backbone, images: FittingImages) -> Encoder:
        backbone.require_maps(type(self).__name__)
        self._meet_classes(images.classes)
        encoder = self.build_encoder(backbone, images)
        require_output(encoder, self.embedding_size)
        self._let_learn(encoder)
        return encoder

    def fit_statistics(self, images: FittingImages) -> None:
        if not self._augments:
            images.fill_cache()

    def prepare_training(self, images: FittingImages) -> None:
        self._meet_classes(images.classes)
        if self.encoder.head.class_names not in ((), self._classes.names):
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
        return replace(
            inputs,
            learns=True,
            caches_pixels=self.cache,
            augment=self._augments,
            samples_per_class=SAMPLES_PER_CLASS if self.wants_pairs() else 1,
            first_epoch=training.first_epoch,
        )

    def on_fit_start(self) -> None:
        training = self.progress
        training.batch_norms.repair(self)
        super().on_fit_start()
        if self.tunes and training.share is None:
            training.share = choose_blend(self) if isinstance(self.blend, str) else self.blend
        self.provenance |= {"blend": training.share, "chosen_epochs": self.chosen_epochs}

    def on_train_start(self) -> None:
        for config in self.trainer.lr_scheduler_configs if self.global_step else ():
            if problem := follow_new_length(config.scheduler, self.trainer.estimated_stepping_batches):
                self.journal.note(problem, urgent=True)
        self._stop_if_done(self.current_epoch)

    def on_train_epoch_start(self) -> None:
        self.progress.epoch = self.current_epoch

    def _ids_of(self, batch: Any) -> Tensor:
        if isinstance(batch, Batch):
            return torch.from_numpy(self.progress.images.training_places(batch.ids)).to(self.device, non_blocking=True)
        if (ids := unpack(batch).ids) is None:
            raise LookalikeError(
                f"{name_of(self.criterion.loss)} asks for ids. Let the loader give (images, labels, ids)."
            )
        return ids

    def loss_terms(self, batch: Any) -> dict[str, Tensor]:
        """The loss, as `loss`, and its parts."""
        features, labels = self.source(batch), self._classes.number(labels_of(batch))
        if not isinstance(batch, Batch) and labels.ndim == 1:
            if self.progress.unlabelled.count(labels.min() < 0):
                raise LookalikeError(
                    "A training image has no label, or one that the loader's first pass did not give. Leave it out."
                )
            labels = labels.clamp(min=0)
        extras = {"ids": lambda: self._ids_of(batch), "features": features.detach}
        with torch.autocast(self.device.type, enabled=False):
            terms = self.losses(features, labels, extras)
        loss = torch.stack(list(terms.values())).sum()
        self.progress.observe(whole_batch(labels), loss)
        self.progress.watch(loss, self.encoder.extractor.precision)
        return terms | {"loss": loss}

    def training_step(self, batch: Any, batch_idx: int = 0) -> Tensor:
        terms = self.loss_terms(batch)
        logged = {f"train/{name}": term for name, term in terms.items()}
        self.log_dict(logged, on_step=False, on_epoch=True, batch_size=len(labels_of(batch)), sync_dist=True)
        return terms["loss"]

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
            self.journal.note(
                f"The model was trained by {self.provenance['loss']}, and goes on with a new {name}.", urgent=True
            )
        elif stored:
            self.criterion.load_state_dict(stored)
        self.provenance["loss"] = name
