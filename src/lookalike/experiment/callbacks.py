"""Callbacks that follow a run's training, and keep its best epoch."""

import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor

from lookalike.evaluation.callback import MONITOR, RetrievalEvaluation
from lookalike.methods.supervised import SupervisedModel
from lookalike.terminal import note
from lookalike.training.trial import NOISE


class History(Callback):
    """Each epoch's logged metrics: a line in the terminal now, and the report's curves later."""

    skip_in_trials = True

    def __init__(self) -> None:
        self.epochs: list[dict[str, float]] = []
        self.untrained: dict[str, float] = {}  # the validation figures before the first step
        self._validated_in: int | None = None

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._validated_in = trainer.current_epoch if trainer.state.fn == "fit" else None
        if not self.epochs and trainer.state.fn != "fit" and not self.untrained and trainer.is_global_zero:
            note(f"before training  {MONITOR} {float(trainer.callback_metrics[MONITOR]):.4f}")
        # A run validates its last epoch afterwards, if `fit` did not.
        if self.epochs and trainer.state.fn != "fit" and MONITOR not in self.epochs[-1]:
            self.epochs[-1][MONITOR] = float(trainer.callback_metrics[MONITOR])
            self._show(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning keeps the last validation's figures through the epochs that have none.
        fresh = ("train/", MONITOR) if self._validated_in == trainer.current_epoch else ("train/",)
        metrics = {name: float(value) for name, value in trainer.callback_metrics.items() if name.startswith(fresh)}
        self.epochs.append({"epoch": trainer.current_epoch + 1, **metrics})
        self._show(trainer)

    def _show(self, trainer: Trainer) -> None:
        if trainer.is_global_zero:
            last = self.epochs[-1]
            shown = "".join(f"  {name} {last[name]:.4f}" for name in ("train/loss", MONITOR) if name in last)
            note(f"epoch {last['epoch']}/{trainer.max_epochs}{shown}")

    def state_dict(self) -> dict[str, Any]:
        return {"epochs": self.epochs, "untrained": self.untrained}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.epochs, self.untrained = state_dict["epochs"], state_dict.get("untrained", {})


class KeepBest(Callback):
    """Keeps the weights with the best `val/map`, the untrained ones included; of equal ones, the latest.

    Where held-out classes have chosen the number of epochs, those are simply the last. Where they have chosen a blend,
    later weights give way only to clearly better ones: validation images show nothing of what unseen classes gain.

    Lightning's ModelCheckpoint keeps them in a file of their own, and forgets it when a run goes on in
    another folder or on another node. These are kept inside the last checkpoint.
    """

    skip_in_trials = True

    def __init__(self, evaluation: RetrievalEvaluation) -> None:
        self.evaluation = evaluation
        self.metrics: dict[str, float] = {}
        self.highest = 0.0
        self.epoch: int | None = None
        self.step: int | None = None  # of the last validation
        self.weights: dict[str, Tensor] = {}

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        training, metrics = trainer.state.fn == "fit", self.evaluation.figures
        if trainer.sanity_checking or trainer.global_step == self.step:
            return
        self.step = trainer.global_step
        ours = pl_module if isinstance(pl_module, SupervisedModel) else None
        slack = NOISE if ours and ours.provenance.get("blend") and "blend_curves" in ours.provenance else 0
        self.highest = max(self.highest, metrics[MONITOR])
        if (ours and ours.chosen_epochs is not None) or metrics[MONITOR] >= self.highest - slack:
            self.metrics, self.epoch = metrics, trainer.current_epoch + training
            self.weights = ours.learnt_weights() if ours else _copied(pl_module.state_dict())

    def state_dict(self) -> dict[str, Any]:
        kept = {"figures": self.metrics, "epoch": self.epoch, "weights": self.weights}
        return kept | {"step": self.step, "highest": self.highest}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.metrics, self.epoch, self.weights = (state_dict[key] for key in ("figures", "epoch", "weights"))
        self.step, self.highest = state_dict.get("step"), state_dict.get("highest", self.metrics.get(MONITOR, 0))


def _copied(state: Mapping[str, Any]) -> dict[str, Any]:
    return {name: part.to("cpu", copy=True) if isinstance(part, Tensor) else part for name, part in state.items()}


class Throughput(Callback):
    """Each epoch's images a second on all devices, the share of it that went on waiting for data, and peak memory."""

    skip_in_trials = True

    def __init__(self) -> None:
        self.metrics: dict[str, float] = {}
        self._since = self._waited = self._worked = 0.0
        self._images = 0

    def _lap(self) -> float:
        before, self._since = self._since, time.perf_counter()
        return self._since - before

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._since, self._waited, self._worked, self._images = time.perf_counter(), 0.0, 0.0, 0

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        self._waited += self._lap()
        self._images += len(batch[0] if isinstance(batch, Sequence) else batch) * trainer.world_size

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if trainer.is_last_batch and pl_module.device.type == "cuda":
            torch.cuda.synchronize(pl_module.device)
        self._worked += self._lap()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._lap()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if seconds := self._waited + self._worked:
            self.metrics = {
                "train_images_per_second": self._images / seconds,
                "data_wait_share": self._waited / seconds,
            }
            if peak := _peak_bytes(pl_module.device):
                self.metrics["peak_memory_gb"] = peak / 1e9
            pl_module.log_dict({f"speed/{name}": value for name, value in self.metrics.items()}, sync_dist=True)


def _peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if sys.platform == "win32":  # it has no `resource`
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
