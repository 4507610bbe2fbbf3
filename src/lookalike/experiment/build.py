"""From a resolved config to the objects of a run."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate
from pytorch_lightning import LightningModule, seed_everything

from lookalike.data.module import RetrievalDataModule
from lookalike.errors import LookalikeError, first_line
from lookalike.experiment.own_module import complete
from lookalike.experiment.reports.tables import flattened
from lookalike.methods.base import RetrievalModel
from lookalike.parts import call, takes
from lookalike.training.starting import EarlierModel

# These are finished by the model, which knows the number of classes and the features' size.
_MODEL_PARTS = ("loss", "head")


def build(settings: Mapping[str, Any], **more: Any) -> Any:
    """Only for configs that the user composed. What a checkpoint or an index names never comes here."""
    for target in [value for key, value in flattened(settings).items() if key.endswith("_target_") and value]:
        _require_importable(str(target))
    try:
        make = instantiate({**settings, "_partial_": True}, _convert_="all")
        return make if settings.get("_partial_") else make(**more)
    except (InstantiationException, TypeError, ValueError) as error:
        cause = error.__cause__ if isinstance(error, InstantiationException) and error.__cause__ else error
        if isinstance(cause, LookalikeError | OSError):
            raise cause from None
        raise LookalikeError(f"{settings['_target_']} cannot be built: {first_line(cause)}. Check its keys.") from error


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


def build_model(
    config: Mapping[str, Any], read_data: Callable[[], RetrievalDataModule] | None = None
) -> LightningModule:
    """The data is read first only for a module of the user's that asks for `num_classes`."""
    seed_everything(config["seed"], verbose=False)
    fast = config["trainer"].get("precision") is None
    if "checkpoint" in config:
        changes = config["model"] | config["backbone"]
        return RetrievalModel.load_from_checkpoint(str(config["checkpoint"]), fast_backbone=fast, **changes)
    settings = dict(config["model"])
    _require_importable(str(settings["_target_"]))
    if not (inspect.isclass(maker := get_object(settings["_target_"])) and issubclass(maker, RetrievalModel)):
        known = {"num_classes": len(read_data().class_names)} if read_data and takes(maker, "num_classes") else {}
        return complete(call(build(settings | {"_partial_": True}), **known))
    for key in _MODEL_PARTS:
        if isinstance(settings.get(key), Mapping) and "_target_" in settings[key]:
            settings[key] = {**settings[key], "_partial_": True}
        elif settings.get(key) is not None:
            raise LookalikeError(f"Name the {key} by its import path, as model.{key}._target_=my_module.MyClass.")
    parts = {group: factory(config, group) for group in ("optimizer", "scheduler") if maker.is_trainable}
    backbone = (
        EarlierModel.read(str(start)).backbone if (start := settings.get("start_from")) else build(config["backbone"])
    )
    return build(settings, backbone=backbone, fast_backbone=fast, **parts)


def _require_importable(target: str) -> None:
    try:
        get_object(target)
    except (ImportError, ValueError) as error:
        root: BaseException = error
        while root.__cause__:
            root = root.__cause__
        if isinstance(root, ModuleNotFoundError) and f"{target}.".startswith(f"{root.name}."):
            fix = (
                "Check the name." if "." in str(root.name) else "Put its folder on PYTHONPATH, or install its package."
            )
        elif isinstance(root, ImportError):
            fix = "Install what it needs."
        else:
            fix = "Check the name, and the module's own code."
        raise LookalikeError(f"{target} cannot be imported: {first_line(root)}. {fix}") from error
