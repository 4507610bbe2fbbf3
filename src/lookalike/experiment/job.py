"""One job: claiming its folder, and getting it onto as many processes as it asks for."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from lookalike.cache.features import weights_digest
from lookalike.checkpoint.file import DamagedCheckpoint, read_contents
from lookalike.data.module import RetrievalDataModule
from lookalike.data.sources.checking import checking_together
from lookalike.errors import LookalikeError, require_count
from lookalike.experiment.build import build_data, build_model, notes_on_unused, without_others_keys
from lookalike.experiment.config import brought_up_to_date
from lookalike.experiment.folder import RunFolder
from lookalike.experiment.run import RunPlan, run
from lookalike.experiment.trainer import join_cluster, make_trainer, quieten_lightning
from lookalike.experiment.worker import run_in_new_processes
from lookalike.files import file_digest
from lookalike.methods.base import RetrievalModel
from lookalike.nn.backbones.base import Backbone
from lookalike.processes import from_all_ranks
from lookalike.terminal import note, say


def run_job(config: Mapping[str, Any], typed: Sequence[str], needs_validation: bool = False) -> dict[str, Any]:
    """Returns the run's metrics; on a cluster, only in its first process. `typed` are the keys that the user set."""
    quieten_lightning()
    cluster = join_cluster(config["trainer"])
    if cluster and not cluster.is_global_zero:
        own_data = None
        with suppress(LookalikeError):  # the first process reports it
            own_data = _read_data(without_others_keys(config)[0])
        if plan := cluster.broadcast(None):  # the first process decides for all
            run(plan, build_model(plan.config), own_data or build_data(plan.config))
        return {}

    folder = RunFolder(Path(config["output_dir"]))
    with folder.locked():
        with _marking_failure(config, folder):
            config, notes = without_others_keys(config)
            _check_own_keys(config)
            model, data = build_model(config), _read_data(config)
            if needs_validation and not data.dataset.validation:
                raise LookalikeError(
                    "This sweep maximises val/map, and the data has no validation images. Raise data.val_fraction."
                )
            notes += notes_on_unused(config, typed, model, data)
        config, inputs = _with_epochs(config, model, data), data.dataset.split_digest + _checkpoint_digest(config)
        content = data.dataset.content_digest + _weights_digest(model)
        if folder.check_reuse(config, inputs, content, brought_up_to_date):
            note(f"{folder.path} has finished already, with these settings.")
            if cluster:
                cluster.broadcast(None)
            return folder.read_metrics()
        with folder.running(config, inputs, content):
            say("\n".join(data.dataset.overview))
            for text in notes:
                note(text)
            plan = RunPlan(config, _resume_point(config.get("resume"), folder), notes)
            if cluster:
                cluster.broadcast(plan)
            if cluster or make_trainer(config["trainer"]).world_size == 1:
                run(plan, model, data)
            else:
                run_in_new_processes(plan)
        return folder.read_metrics()


def _check_own_keys(config: Mapping[str, Any]) -> None:
    require_count("seed", config["seed"], least=0, most=2**32 - 1)
    if config["save_rankings"] not in (None, "all"):
        require_count("save_rankings", config["save_rankings"])


def _with_epochs(config: Mapping[str, Any], model: RetrievalModel, data: RetrievalDataModule) -> Mapping[str, Any]:
    if config["trainer"].get("max_epochs") != "auto":
        return config
    return {**config, "trainer": config["trainer"] | {"max_epochs": model.suited_epochs(len(data.dataset.train))}}


def _weights_digest(model: RetrievalModel) -> str:
    return weights_digest(model.backbone) if isinstance(model.backbone, Backbone) else ""


def _checkpoint_digest(config: Mapping[str, Any]) -> str:
    return file_digest(Path(str(config["checkpoint"])).expanduser())[:16] if "checkpoint" in config else ""


def _read_data(config: Mapping[str, Any]) -> RetrievalDataModule:
    with checking_together():
        data = build_data(config)
        digest = data.dataset.split_digest
    if len(set(from_all_ranks(digest))) > 1:
        raise LookalikeError("The nodes find different images in data.path. Give each a whole copy of the same data.")
    data.dataset.content_digest  # noqa: B018 (all processes take part in it)
    return data


@contextmanager
def _marking_failure(config: Mapping[str, Any], folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except Exception:
        # A sweep's table should show the gap, but results that are there must not be marked as failed.
        if folder.holds_results or (folder.config.exists() and not folder.status.exists()):
            raise
        with folder.running(config, None, None):
            raise


def _resume_point(resume: bool | str | None, folder: RunFolder) -> str | None:
    """A stopped run goes on from its own last checkpoint, asked or not: starting again would lose it."""
    path = folder.last if folder.last.exists() else None
    try:
        if path:
            read_contents(path)
    except DamagedCheckpoint as error:
        raise LookalikeError(f"{path} is damaged. Delete it, and the run starts again from the beginning.") from error
    if path is None and isinstance(resume, str):
        path = Path(resume).expanduser()
        path = RunFolder(path).last if path.is_dir() else path
        if "optimizer_states" not in read_contents(path)[1]:
            raise LookalikeError(f"{path} holds no training state. Resume from the last.ckpt beside it.")
    if path:
        note(f"Resuming from {path}.")
    elif resume:
        note(f"{folder.path} holds no checkpoint to resume from: starting from the beginning.")
    return str(path) if path else None
