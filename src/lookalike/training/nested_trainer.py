"""Runs a second Trainer inside a hook of a first one, on the same devices and processes."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pytorch_lightning import Callback, LightningDataModule, LightningModule, Trainer
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.loggers.logger import DummyLogger
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy, Strategy


def fit_inside(
    outer: Trainer, module: LightningModule, data: LightningDataModule, callbacks: Sequence[Callback], **limits: Any
) -> None:
    """Trains a module as the outer Trainer would, but logs and saves nothing. `limits` replace the outer one's."""
    settings: dict[str, Any] = {
        "max_epochs": outer.max_epochs,
        "max_steps": outer.max_steps,
        "limit_train_batches": outer.limit_train_batches,
        "check_val_every_n_epoch": outer.check_val_every_n_epoch,
        "accumulate_grad_batches": outer.accumulate_grad_batches,
        "gradient_clip_val": outer.gradient_clip_val,
        "gradient_clip_algorithm": outer.gradient_clip_algorithm,
    }
    try:
        with _without_lightnings_banners():
            Trainer(
                accelerator=outer.strategy.root_device.type,
                devices=outer.num_devices,
                num_nodes=outer.num_nodes,
                strategy=_strategy_like(outer),
                plugins=[_RunningProcesses(outer)],
                precision=outer.precision,
                callbacks=list(callbacks),
                logger=DummyLogger(),  # a callback may expect a logger
                enable_progress_bar=any(isinstance(callback, ProgressBar) for callback in callbacks),
                enable_checkpointing=False,
                enable_model_summary=False,
                num_sanity_val_steps=0,
                log_every_n_steps=1,
                use_distributed_sampler=False,  # the outer Trainer has given the loaders their samplers
                **settings | limits,
            ).fit(module, datamodule=data)
    except SystemExit as stop:  # Lightning turns Ctrl-C into this, and the outer Trainer must see it too
        raise stop.__context__ if isinstance(stop.__context__, KeyboardInterrupt) else stop from None


def _strategy_like(outer: Trainer) -> Strategy:
    if outer.world_size == 1:
        return _OneDevice(outer.strategy.root_device)
    return _SeveralProcesses(
        parallel_devices=outer.strategy.parallel_devices,  # type: ignore[attr-defined]
        find_unused_parameters=getattr(outer.strategy.model, "find_unused_parameters", False),
    )


class _OneDevice(SingleDeviceStrategy):
    def teardown(self) -> None:
        """Lightning's would move the weights to the CPU, and the outer Trainer's module shares the frozen ones."""


class _SeveralProcesses(DDPStrategy):
    @property
    def launcher(self) -> None:
        """The processes are running already."""

    def setup_distributed(self) -> None:
        """They are connected already."""

    def teardown(self) -> None:
        """Lightning's would move the weights to the CPU, and delete WORLD_SIZE from the environment."""


class _RunningProcesses(LightningEnvironment):
    """Gives this process the ranks that it has under the outer Trainer. Unlike SLURM's, it never requeues the job."""

    def __init__(self, outer: Trainer) -> None:
        super().__init__()
        self._ranks = outer.local_rank, outer.node_rank

    def local_rank(self) -> int:
        return self._ranks[0]

    def node_rank(self) -> int:
        return self._ranks[1]


@contextmanager
def _without_lightnings_banners() -> Iterator[None]:
    """The outer Trainer has said which devices are used, and "fit stopped" would be taken to be about it."""
    logger = logging.getLogger("pytorch_lightning")
    level = logger.level
    logger.setLevel(max(level, logging.WARNING))
    try:
        yield
    finally:
        logger.setLevel(level)
