"""What users type after `train.py` and `eval.py`, the defaults behind it, and what to say when Hydra cannot use it."""

import dataclasses
import hashlib
import inspect
import re
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.utils import get_object
from omegaconf import OmegaConf

from lookalike.errors import first_line, suggestion

CONFIG_MODULE = "lookalike.conf"
OWN_MODEL = "_own"
_SCHEDULE = "lookalike.training.optim.cosine_schedule"
_LATER_KEYS = {"save_model": True, "text_queries": None, "text_template": "a photo of a {}"}
_EARLIER_BATCH_SIZE = 32  # the default before the device chose it

GROUPS = (
    *("data", "model", "backbone", "optimizer", "scheduler", "augmentation"),
    *("trainer", "callbacks", "logger", "rerank", "experiment"),
)
_PATH_KEYS = (
    *("output_dir", "checkpoint", "resume", "backbone.weights", "model.teacher", "model.start_from", "text_queries"),
    *("data.path", "data.fit_path", "data.distractors", "data.hierarchy"),
)
_OPEN_IN_TRAINING = ("model.", "optimizer.", "scheduler.", "augmentation.")
_SWEEP_FLAGS = ("-m", "--multirun")
_LONGEST_NAME = 120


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
    updated: dict[str, Any] = {key: value for key, value in _LATER_KEYS.items() if key in config} | dict(stored)
    if "checkpoint" in config:
        updated["backbone"] = dict.fromkeys(config["backbone"]) | updated.get("backbone", {})
    if "optimizer" in config and "optimizer" not in stored:
        schedule = {"_target_": _SCHEDULE, **defaults_of(_SCHEDULE)}
        updated |= {"optimizer": {"_target_": "torch.optim.AdamW"}, "scheduler": schedule}
    if "encoding_batch_size" not in stored["data"] and stored["data"].get("batch_size") == _EARLIER_BATCH_SIZE:
        updated["data"] = stored["data"] | {"batch_size": config["data"].get("batch_size") and _EARLIER_BATCH_SIZE}
    for group in config["choices"].keys() & stored.keys():
        targets = [str((settings.get(group) or {}).get("_target_")) for settings in (stored, config)]
        is_same_choice = config["choices"][group] == stored.get("choices", {}).get(group)
        if is_same_choice and all(target.startswith("lookalike.") for target in targets):  # its class may have moved
            updated[group] = defaults_of(targets[1]) | updated[group] | {"_target_": targets[1]}
    return updated


def for_hydra(arguments: Sequence[str], program: str = "eval") -> list[str]:
    """Quotes paths, whose spaces and brackets Hydra would parse, and lets through the keys that are checked later."""
    offer_defaults(for_help=any(flag in arguments for flag in ("-h", "--help", "--hydra-help")))
    sweeping = any(flag in arguments for flag in _SWEEP_FLAGS)
    # Hydra checks a sweep's keys against the default choice, not against those that are swept.
    swept = [f"{key}." for key, _, value in (word.partition("=") for word in arguments) if "," in value]
    own_reranker = ["rerank."] * any(word.startswith("rerank._target_=") for word in arguments)
    unchecked = ("trainer.", *own_reranker, *swept, *(_OPEN_IN_TRAINING if program == "train" else ()))
    overrides = []
    for group, blank in {
        "scheduler": "none",
        "model": OWN_MODEL,
        "rerank": OWN_MODEL,
    }.items():  # or it would get the default one's keys
        is_chosen = any(word.startswith(f"{group}=") for word in arguments)
        if not is_chosen and any(word.lstrip("+").startswith(f"{group}._target_=") for word in arguments):
            overrides.append(f"{group}={blank}")
    for argument in arguments:
        key, _, value = argument.partition("=")
        if key in _PATH_KEYS and not re.fullmatch(r"""["'].*|.*\$\{.*""", value):
            paths = value.split(",") if sweeping and key != "output_dir" and not Path(value).exists() else [value]
            argument = f"{key}={','.join(map(_quoted, paths))}"
        overrides.append(f"++{argument}" if key.startswith(unchecked) else argument)
    return sorted(overrides, key=lambda argument: argument not in _SWEEP_FLAGS)  # Hydra takes no flag among the keys


def _quoted(path: str) -> str:
    return path if path.lower() in ("", "true", "false", "null") else QuotedString(path, Quote.single).with_quotes()


def swept_values(overrides: Sequence[str]) -> dict[str, list[str]]:
    """Each key that has several values, with those values. A range to sample from has none."""
    swept = [item for item in OverridesParser.create().parse_overrides(list(overrides)) if item.is_sweep_override()]
    return {item.key_or_group: list(item.sweep_string_iterator()) if item.is_choice_sweep() else [] for item in swept}


def job_name(overrides: Sequence[str], swept: Collection[str]) -> str:
    """`num_bits-16_backbone-resnet18`: without `=` or `,`, so that the path can be an override itself."""
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    varied = [item for item in parsed if item.key_or_group in swept]
    exact = "_".join(f"{item.key_or_group.split('.')[-1]}-{item.get_value_element_as_str()}" for item in varied)
    name = re.sub(r"[^\w.-]+", "-", exact).strip("-")[-_LONGEST_NAME:]
    return (name or "run") if name == exact else f"{name}_{hashlib.sha256(exact.encode()).hexdigest()[:6]}"


def explain_config_error(error: HydraException, program: str, overrides: Sequence[str]) -> str:
    if isinstance(error, OverrideParseException):
        return f"Cannot read {error.override}. Write key=value, and put quotes around a value with special signs."
    if isinstance(error, MissingConfigException) and error.missing_cfg_file and error.options:
        group, _, choice = error.missing_cfg_file.rpartition("/")
        options = [option for option in error.options if not option.startswith("_")]
        if group.startswith("hydra/"):
            return f"Hydra has no {group}={choice}. Install Lookalike's optuna or slurm extra, or check the name."
        other = f" For another network, use backbone.name={choice}." if group == "backbone" else ""
        return f"{group}={choice} is not one of: {', '.join(options)}.{suggestion(choice, options)}{other}"
    typed = OverridesParser.create().parse_overrides([word for word in overrides if word[0] != "-" and "=" in word])
    if not {*_SWEEP_FLAGS} & {*overrides} and (swept := [item for item in typed if item.is_sweep_override()]):
        return f"{swept[0].input_line} has several values. Add -m to sweep over them, or write a list as 'key=[a,b]'."
    known = _keys(program, overrides)
    for key in (item.key_or_group for item in typed if not item.is_add() and not item.is_force_add()):
        if known and not key.startswith("hydra") and not any(f"{name}.".startswith(f"{key}.") for name in known):
            if program == "eval" and key.startswith(("model", "backbone")):
                changeable = (
                    "model.scoring, threshold, num_bits and dim, and backbone.image_size, resize, crop_share and scales"
                )
                return f"eval takes {key} from the checkpoint. Only {changeable} can change."
            return f"There is no key {key}.{suggestion(key, known)} `--cfg job` lists the keys."
    return f"{first_line(error.__cause__ or error)}."


def _keys(program: str, overrides: Sequence[str]) -> list[str]:
    from lookalike.experiment.reports.tables import flattened

    choices = [override.split(",")[0] for override in overrides if override.partition("=")[0] in GROUPS]
    with hydra.initialize_config_module(CONFIG_MODULE, version_base="1.3"):
        try:
            config = OmegaConf.to_container(hydra.compose(program, choices))
        except HydraException:
            return []
    assert isinstance(config, dict)
    groups = [*GROUPS, "sweep"] if program == "train" else ["rerank"]
    return [*groups, *flattened({str(key): value for key, value in config.items()})]
