"""Finds the checkpoint that a run goes on from, and checks that it is of the same run."""

from pathlib import Path
from typing import Any

from pytorch_lightning import LightningModule

from lookalike.checkpoint.file import DamagedCheckpoint, read_contents, read_file
from lookalike.errors import LookalikeError
from lookalike.experiment.folder import MAY_CHANGE_ON_RESUME, RunFolder
from lookalike.experiment.identity import Identity
from lookalike.methods.base import RetrievalModel
from lookalike.terminal import note
from lookalike.training.checkpoint import epochs_done

# The images themselves are compared, so they may have moved. So may the files that a config names.
_MAY_MOVE = ("data.path", "data.fit_path", "data.distractors", "data.hierarchy", "backbone.weights", "also_test")


def resume_point(run: Identity, folder: RunFolder, model: LightningModule) -> str | None:
    """A stopped run goes on from its own last checkpoint even without `resume`, as starting again would lose it."""
    resume = run.config.get("resume")
    if folder.last.exists():
        path = folder.last
        try:
            _, content = _read(path, model)
        except DamagedCheckpoint as error:
            raise LookalikeError(
                f"{path} is damaged. Delete it, and the run starts again from the beginning."
            ) from error
    elif isinstance(resume, str):
        path = Path(resume).expanduser()
        path = RunFolder(path).last if path.is_dir() else path
        provenance, content = _read(path, model)
        if "optimizer_states" not in content:
            raise LookalikeError(
                f"{path} holds no training state. Resume from the last.ckpt beside it, or begin a new run from it with "
                "model.start_from."
            )
        _require_same_run(run, path, provenance)
    else:
        if resume:
            note(f"{folder.path} holds no checkpoint to resume from: starting from the beginning.")
        return None
    epochs = run.config["trainer"].get("max_epochs")
    if isinstance(epochs, int) and 0 <= epochs < (done := epochs_done(content)):
        raise LookalikeError(
            f"{path} has trained for {done} epochs, more than trainer.max_epochs={epochs}. Raise that, or begin a new "
            "run from its model with model.start_from."
        )
    note(f"Resuming from {path}.")
    return str(path)


def _read(path: Path, model: LightningModule) -> tuple[dict[str, Any], dict[str, Any]]:
    """The checkpoint's provenance, which a module of the user's does not have, and its content."""
    if not isinstance(model, RetrievalModel):
        return {}, read_file(path)
    header, content = read_contents(path)
    return header["provenance"], content


def _require_same_run(run: Identity, path: Path, provenance: dict[str, Any]) -> None:
    """The checkpoint's folder knows the most about its run. A checkpoint that was copied alone knows the names."""
    folder = RunFolder(path.parent)
    if path == folder.last and folder.read_status().get("inputs"):
        stored = folder.identity()
    elif "config" in provenance:
        stored = Identity(provenance["config"], provenance["split_digest"], None, provenance.get("code"))
    elif provenance:  # it was saved under a Trainer of the user's
        stored = Identity(run.config, provenance.get("split_digest"))
    else:
        raise LookalikeError(f"Nothing says which run {path} is of. Resume from the last.ckpt in that run's folder.")
    if conflict := run.conflict(stored, path, (*MAY_CHANGE_ON_RESUME, *_MAY_MOVE)):
        raise LookalikeError(
            f"{conflict} resume only goes on with the same run. To begin a new one from it, use model.start_from."
        )
