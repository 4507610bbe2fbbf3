"""From the `trainer.*` keys to a Lightning Trainer."""

import inspect
import logging
import os
import re
import signal
import warnings
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning_fabric.strategies import DDPStrategy
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Callback, LightningModule, Trainer, strategies
from pytorch_lightning.callbacks import Checkpoint, RichProgressBar
from pytorch_lightning.plugins import TorchCheckpointIO

from lookalike.checkpoint.file import write_contents
from lookalike.errors import LookalikeError, first_line, require_choice, require_number, require_switch, suggestion
from lookalike.files import replacing
from lookalike.nn.backbones.base import Backbone
from lookalike.terminal import notes
from lookalike.training.progress import PlainProgress

OUR_OWN_SETTINGS = ("logger", "callbacks", "plugins", "enable_checkpointing", "default_root_dir")
# An epoch may have as few as ten steps, and the run logs its own settings.
_DEFAULTS = {
    "inference_mode": False,
    "enable_model_summary": False,
    "log_every_n_steps": 10,
    "enable_autolog_hparams": False,
}
_ADDED_SETTINGS = {"compile": False, "timeout_minutes": 30}
_STRATEGIES = ("auto", "ddp", "ddp_find_unused_parameters_true", "ddp_find_unused_parameters_false")
_REFUSED = ("limit_val_batches", "limit_test_batches", "fast_dev_run", "overfit_batches")


class CompileBackbone(Callback):
    """In place, so that the weights keep their names in a checkpoint."""

    def __init__(self) -> None:
        self._compiled: list[Backbone] = []

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for part in pl_module.modules():
            if isinstance(part, Backbone) and part.has_maps and part not in self._compiled:
                self._compiled.append(part)
                part.compile()

    on_validation_start = on_test_start = on_fit_start


class AwaitRequeue(Callback):
    """SLURM pre-empts a job by SIGTERM, and submitit requeues it only on a later signal, so it must not exit before."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        signal.signal(signal.SIGTERM, self._wait)  # over Lightning's own, which each call of a Trainer sets

    on_fit_start = on_validation_start = on_test_start = on_train_start

    @staticmethod
    def _wait(*_: object) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # the loader's workers end too, which is no failure now
        while True:
            signal.pause()


class WholeCheckpoints(TorchCheckpointIO):
    """Lightning's own are written in the temporary folder, and copied over the last one if that is on another disk."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with replacing(Path(path)) as file:
            write_contents(file, checkpoint)


def quieten_lightning() -> None:
    """Its advice is about choices that are made here on purpose, such as frozen stages and no workers."""
    for package in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(package).setLevel(logging.ERROR)
        warnings.filterwarnings("ignore", module=package)
    warnings.filterwarnings("ignore", module="torchmetrics")
    logging.getLogger("hydra.utils").setLevel(logging.CRITICAL)  # it logs what it then raises


def make_trainer(settings: Mapping[str, Any], callbacks: Sequence[Callback] = (), fixed_shape: bool = True) -> Trainer:
    """`fixed_shape` says whether the network gets images of one shape only."""
    known, timeout, compiles = inspect.signature(Trainer).parameters, _timeout(settings), _added(settings, "compile")
    require_switch("trainer.compile", compiles)
    settings = {key: value for key, value in settings.items() if key not in _ADDED_SETTINGS}
    if settings.get("max_epochs") == "auto":  # for a Trainer that trains nothing
        del settings["max_epochs"]
    for key, value in settings.items():
        if key not in known:
            close = suggestion(key, [*known, *_ADDED_SETTINGS])
            raise LookalikeError(f"Lightning's Trainer has no setting trainer.{key}.{close}")
        if key in _REFUSED and (value or (key.startswith("limit") and value is not None)):
            raise LookalikeError(
                f"trainer.{key} would score a part of the gallery as if it were all. "
                "For a quick trial use trainer.max_epochs=1 trainer.limit_train_batches=2, or data=demo."
            )
        if (isinstance(known[key].default, bool) and key not in _REFUSED) or (
            key.startswith("enable_") and value is not None
        ):
            require_switch(f"trainer.{key}", value)
        if isinstance(value, str) and re.fullmatch(r"(max|min)_(epochs|steps)|num_\w+|\w+_n_\w+|accumulate_\w+", key):
            raise LookalikeError(f"trainer.{key}={value} does not work: give a whole number.")
    require_choice("trainer.strategy", settings.get("strategy", "auto"), _STRATEGIES)
    shows_progress = settings.get("enable_progress_bar", True)
    bar = RichProgressBar(console_kwargs={"stderr": True}) if notes.is_terminal else PlainProgress()
    callbacks = [*callbacks, bar] if shows_progress else list(callbacks)
    callbacks += [CompileBackbone()] if compiles else []
    callbacks += [AwaitRequeue()] if os.environ.get("SUBMITIT_EXECUTOR") == "slurm" else []
    # cuDNN tries its algorithms anew for each shape, which pays only if there are few shapes.
    arguments: dict[str, Any] = _DEFAULTS | {"benchmark": fixed_shape and not settings.get("deterministic")}
    arguments |= {key: value for key, value in settings.items() if key not in OUR_OWN_SETTINGS}
    arguments |= {
        "enable_progress_bar": shows_progress,
        "logger": False,
        "plugins": [outside_launcher() or LightningEnvironment(), WholeCheckpoints()],
    }
    arguments["enable_checkpointing"] = any(isinstance(callback, Checkpoint) for callback in callbacks)
    try:
        trainer = Trainer(callbacks=callbacks, **arguments)
        if trainer.world_size > 1:  # only now is it known that the strategy is DDP
            finds_unused = settings.get("strategy") == "ddp_find_unused_parameters_true"
            arguments["strategy"] = strategies.DDPStrategy(timeout=timeout, find_unused_parameters=finds_unused)
            trainer = Trainer(callbacks=callbacks, **arguments)
    except (MisconfigurationException, ValueError, TypeError, RuntimeError) as error:
        raise LookalikeError(f"The trainer.* settings do not work here: {first_line(error)}.") from error
    if settings.get("sync_batchnorm") and trainer.world_size > 1 and trainer.strategy.root_device.type != "cuda":
        raise LookalikeError("trainer.sync_batchnorm needs GPUs. Leave it out on a CPU.")
    torch.backends.cudnn.allow_tf32 = False  # or convolutions in float32 would keep 10 bits, as float16 does
    return trainer


def outside_launcher() -> ClusterEnvironment | None:
    """torchrun or SLURM, if one of them starts the processes. A single SLURM task starts its own.

    So does a batch script without `srun`, which runs once, however many tasks it has asked for.
    """
    if TorchElasticEnvironment.detect():
        return TorchElasticEnvironment()
    is_task = "SLURM_STEP_ID" in os.environ or not {"SLURM_JOB_NAME", "SLURM_SUBMIT_DIR"} & os.environ.keys()
    if not (SLURMEnvironment.detect() and int(os.environ["SLURM_NTASKS"]) > 1 and is_task):
        return None
    if "SLURM_NTASKS_PER_NODE" not in os.environ:
        raise LookalikeError("SLURM has started several tasks. Give it --ntasks-per-node, in place of --ntasks.")
    return SLURMEnvironment(auto_requeue=False)  # a requeued run resumes from its folder by itself


def join_cluster(settings: Mapping[str, Any]) -> Fabric | None:
    """Where an outside launcher has started several processes, connect to the others."""
    if (launcher := outside_launcher()) is None:
        return None
    trainer = make_trainer(settings)
    started, asked = launcher.world_size(), trainer.num_devices * trainer.num_nodes
    if started != asked:
        raise LookalikeError(
            f"{started} processes were started, but trainer.devices times trainer.num_nodes is {asked}. "
            "Make them agree."
        )
    if started == 1:
        return None
    cluster = Fabric(
        accelerator=settings["accelerator"],
        strategy=DDPStrategy(timeout=_timeout(settings)),
        devices=settings["devices"],
        num_nodes=trainer.num_nodes,
        plugins=launcher,
    )
    cluster.launch()
    return cluster


def _added(settings: Mapping[str, Any], key: str) -> Any:
    return settings.get(key, _ADDED_SETTINGS[key])


def _timeout(settings: Mapping[str, Any]) -> timedelta:
    """How long a process waits for the others."""
    require_number("trainer.timeout_minutes", minutes := _added(settings, "timeout_minutes"), least=0.1, most=100_000)
    return timedelta(minutes=minutes)
