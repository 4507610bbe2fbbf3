"""One job: claiming its folder, and getting it onto as many processes as it asks for."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lookalike.cli.assembly import assemble_and_run, build
from lookalike.cli.worker import run_in_new_processes
from lookalike.data.module import RetrievalDataModule
from lookalike.encoders.checkpoint import read_contents
from lookalike.errors import LookalikeError, require_count
from lookalike.files import file_digest
from lookalike.runs.folder import RunFolder
from lookalike.runs.trainer import join_cluster, make_trainer, quieten_lightning
from lookalike.terminal import note


def run_job(config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the run's metrics; on a cluster, only in its first process."""
    quieten_lightning()
    cluster = join_cluster(config["trainer"])
    if cluster and not cluster.is_global_zero:
        if plan := cluster.broadcast(None):  # the first process decides for all
            assemble_and_run(*plan)
        return {}

    folder = RunFolder(Path(config["output_dir"]))
    with folder.locked():
        data, inputs = _check_inputs(config, folder)
        if folder.check_reuse(config, inputs):
            note(f"{folder.path} has finished already, with these settings.")
            if cluster:
                cluster.broadcast(None)
            return folder.read_metrics()
        with folder.running(config, inputs):
            resume_from = _resume_point(config.get("resume"), folder)
            if cluster:
                cluster.broadcast((config, resume_from))
            if cluster or make_trainer(config["trainer"]).world_size == 1:
                assemble_and_run(config, resume_from, data)
            else:
                run_in_new_processes(config, resume_from)
        return folder.read_metrics()


def _check_inputs(config: Mapping[str, Any], folder: RunFolder) -> tuple[RetrievalDataModule, str]:
    """The data, and a digest of all that the config points to."""
    try:
        require_count("seed", config["seed"], least=0, most=2**32 - 1)
        if config["save_rankings"] not in (None, "all"):
            require_count("save_rankings", config["save_rankings"])
        checkpoint = ""
        if "checkpoint" in config:
            path = Path(str(config["checkpoint"])).expanduser()
            read_contents(path)
            checkpoint = file_digest(path)[:16]
        else:
            build(config["model"])
        data = build(config["data"])
        return data, data.dataset.split_digest + checkpoint
    except Exception:
        # A sweep's table should show the gap, but results that are there must not be marked as failed.
        if folder.holds_results or (folder.config.exists() and not folder.status.exists()):
            raise
        with folder.running(config, inputs=None):
            raise


def _resume_point(resume: bool | str | None, folder: RunFolder) -> Path | None:
    """A stopped run goes on from its own last checkpoint, asked or not: starting again would lose it."""
    path = folder.last if folder.last.exists() else None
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
