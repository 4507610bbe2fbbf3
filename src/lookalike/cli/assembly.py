"""From a resolved config to the objects of a run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from pytorch_lightning import seed_everything

from lookalike.data.module import RetrievalDataModule
from lookalike.errors import LookalikeError, first_line
from lookalike.models.base import RetrievalModel
from lookalike.runs.folder import RunFolder
from lookalike.runs.run import Run

# These are finished by the model, which knows the number of classes and the features' size.
_MODEL_PARTS = ("loss", "head")


def build(settings: Mapping[str, Any], **more: Any) -> Any:
    """Only for configs that the user composed. What a checkpoint or an index names never comes here."""
    try:
        make = instantiate({**settings, "_partial_": True}, _convert_="all")
        return make if settings.get("_partial_") else make(**more)
    except (InstantiationException, TypeError, ValueError) as error:
        cause = error.__cause__ if isinstance(error, InstantiationException) and error.__cause__ else error
        if isinstance(cause, LookalikeError | OSError):
            raise cause from None
        raise LookalikeError(_explain(cause, settings["_target_"])) from error


def factory(config: Mapping[str, Any], group: str) -> Any:
    """The group's `_target_` with its keys, to be called once the rest is known. None where it has none."""
    settings = config.get(group)
    if settings and "_target_" not in settings:
        raise LookalikeError(
            f"{group}.{next(iter(settings))} needs a choice first, as {group}=NAME or {group}._target_."
        )
    return build({**settings, "_partial_": True}) if settings and settings["_target_"] else None


def build_data(config: Mapping[str, Any]) -> RetrievalDataModule:
    augmentation = factory(config, "augmentation")
    return build(config["data"], **({"augmentation": augmentation} if augmentation else {}))


def build_model(config: Mapping[str, Any], *, with_backbone: bool = True) -> RetrievalModel:
    fast = config["trainer"].get("precision") is None
    if "checkpoint" in config:
        return RetrievalModel.load_from_checkpoint(str(config["checkpoint"]), fast_backbone=fast, **config["model"])
    settings = dict(config["model"])
    for key in _MODEL_PARTS:
        if isinstance(settings.get(key), Mapping) and "_target_" in settings[key]:
            settings[key] = {**settings[key], "_partial_": True}
        elif settings.get(key) is not None:
            raise LookalikeError(f"Name the {key} by its import path, as model.{key}._target_=my_module.MyClass.")
    make = build(settings | {"_partial_": True})
    parts = {
        group: factory(config, group) for group in ("optimizer", "scheduler") if getattr(make.func, "learns", False)
    }
    backbone = build(config["backbone"]) if with_backbone else None
    return build(settings, backbone=backbone, fast_backbone=fast, **parts)


def assemble_and_run(
    config: Mapping[str, Any], resume_from: Path | None, notes: Sequence[str], data: RetrievalDataModule | None = None
) -> None:
    run = Run(
        config,
        RunFolder(Path(config["output_dir"])),
        data or build_data(config),
        make_logger=factory(config, "logger"),
        callbacks=[build(callback) for callback in config.get("callbacks", {}).values()],
        reranker=build(config["rerank"]) if config.get("rerank") else None,
        notes=notes,
    )
    seed_everything(config["seed"], verbose=False)
    if "checkpoint" in config:
        run.evaluate(build_model(config))
    else:
        run.train(build_model(config), resume_from)


def _explain(error: BaseException, target: str) -> str:
    if not isinstance(error, ImportError):
        return f"{target} cannot be built: {first_line(error)}. Check its keys."
    root = error
    while root.__cause__:
        root = root.__cause__  # type: ignore[assignment]
    wanted = first_line(error).removeprefix("Error loading ").strip("'")
    if isinstance(root, ModuleNotFoundError) and f"{wanted}.".startswith(f"{root.name}."):
        fix = "Check the name." if "." in str(root.name) else "Put its folder on PYTHONPATH, or install its package."
    else:
        fix = (
            "Install what it needs." if isinstance(root, ImportError) else "Check the name, and the module's own code."
        )
    return f"{wanted} cannot be imported: {first_line(root)}. {fix}"
