"""From the `trainer.*` keys to a Lightning Trainer."""

import inspect
import logging
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from lightning_fabric import Fabric
from lightning_fabric.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Checkpoint, RichProgressBar

from lookalike.errors import LookalikeError, first_line, require_choice, require_switch, suggestion
from lookalike.terminal import notes

OUR_OWN_SETTINGS = ("logger", "callbacks", "plugins", "enable_checkpointing", "default_root_dir")
# An epoch may have as few as ten steps, and the run logs its own settings.
_DEFAULTS = {"enable_model_summary": False, "log_every_n_steps": 10, "enable_autolog_hparams": False}
_STRATEGIES = ("auto", "ddp", "ddp_find_unused_parameters_true", "ddp_find_unused_parameters_false")
_REFUSED = ("limit_val_batches", "limit_test_batches", "fast_dev_run", "overfit_batches")


def quieten_lightning() -> None:
    """Its advice is about choices that are made here on purpose, such as frozen stages and no workers."""
    for package in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(package).setLevel(logging.ERROR)
        warnings.filterwarnings("ignore", module=package)
    warnings.filterwarnings("ignore", module="torchmetrics")


def make_trainer(settings: Mapping[str, Any], callbacks: Sequence[Callback] = ()) -> Trainer:
    known = inspect.signature(Trainer).parameters
    for key, value in settings.items():
        if key not in known:
            raise LookalikeError(f"Lightning's Trainer has no setting trainer.{key}.{suggestion(key, known)}")
        if key in _REFUSED and (value or (key.startswith("limit") and value is not None)):
            raise LookalikeError(
                f"trainer.{key} would score a part of the gallery as if it were all. "
                "For a quick trial use trainer.max_epochs=1 trainer.limit_train_batches=2, or data=demo."
            )
        if (isinstance(known[key].default, bool) and key not in _REFUSED) or (
            key.startswith("enable_") and value is not None
        ):
            require_switch(f"trainer.{key}", value)
    require_choice("trainer.strategy", settings.get("strategy", "auto"), _STRATEGIES)
    shows_progress = settings.get("enable_progress_bar", notes.is_terminal)
    callbacks = [*callbacks, *([RichProgressBar(console_kwargs={"stderr": True})] if shows_progress else [])]
    arguments: dict[str, Any] = _DEFAULTS | {
        key: value for key, value in settings.items() if key not in OUR_OWN_SETTINGS
    }
    arguments |= {"logger": False, "plugins": outside_launcher() or LightningEnvironment()}
    arguments["enable_checkpointing"] = any(isinstance(callback, Checkpoint) for callback in callbacks)
    try:
        trainer = Trainer(callbacks=callbacks, **arguments | {"enable_progress_bar": shows_progress})
    except (MisconfigurationException, ValueError, TypeError, RuntimeError) as error:
        raise LookalikeError(f"The trainer.* settings do not work here: {first_line(error)}.") from error
    if settings.get("sync_batchnorm") and trainer.world_size > 1 and trainer.strategy.root_device.type != "cuda":
        raise LookalikeError("trainer.sync_batchnorm needs GPUs. Leave it out on a CPU.")
    return trainer


def outside_launcher() -> ClusterEnvironment | None:
    """torchrun or SLURM, if one of them starts the processes. A single SLURM task starts its own."""
    if TorchElasticEnvironment.detect():
        return TorchElasticEnvironment()
    if SLURMEnvironment.detect() and SLURMEnvironment().world_size() > 1:
        return SLURMEnvironment(auto_requeue=False)  # a requeued run resumes from its folder by itself
    return None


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
        strategy="ddp",
        devices=settings["devices"],
        num_nodes=trainer.num_nodes,
        plugins=launcher,
    )
    cluster.launch()
    return cluster
