"""What users type after `train.py` and `eval.py`, and what to tell them when Hydra cannot use it."""

import hashlib
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import hydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import OmegaConf

from lookalike.cli.defaults import CONFIG_MODULE, offer_defaults
from lookalike.errors import first_line, suggestion

GROUPS = (
    *("data", "model", "backbone", "optimizer", "scheduler", "augmentation"),
    *("trainer", "callbacks", "logger", "rerank", "experiment"),
)
_PATH_KEYS = (
    *("output_dir", "checkpoint", "resume", "backbone.weights"),
    *("data.path", "data.fit_path", "data.distractors", "data.hierarchy"),
)
_OPEN_IN_TRAINING = ("model.", "optimizer.", "scheduler.", "augmentation.")
_SWEEP_FLAGS = ("-m", "--multirun")
_LONGEST_NAME = 120


def for_hydra(arguments: Sequence[str], program: str = "eval") -> list[str]:
    """Quotes paths, whose spaces and brackets Hydra would parse, and lets through the keys that are checked later."""
    offer_defaults(for_help=any(flag in arguments for flag in ("-h", "--help", "--hydra-help")))
    sweeping = any(flag in arguments for flag in _SWEEP_FLAGS)
    # Hydra checks a sweep's keys against the default choice, not against those that are swept.
    swept = [f"{key}." for key, _, value in (word.partition("=") for word in arguments) if "," in value]
    unchecked = ("trainer.", *swept, *(_OPEN_IN_TRAINING if program == "train" else ()))
    overrides = []
    if any(word.lstrip("+").startswith("scheduler._target_=") for word in arguments) and not any(
        word.startswith("scheduler=") for word in arguments
    ):
        overrides.append("scheduler=none")  # or it would be given the default one's keys
    for argument in arguments:
        key, _, value = argument.partition("=")
        if key in _PATH_KEYS and not re.fullmatch(r"""(?i)|true|false|null|["'].*|.*\$\{.*""", value):
            paths = value.split(",") if sweeping and key != "output_dir" and not Path(value).exists() else [value]
            argument = f"{key}={','.join(QuotedString(path, Quote.single).with_quotes() for path in paths)}"
        overrides.append(f"++{argument}" if key.startswith(unchecked) else argument)
    return sorted(overrides, key=lambda argument: argument not in _SWEEP_FLAGS)  # Hydra takes no flag among the keys


def swept_keys(overrides: Sequence[str]) -> list[str]:
    return [
        item.key_or_group
        for item in OverridesParser.create().parse_overrides(list(overrides))
        if item.is_sweep_override()
    ]


def job_name(overrides: Sequence[str], swept: Collection[str]) -> str:
    """`num_bits-16_backbone-resnet18`: without `=` or `,`, so that the path can be an override itself."""
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    varied = [item for item in parsed if item.key_or_group in swept]
    exact = "_".join(f"{item.key_or_group.split('.')[-1]}-{item.get_value_element_as_str()}" for item in varied)
    name = re.sub(r"[^\w.-]+", "-", exact).strip("-")[-_LONGEST_NAME:]
    return (name or "run") if name == exact else f"{name}_{hashlib.sha256(exact.encode()).hexdigest()[:6]}"


def explain_config_error(error: HydraException, program: str, overrides: Sequence[str]) -> str:
    text = str(error)
    if isinstance(error, OverrideParseException):
        return f"Cannot read {error.override}. Write key=value, and put quotes around a value with special signs."
    if isinstance(error, MissingConfigException) and error.missing_cfg_file and error.options:
        group, _, choice = error.missing_cfg_file.rpartition("/")
        options = [option for option in error.options if not option.startswith("_")]
        if group.startswith("hydra/"):
            return f"Hydra has no {group}={choice}. Install Lookalike's optuna or slurm extra, or check the name."
        other = f" For another network, use backbone.name={choice}." if group == "backbone" else ""
        return f"{group}={choice} is not one of: {', '.join(options)}.{suggestion(choice, options)}{other}"
    if "Ambiguous value" in text:
        return f"{first_line(error)}. Add -m to sweep over these values, or write a list as 'key=[a,b]'."
    if unknown := re.search(r"Could not override '([^']+)'", text):
        key = unknown[1]
        if program == "eval" and key.startswith(("model", "backbone")):
            return f"eval takes {key} from the checkpoint. Only model.scoring and model.threshold can change."
        return f"There is no key {key}.{suggestion(key, _keys(program, overrides))} `--cfg job` lists the keys."
    return f"{first_line(error.__cause__ or error)}."


def _keys(program: str, overrides: Sequence[str]) -> list[str]:
    from lookalike.reports.tables import flattened

    choices = [override.split(",")[0] for override in overrides if override.partition("=")[0] in GROUPS]
    with hydra.initialize_config_module(CONFIG_MODULE, version_base="1.3"):
        try:
            config = OmegaConf.to_container(hydra.compose(program, choices))
        except HydraException:
            config = {}
    assert isinstance(config, dict)
    return [*GROUPS, "sweep", *flattened({str(key): value for key, value in config.items()})]
