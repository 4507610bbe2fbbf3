"""Callbacks that watch or steer a training. Each works with any LightningModule."""

from collections.abc import Mapping
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn
from torch.optim import Optimizer

from lookalike.checkpoint.file import is_finite
from lookalike.data.own_batches import unpack
from lookalike.errors import LookalikeError
from lookalike.nn.backbones.base import BATCH_NORMS
from lookalike.processes import whole_batch
from lookalike.relevance import relevant
from lookalike.training.batch import TrainingBatch
from lookalike.training.run_log import RunLog
from lookalike.training.statistics import Streak

_FP16_PATIENCE = 20  # the gradient scaler skips a step that overflows, so a few in a row do no harm


class LogLoss(Callback):
    """Logs the loss that `training_step` returns as `train/loss`, averaged over each epoch."""

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if (loss := _returned_loss(outputs)) is not None:
            loss = loss * trainer.accumulate_grad_batches  # Lightning has divided it by this
            size = len(batch) if isinstance(batch, TrainingBatch) else 1
            pl_module.log("train/loss", loss, on_step=False, on_epoch=True, batch_size=size, sync_dist=True)


class DivergenceGuard(Callback):
    """Ends a training whose loss or weights are no longer finite, with an error that names the learning rates.

    It checks the loss at every step without waiting for the device, and the weights at the end of each epoch.
    """

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._overflows = Streak()

    def on_before_backward(self, trainer: Trainer, pl_module: LightningModule, loss: Tensor) -> None:
        patience = _FP16_PATIENCE if trainer.precision == "16-mixed" else 0
        if self._overflows.count(~loss.isfinite().all()) > patience:
            raise _diverged(trainer, "its loss is")

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if _ends_epoch(trainer, batch_idx) and not is_finite(pl_module):
            raise _diverged(trainer, "its weights are")


class BatchCheck(Callback):
    """Says at the end of an epoch if no step so far could teach anything.

    It warns where the loss or the learning rate was 0 throughout, or where a loss over pairs never met two images of
    one class. It raises an error where such a loss never met two classes.

    Args:
        needs_pairs: whether the loss compares images with each other. None takes the module's `needs_pairs`.
    """

    def __init__(self, needs_pairs: bool | None = None) -> None:
        self.needs_pairs = needs_pairs

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._seen: dict[str, Tensor] = {}  # these stay on the device, so that no step waits for it
        self._checks_pairs = getattr(pl_module, "needs_pairs", False) if self.needs_pairs is None else self.needs_pairs
        self._run_log = getattr(pl_module, "run_log", RunLog())

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        found = {}
        if (loss := _returned_loss(outputs)) is not None:
            found["loss"] = loss != 0
        if self._checks_pairs:
            labels = whole_batch(torch.as_tensor((batch if isinstance(batch, TrainingBatch) else unpack(batch)).labels))
            similar = relevant(labels, labels)
            found |= {"negatives": (~similar).any(), "positives": similar.sum() > len(labels)}
        self._seen |= {name: now | self._seen.get(name, False) for name, now in found.items()}
        if _ends_epoch(trainer, batch_idx):
            self._review(trainer)

    def _review(self, trainer: Trainer) -> None:
        missing = {name for name, seen in self._seen.items() if not seen}
        if "negatives" in missing:
            raise LookalikeError(
                "No training batch holds two classes, so a loss that compares images learns nothing. Make "
                "data.batch_size larger than data.samples_per_class, or shuffle your own loader."
            )
        if "positives" in missing:
            self._run_log.warn(
                "No training batch holds two images of one class, as this loss needs. Raise data.samples_per_class."
            )
        elif "loss" in missing:
            self._run_log.warn(
                "Training changes nothing: the loss is 0 at every step. The model may fit these images already."
            )
        elif trainer.optimizers and not any(_learning_rates(trainer).values()):
            self._run_log.warn("Training changes nothing: the learning rate is 0 at every step.")


class BackboneWarmup(Callback):
    """Keeps the backbone's weights as they are for the first epochs, so that only the head learns.

    It drops their gradients and does not freeze them, so the optimiser and DDP need no change afterwards.

    Args:
        backbone: the name of the submodule to hold back.
    """

    def __init__(self, epochs: int, backbone: str = "backbone") -> None:
        self.epochs = epochs
        self.backbone = backbone

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: LightningModule, optimizer: Optimizer) -> None:
        if trainer.current_epoch < self.epochs:
            pl_module.get_submodule(self.backbone).zero_grad()


class StopAfter(Callback):
    """Stops after a number of epochs, which may be 0. Unlike `max_epochs`, it does not shorten the rate's schedule.

    Args:
        epochs: None takes the module's `chosen_epochs`, and never stops a module that has chosen none.
    """

    def __init__(self, epochs: int | None = None) -> None:
        self.epochs = epochs

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.should_stop |= self._is_done(pl_module, trainer.current_epoch)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if _ends_epoch(trainer, batch_idx):
            trainer.should_stop |= self._is_done(pl_module, trainer.current_epoch + 1)

    def _is_done(self, pl_module: LightningModule, epochs_done: int) -> bool:
        epochs = getattr(pl_module, "chosen_epochs", None) if self.epochs is None else self.epochs
        return epochs is not None and epochs_done >= epochs


class SyncBatchNormRepair(Callback):
    """Makes `Trainer(sync_batchnorm=True)` safe for timm's networks and for frozen layers.

    Lightning replaces every batch norm by torch's `SyncBatchNorm`, which drops the activation that timm keeps inside
    its own. This puts the frozen layers back, converts the others in timm's way, and restores all when `fit` ends.
    """

    def __init__(self) -> None:
        self._originals: dict[str, nn.Module] = {}

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.remember(pl_module)

    def remember(self, module: nn.Module) -> None:
        """Records the module's batch norms. A module that builds its layers in its own `setup` calls this after it."""
        self._originals = {name: layer for name, layer in module.named_modules() if isinstance(layer, BATCH_NORMS)}

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for name, layer in self._put_back(pl_module).items():
            if layer.training:
                from timm.layers import convert_sync_batchnorm

                pl_module.set_submodule(name, convert_sync_batchnorm(layer))

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._put_back(pl_module)
        self._originals = {}

    def _put_back(self, module: nn.Module) -> dict[str, nn.Module]:
        """Returns the layers that had been replaced. They take over the tensors of their replacements."""
        replaced = {name: layer for name, layer in self._originals.items() if module.get_submodule(name) is not layer}
        for name, layer in replaced.items():
            other = module.get_submodule(name)
            for key, tensor in [*other.named_parameters(recurse=False), *other.named_buffers(recurse=False)]:
                setattr(layer, key, tensor)
            module.set_submodule(name, layer)
        return replaced


def _returned_loss(outputs: Any) -> Tensor | None:
    return outputs.get("loss") if isinstance(outputs, Mapping) else None


def _ends_epoch(trainer: Trainer, batch_idx: int) -> bool:
    """Whether this is an epoch's last batch. `on_train_epoch_end` would come too late: after the validation."""
    return trainer.is_last_batch or batch_idx + 1 == trainer.num_training_batches


def _learning_rates(trainer: Trainer) -> dict[str, float]:
    """Each parameter group's rate before any schedule, by the group's name."""
    groups = [group for optimizer in trainer.optimizers for group in optimizer.param_groups]
    return {
        group.get("name", f"group {number}"): group.get("initial_lr", group["lr"])
        for number, group in enumerate(groups, 1)
    }


def _diverged(trainer: Trainer, subject: str) -> LookalikeError:
    # One rate stands for a group and its norms and biases, and the last stage for the whole backbone.
    rates = {name.partition(",")[0]: rate for name, rate in _learning_rates(trainer).items() if " -" not in name}
    listed = ", ".join(f"{rate:g} for the {name}" for name, rate in rates.items())
    keys = "model.learning_rate or model.backbone_learning_rate" if "backbone" in rates else "model.learning_rate"
    return LookalikeError(
        f"Training diverged in epoch {trainer.current_epoch + 1}: {subject} not finite. "
        f"The learning rates were {listed}. Lower {keys}."
    )
