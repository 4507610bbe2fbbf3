"""One job: claiming its folder, and getting it onto as many processes as it asks for."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from lookalike.cli.assembly import assemble_and_run, build_data, build_model
from lookalike.cli.defaults import brought_up_to_date
from lookalike.cli.idle_keys import idle_keys, without_others_keys
from lookalike.cli.worker import run_in_new_processes
from lookalike.data.checking import checking_together
from lookalike.data.module import RetrievalDataModule
from lookalike.encoders.checkpoint import read_contents
from lookalike.errors import LookalikeError, require_count
from lookalike.files import file_digest
from lookalike.models.base import RetrievalModel
from lookalike.processes import from_all_ranks
from lookalike.runs.folder import RunFolder
from lookalike.runs.trainer import join_cluster, make_trainer, quieten_lightning
from lookalike.terminal import note, say


def run_job(config: Mapping[str, Any], typed: Sequence[str]) -> dict[str, Any]:
    """Returns the run's metrics; on a cluster, only in its first process. `typed` are the keys that the user set."""
    quieten_lightning()
    cluster = join_cluster(config["trainer"])
    if cluster and not cluster.is_global_zero:
        own_data = None
        with suppress(LookalikeError):  # the first process reports it
            own_data = _read_data(without_others_keys(config)[0])
        if plan := cluster.broadcast(None):  # the first process decides for all
            assemble_and_run(plan[0], plan[1], plan[2], own_data)
        return {}

    folder = RunFolder(Path(config["output_dir"]))
    with folder.locked():
        with _marking_failure(config, folder):
            config, notes = without_others_keys(config)
            model, data, inputs = _check_inputs(config)
            notes += idle_keys(config, typed, model, data)
        if folder.check_reuse(config, inputs, brought_up_to_date):
            note(f"{folder.path} has finished already, with these settings.")
            if cluster:
                cluster.broadcast(None)
            return folder.read_metrics()
        with folder.running(config, inputs):
            say("\n".join(data.dataset.overview))
            for text in notes:
                note(text)
            resume_from = _resume_point(config.get("resume"), folder)
            if cluster:
                cluster.broadcast((config, resume_from, notes))
            if cluster or make_trainer(config["trainer"]).world_size == 1:
                assemble_and_run(config, resume_from, notes, data)
            else:
                run_in_new_processes(config, resume_from, notes)
        return folder.read_metrics()


def _check_inputs(config: Mapping[str, Any]) -> tuple[RetrievalModel | None, RetrievalDataModule, str]:
    """The model to train, yet without its backbone; the data; and a digest of all that the config points to."""
    require_count("seed", config["seed"], least=0, most=2**32 - 1)
    if config["save_rankings"] not in (None, "all"):
        require_count("save_rankings", config["save_rankings"])
    model, checkpoint = None, ""
    if "checkpoint" in config:
        path = Path(str(config["checkpoint"])).expanduser()
        read_contents(path)
        checkpoint = file_digest(path)[:16]
    else:
        model = build_model(config, with_backbone=False)
    data = _read_data(config)
    return model, data, data.dataset.split_digest + checkpoint


def _read_data(config: Mapping[str, Any]) -> RetrievalDataModule:
    with checking_together():
        data = build_data(config)
        digest = data.dataset.split_digest
    if len(set(from_all_ranks(digest))) > 1:
        raise LookalikeError("The nodes find different images in data.path. Give each a whole copy of the same data.")
    return data


@contextmanager
def _marking_failure(config: Mapping[str, Any], folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except Exception:
        # A sweep's table should show the gap, but results that are there must not be marked as failed.
        if folder.holds_results or (folder.config.exists() and not folder.status.exists()):
            raise
        with folder.running(config, inputs=None):
            raise


def _resume_point(resume: bool | str | None, folder: RunFolder) -> Path | None:
    """A stopped run goes on from its own last checkpoint, asked or not: starting again would lose it."""
    path = folder.last if folder.last.exists() else None
    try:
        if path:
            read_contents(path)
    except LookalikeError as error:
        if error.__cause__ is None:
            raise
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
    return path
