"""Runs a paper's experiments as jobs of `train` and `eval`. A job that has finished is not run again."""

import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from lookalike.data.sources.folder import list_images
from lookalike.errors import LookalikeError
from lookalike.experiment.also_test import data_settings
from lookalike.experiment.build import build
from lookalike.experiment.config import swept_values
from lookalike.experiment.folder import RunFolder, find_runs
from lookalike.experiment.launch import cluster_rank, composed, run
from lookalike.experiment.reports.comparison import Variant
from lookalike.experiment.reproduce.paper import Benchmark, Paper
from lookalike.experiment.reproduce.patches import match_patches
from lookalike.experiment.reproduce.report import Findings, write_report
from lookalike.guard import explain
from lookalike.terminal import note

_SET_BY_THE_PAPER = ("data", "data.path", "model", "experiment", "sweep", "output_dir", "checkpoint")
_ALSO_FOR_EVAL = ("data", "trainer", "logger")


@dataclass(frozen=True)
class Job:
    benchmark: str
    row: str
    seed: str
    root: Path

    @property
    def folder(self) -> Path:
        return self.root / self.benchmark / self.row / f"seed-{self.seed}"


def reproduce(name: str, data: Path, output: Path, typed: Sequence[str]) -> int:
    """Returns the exit status, which is 1 if a job has failed."""
    paper, (seeds, typed) = Paper.read(name), _split_seeds(typed)
    present, left_out = _find_benchmarks(paper, data)
    for benchmark, reason in left_out.items():
        note(f"Left out {paper.benchmarks[benchmark].title}: {reason}")
    if not present:
        raise LookalikeError(f"{data} holds none of the paper's benchmarks. Each is a folder in it, as listed above.")

    keys = {each: _benchmark_keys(paper, paper.benchmarks[each], data, typed) for each in present}
    composed("train", next(iter(keys.values())))  # a mistyped key is refused once, and not by every job
    jobs = [Job(each, row, seed, output) for each in present for row in paper.rows_on(each) for seed in seeds]
    failed = {}
    for number, job in enumerate(jobs, 1):
        note(f"Job {number} of {len(jobs)}: {job.folder.relative_to(output).as_posix()}")
        try:
            if _run(paper, job, keys[job.benchmark]):
                failed[job] = "see its status.json"
        except Exception as error:  # the other jobs go on, as in any sweep
            if cluster_rank() is not None:  # the other processes would wait for this one for ever
                raise
            failed[job] = explain(error) or repr(error)
            note(f"error: {explain(error) or traceback.format_exc()}")

    if not cluster_rank():
        failures = {job.folder.relative_to(output).as_posix(): reason for job, reason in failed.items()}
        variants = _variants(output, [job for job in jobs if job not in failed])
        write_report(output, Findings(paper, present, variants, left_out, failures, typed))
    return int(bool(failed))


def _split_seeds(typed: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the seeds, and the other keys."""
    if wrong := [word for word in typed if "=" not in word]:
        raise LookalikeError(f"Cannot read {wrong[0]}. Write key=value, such as backbone=vgg16.")
    if fixed := [key for key in map(_key, typed) if key in _SET_BY_THE_PAPER]:
        raise LookalikeError(
            f"The paper's experiments set {fixed[0]} themselves. Leave it out, or use lookalike train."
        )
    others = [word for word in typed if _key(word) != "seed"]
    if swept := list(swept_values([word for word in others if "," in word])):
        raise LookalikeError(f"Only seed can have several values here, not {swept[0]}. Give each its own folder.")
    seeds = next((word.partition("=")[2].split(",") for word in reversed(typed) if _key(word) == "seed"), ["0"])
    if not all(seed.isdecimal() for seed in seeds):
        raise LookalikeError("Give the seeds as whole numbers, such as seed=0,1,2.")
    return list(dict.fromkeys(seeds)), others


def _find_benchmarks(paper: Paper, data: Path) -> tuple[list[str], dict[str, str]]:
    """Those that can be read, and for the others why not and how to get them."""
    present, left_out = [], {}
    for name, benchmark in paper.benchmarks.items():
        if benchmark.stands_in_for in present:
            continue
        try:
            settings = {"data": benchmark.data, "path": str(data / benchmark.data), "allow_partial": True}
            build(data_settings(settings)).read()
            present.append(name)
        except LookalikeError as error:
            left_out[name] = str(error)
    return present, left_out


def _benchmark_keys(paper: Paper, benchmark: Benchmark, data: Path, typed: Sequence[str]) -> list[str]:
    keys = [*paper.keys, *benchmark.keys, f"data.path={data / benchmark.data}", "data.allow_partial=true"]
    if benchmark.fit_on:
        folders = (data / name for name in benchmark.fit_on)
        keys.append(f"data.fit_path={next((each for each in folders if each.is_dir() and list_images(each)), 'null')}")
    return _merged(keys, typed)


def _run(paper: Paper, job: Job, benchmark_keys: Sequence[str]) -> int:
    row, place = paper.rows[job.row], [f"seed={job.seed}", f"output_dir={job.folder}"]
    if row.patches:
        if not cluster_rank():
            match_patches(composed("train", _merged(benchmark_keys, place)), row.patches)
        return 0
    if row.rescores is None:
        return run("train", _merged(benchmark_keys, row.keys, place), summarise=False)
    trained = Job(job.benchmark, row.rescores, job.seed, job.root).folder
    if (checkpoint := next(trained.glob("**/model.ckpt"), None)) is None:
        raise LookalikeError(f"There is no model.ckpt in {trained} to score.")
    config = composed("train", benchmark_keys)
    data = [f"data={config['choices']['data']}"]
    data += [f"data.{key}={config['data'][key]}" for key in ("unseen_classes", "val_fraction") if key in config["data"]]
    shared = [word for word in benchmark_keys if _key(word).partition(".")[0] in _ALSO_FOR_EVAL]
    return run("eval", _merged(data, shared, row.keys, place, [f"checkpoint={checkpoint}"]), summarise=False)


def _variants(output: Path, jobs: Sequence[Job]) -> Mapping[tuple[str, str], Variant]:
    """The finished runs of each benchmark and row. A launcher puts a job's run into a folder below its own."""
    runs: dict[tuple[str, str], list] = {}
    for job in jobs:
        name, folder = job.folder.relative_to(output).as_posix(), RunFolder(job.folder)
        found = [folder.summary(name)] if folder.status.exists() else find_runs(job.folder, prefix=f"{name}/")[:1]
        runs.setdefault((job.benchmark, job.row), []).extend(run for run in found if run.state == "finished")
    return {cell: Variant({}, members) for cell, members in runs.items() if members}


def _key(word: str) -> str:
    return word.partition("=")[0].lstrip("+~")


def _merged(*layers: Sequence[str]) -> list[str]:
    """Each key once, with the value of the last layer that sets it."""
    return list({_key(word): word for layer in layers for word in layer}.values())
