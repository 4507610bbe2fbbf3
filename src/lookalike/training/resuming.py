"""Callbacks that let a resumed training go on as an unbroken one would. Each works with any LightningModule."""

import copy
import random
import warnings
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch.optim.lr_scheduler import LRScheduler

from lookalike.ranks import from_all_ranks


class KeepRandomState(Callback):
    """Saves the random generators' states in each checkpoint, so that dropout and shuffling resume where they were.

    It covers torch, CUDA, NumPy and Python, on every process. With another number of processes it restores nothing.
    """

    def __init__(self) -> None:
        self._stored: list[dict[str, Any]] = []
        self._resumed_epoch: int | None = None

    def state_dict(self) -> dict[str, Any]:
        name, keys, *numpy_rest = np.random.get_state()
        own = {
            "torch": torch.get_rng_state(),
            "cuda": torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else [],
            "numpy": (name, np.asarray(keys).tolist(), *numpy_rest),  # an array would not load with `weights_only`
            "python": random.getstate(),
        }
        return {"by_rank": from_all_ranks(own)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._stored = state_dict["by_rank"]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        stored, self._stored = self._stored, []
        if len(stored) == trainer.world_size:
            own = stored[trainer.global_rank]
            torch.set_rng_state(own["torch"])
            torch.cuda.set_rng_state_all(own["cuda"][: torch.cuda.device_count()])
            np.random.set_state(own["numpy"])
            random.setstate(own["python"])
            self._resumed_epoch = trainer.current_epoch

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Starts the epoch's pass anew. Lightning began it before the state was restored, so it drew another order."""
        if self._resumed_epoch == trainer.current_epoch > 0:
            iter(trainer.fit_loop._data_fetcher)  # type: ignore[arg-type]
        self._resumed_epoch = None


class ReplanSchedule(Callback):
    """Fits a learning-rate schedule to the new length, where a training is resumed for more or fewer steps.

    Lightning restores a schedule as it was planned, so `OneCycleLR` would fail at its old last step. This takes the
    schedule that `configure_optimizers` has planned for the new length, and runs it forward to the current step.
    """

    def __init__(self) -> None:
        self._planned_steps: float | None = None
        self._stored_steps: float | None = None
        self._fresh: list[tuple[LRScheduler, dict[str, Any], list[float]]] = []

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Lightning restores the schedules after this hook, so here they are still as they were just made."""
        configs = [config for config in trainer.lr_scheduler_configs if not config.reduce_on_plateau]
        schedules: list[Any] = [each.scheduler for each in configs if (each.interval, each.frequency) == ("step", 1)]
        self._planned_steps = trainer.estimated_stepping_batches if schedules else None
        self._fresh = [
            (schedule, copy.deepcopy(schedule.state_dict()), [group["lr"] for group in schedule.optimizer.param_groups])
            for schedule in (schedules if trainer.ckpt_path else ())
        ]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        fresh, self._fresh = self._fresh, []
        for schedule, state, first_rates in fresh if self._stored_steps != self._planned_steps else ():
            steps_done = schedule.last_epoch
            # A default rate depends on the weights, which have changed since. So the stored base rates stay.
            schedule.load_state_dict(state | {key: vars(schedule)[key] for key in {"base_lrs"} & state.keys()})
            for group, rate in zip(schedule.optimizer.param_groups, first_rates, strict=True):
                group["lr"] = rate
            with warnings.catch_warnings(action="ignore"):  # torch expects an optimiser's step before each of these
                for _ in range(steps_done):
                    schedule.step()

    def state_dict(self) -> dict[str, Any]:
        return {"planned_steps": self._planned_steps}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._stored_steps = state_dict["planned_steps"]
