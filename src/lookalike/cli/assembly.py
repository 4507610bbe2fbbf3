"""From a resolved config to the objects of a run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from pytorch_lightning import seed_everything

from lookalike.data.module import RetrievalDataModule
from lookalike.encoders.checkpoint import read_checkpoint
from lookalike.errors import LookalikeError, first_line
from lookalike.runs.folder import RunFolder
from lookalike.runs.run import Run


def build(settings: Mapping[str, Any]) -> Any:
    """Only for configs that the user composed. What a checkpoint or an index names never comes here."""
    try:
        return instantiate(dict(settings), _convert_="all")
    except InstantiationException as error:
        cause = error.__cause__ or error
        if isinstance(cause, LookalikeError | OSError):
            raise cause from None
        raise LookalikeError(f"{settings['_target_']} cannot be built: {first_line(cause)}. Check its keys.") from error


def assemble_and_run(
    config: Mapping[str, Any], resume_from: Path | None, data: RetrievalDataModule | None = None
) -> None:
    run = Run(
        config,
        RunFolder(Path(config["output_dir"])),
        data or build(config["data"]),
        tracker=build(config["logger"]),
        callbacks=[build(callback) for callback in config.get("callbacks", {}).values()],
        reranker=build(config["rerank"]) if config.get("rerank") else None,
    )
    seed_everything(config["seed"], verbose=False)
    if "checkpoint" in config:
        checkpoint = read_checkpoint(Path(str(config["checkpoint"])).expanduser())
        checkpoint.encoder.head.rescore(config["model"]["scoring"], config["model"]["threshold"])
        run.evaluate(checkpoint)
    else:
        run.train(build(config["model"]), build(config["backbone"]), resume_from)
