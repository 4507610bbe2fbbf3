"""`train` and `eval`: Hydra composes each job's config, and the job itself runs without it."""

import math
import os
import sys
import time
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, ClassVar, NoReturn

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lookalike.errors import LookalikeError, first_line
from lookalike.experiment.config import (
    CONFIG_MODULE,
    GROUPS,
    OWN_MODEL,
    explain_config_error,
    for_hydra,
    job_name,
    swept_values,
)
from lookalike.experiment.reports.summary import RunSummary
from lookalike.guard import exit_after, explain
from lookalike.terminal import note, say


class JobFailed(Exception):
    """Already explained. Hydra runs a sweep's other jobs before it passes this on."""


class SweepStart(Callback):
    """Tells this process where the sweep's folder is, as a launcher may run every job elsewhere."""

    folder: ClassVar[Path | None] = None

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        SweepStart.folder = Path(config.hydra.sweep.dir)


def main(program: str) -> NoReturn:
    """The whole of train.py and eval.py."""
    exit_after(lambda: run(program, sys.argv[1:]))


def run(program: str, arguments: Sequence[str], summarise: bool = True) -> int:
    """Returns the exit status. Without `summarise`, it shows no figures and writes no report on a sweep."""
    overrides = for_hydra(arguments, program)
    typed = [override for override in overrides if "=" in override and not override.startswith("-")]

    errors: list[Exception] = []

    @hydra.main(f"pkg://{CONFIG_MODULE}", program, version_base="1.3")
    def job(config: DictConfig) -> float:
        try:
            return _job(config, typed, summarise)
        except Exception as error:
            if HydraConfig.get().mode == RunMode.MULTIRUN:
                raise
            errors.append(error)  # Hydra would print a line of its own before ours
            return math.nan
        except KeyboardInterrupt:
            note(f"To go on from the work done, run the same command with output_dir={config.output_dir}")
            raise

    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors reach this function
    SweepStart.folder, failed, started = None, False, time.time()
    argv, sys.argv = sys.argv, [sys.argv[0], *overrides]
    try:
        job()
        if errors:
            raise errors[0]
    except JobFailed:
        failed = True
    except HydraException as error:
        raise LookalikeError(explain_config_error(error, program, overrides)) from error
    except OmegaConfBaseException as error:
        raise LookalikeError(f"{first_line(error)}. Set it on the command line, as key=value.") from error
    except ValueError:  # Optuna's, when it has no best trial to name
        if not _has_only_failures(SweepStart.folder, started):
            raise
        failed = True
    finally:
        sys.argv = argv
    if SweepStart.folder is not None and not cluster_rank():
        # Optuna keeps a trial's failure to itself. The folder may also hold an earlier sweep's failures.
        from lookalike.experiment.folder import find_runs

        jobs = report(SweepStart.folder) if summarise else find_runs(SweepStart.folder)
        failed |= any(job.state == "failed" and job.changed_at > started for job in jobs)
    return int(failed)


def report(folder: Path, reference: str | None = None, names: Path | None = None) -> list[RunSummary]:
    """Writes the report on the runs below a folder. `reference` and `names` are as `lookalike report` takes them."""
    from lookalike.experiment.folder import RunFolder, find_runs
    from lookalike.experiment.reports.names import read_names
    from lookalike.experiment.reports.sweep_report import write_sweep_report

    runs, is_run = find_runs(folder), RunFolder(folder).status.exists()
    if is_run and not runs:
        raise LookalikeError(f"{folder} is one run, and has its own report.html. Give a folder of runs.")
    if not runs:
        raise LookalikeError(f"There is no run below {folder}. Give the output_dir of a sweep.")
    if is_run:  # with several lengths or test sets
        runs = [RunFolder(folder).summary("."), *runs]
    write_sweep_report(
        folder, runs, "comparison.html" if is_run else "report.html", reference, read_names(names) if names else {}
    )
    return runs


def _has_only_failures(folder: Path | None, since: float) -> bool:
    from lookalike.experiment.folder import find_runs

    return folder is not None and {job.state for job in find_runs(folder) if job.changed_at > since} == {"failed"}


def composed(program: str, arguments: Sequence[str]) -> dict[str, Any]:
    """The config that a single job with these arguments would get."""
    overrides = for_hydra(arguments, program)
    with hydra.initialize_config_module(CONFIG_MODULE, version_base="1.3"):
        try:
            config = hydra.compose(program, overrides, return_hydra_config=True)
        except HydraException as error:
            failure = error
        else:
            choices = config.hydra.runtime.choices
            return _resolved(OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"]), choices)
    raise LookalikeError(explain_config_error(failure, program, overrides)) from failure


def _resolved(composed: DictConfig, choices: Mapping[str, str]) -> dict[str, Any]:
    config: Any = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    config["choices"] = {group: choices[group] for group in GROUPS if choices.get(group)}
    if config["choices"].get("model") == OWN_MODEL:
        config["choices"]["model"] = str(config["model"]["_target_"]).rpartition(".")[2]
    if "SiftBackbone" in str(config["backbone"].get("_target_")):  # a model that names its features keeps them
        config["choices"]["backbone"] = "sift"
    return config


def _sibling_models(typed: Sequence[str]) -> list[Mapping[str, Any]]:
    """The `model` config of this job with each other value of a swept key that chooses a method or one of its parts."""
    own = HydraConfig.get()
    models: list[Any] = []
    for key, values in swept_values(typed).items():
        for value in values if key in ("model", "experiment") or key.endswith("._target_") else ():
            overrides = [word for word in own.overrides.task if word.partition("=")[0].lstrip("+") != key]
            sign = "" if key in GROUPS else "++"
            with suppress(HydraException):  # that job reports it
                config = hydra.compose(own.job.config_name, [*overrides, f"{sign}{key}={value}"])
                models.append(OmegaConf.to_container(config.model))
    return models


def _job(composed: DictConfig, typed: Sequence[str], summarise: bool) -> float:
    """Returns the validation figure, for a sweeper to maximise."""
    hydra_config = HydraConfig.get()
    config = _resolved(composed, hydra_config.runtime.choices)
    folder = Path(str(config["output_dir"])).expanduser()

    from lookalike.experiment.job import run_job
    from lookalike.experiment.results import show_result

    keys = [override.partition("=")[0].lstrip("+~") for override in hydra_config.overrides.task]
    if hydra_config.mode != RunMode.MULTIRUN:
        metrics = run_job(config | {"output_dir": str(folder)}, keys)
        if metrics and summarise:
            show_result(metrics)
            if "rows" in metrics:
                report(folder)
            say(f"\nReport: {folder / 'report.html'}")
        return float(metrics.get("val_map", 0))

    ready_made = [f"{key}={values}" for key, values in (hydra_config.sweeper.get("params") or {}).items()]
    name = job_name(hydra_config.overrides.task, swept_values([*ready_made, *typed]))
    siblings = cache(partial(_sibling_models, [*ready_made, *typed]))
    if config["logger"].get("group", "") is None:
        config["logger"]["group"] = folder.resolve().name
    maximises = "direction" in hydra_config.sweeper
    note(f"Job {hydra_config.job.num + 1}: {name}")
    try:
        metrics = run_job(config | {"output_dir": str(folder / name)}, keys, maximises, folder, siblings)
        return float(metrics.get("val_map", 0))
    except Exception as error:
        if cluster_rank() is not None:  # the other processes would wait for this one for ever
            raise SystemExit(f"error: {explain(error) or traceback.format_exc()}") from error
        note(f"error: {explain(error) or traceback.format_exc()}")
        raise JobFailed(name) from None


def cluster_rank() -> int | None:
    from lookalike.experiment.trainer import outside_launcher

    launcher = outside_launcher()
    return launcher.global_rank() if launcher and launcher.world_size() > 1 else None
