"""A default stands in its class alone. A config file takes them in with `- /lookalike.HDSH@_here_`."""

import dataclasses
import inspect
import re
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.utils import get_object

CONFIG_MODULE = "lookalike.conf"
_SCHEDULE = "lookalike.models.optimisation.cosine_schedule"


def offer_defaults(*, for_help: bool = False) -> None:
    """Reading a class's defaults imports torch, which `--help` should not wait for."""
    for target in sorted({target for targets in packaged_targets().values() for target in targets}):
        ConfigStore.instance().store(target, {"_target_": target, **({} if for_help else defaults_of(target))})


@cache
def packaged_targets() -> dict[str, set[str]]:
    """What the config files of each group take their defaults from."""
    targets: dict[str, set[str]] = {}
    for file in Path(str(files(CONFIG_MODULE))).glob("*/*.yaml"):
        targets.setdefault(file.parent.name, set()).update(re.findall(r"- /([\w.]+)@_here_", file.read_text("utf-8")))
    return targets


def defaults_of(target: str) -> dict[str, Any]:
    maker = get_object(target)
    if dataclasses.is_dataclass(maker):
        keys = [key for key in dataclasses.fields(maker) if key.metadata.get("key", True)]
        defaults = {key.name: key.default_factory() if callable(key.default_factory) else key.default for key in keys}
    else:
        defaults = {name: argument.default for name, argument in inspect.signature(maker).parameters.items()}
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in defaults.items()
        if value is not inspect.Parameter.empty and value is not dataclasses.MISSING
    }


def brought_up_to_date(stored: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    """An earlier release's config lacks the keys that came later. It ran as their defaults do."""
    updated = dict(stored)
    if "optimizer" in config and "optimizer" not in stored:
        schedule = {"_target_": _SCHEDULE, **defaults_of(_SCHEDULE)}
        updated |= {"optimizer": {"_target_": "torch.optim.AdamW"}, "scheduler": schedule}
    for group, choice in stored.get("choices", {}).items():
        targets = [str((settings.get(group) or {}).get("_target_")) for settings in (stored, config)]
        if config["choices"].get(group) == choice and all(target.startswith("lookalike.") for target in targets):
            updated[group] = defaults_of(targets[1]) | stored[group] | {"_target_": targets[1]}
    return updated
