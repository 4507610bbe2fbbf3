"""Keys that this job's classes lack but another choice has, so that one sweep can mix methods."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from hydra.utils import get_object

from lookalike.errors import LookalikeError, suggestion
from lookalike.experiment.config import defaults_of, packaged_targets

_PARTS = ("loss", "head", "miner")  # the keys of a model that hold a `_target_` with keys of its own


def without_foreign_keys(
    config: Mapping[str, Any], typed: Sequence[str], siblings: Callable[[], Sequence[Mapping[str, Any]]]
) -> tuple[dict[str, Any], list[str]]:
    """Drops the keys that only another choice takes, and returns a note for each typed one. Refuses unknown keys.

    Args:
        siblings: returns the `model` configs of the sweep's other methods.
    """
    kept, notes = dict(config), list[str]()
    for group in ("model", "data", "backbone"):
        settings = kept[group] = dict(config.get(group) or {})
        is_ours = str(settings.get("_target_")).startswith("lookalike.")
        known = {key for target in packaged_targets()[group] for key in defaults_of(target)} if is_ours else set()
        for key in _not_taken(settings):
            if key in known or (group == "model" and any(_takes(sibling, key) for sibling in siblings())):
                del settings[key]
                notes += _notes(f"{group}.{key}", f"{group}={config['choices'][group]} has no such key", typed)
            elif is_ours:
                close = suggestion(f"{group}.{key}", [f"{group}.{name}" for name in known])
                raise LookalikeError(f"There is no key {group}.{key}.{close} `--cfg job` lists the keys.")
    model = kept["model"]
    for part in [part for part in _PARTS if isinstance(model.get(part), Mapping)]:
        foreign = [key for key in _not_taken(model[part]) if any(_takes(each.get(part), key) for each in siblings())]
        model[part] = {key: value for key, value in model[part].items() if key not in foreign} or None
        for key in foreign:
            notes += _notes(
                f"model.{part}.{key}", f"the {part} of model={config['choices']['model']} has no such key", typed
            )
    return {group: settings for group, settings in kept.items() if group in config}, notes


def _notes(key: str, reason: str, typed: Sequence[str]) -> Iterator[str]:
    """An experiment's keys need no note where another choice was typed in the place of its own."""
    if any(f"{each}.".startswith(f"{key}.") for each in typed):
        yield f"{key} has no effect: {reason}."


def _not_taken(settings: Mapping[str, Any]) -> list[str]:
    return [key for key in settings if not key.startswith("_") and _takes(settings, key) is False]


def _takes(settings: Any, key: str) -> bool | None:
    """Whether the `_target_` of these settings takes the key. None if it cannot be imported: `build` says why."""
    if not isinstance(settings, Mapping) or not settings.get("_target_"):
        return False
    try:
        parameters = inspect.signature(get_object(settings["_target_"])).parameters
    except (ImportError, TypeError, ValueError):
        return None
    return key in parameters or (None if any(each.kind is each.VAR_KEYWORD for each in parameters.values()) else False)
