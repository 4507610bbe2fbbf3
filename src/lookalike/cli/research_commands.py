"""The commands around experiments, other than `train` and `eval` themselves."""

import shlex
from pathlib import Path

from lookalike.data.sources import SOURCES
from lookalike.terminal import note, say


def demo(folder: Path) -> int:
    from lookalike.cli.experiments import run

    return run("train", ["-m", "model=hdsh_bytes,hdsh,spoc", "data=demo", f"output_dir={folder}"])


def report(folder: Path) -> None:
    from lookalike.cli import experiments

    experiments.report(folder)


def download(name: str, folder: Path | None, mirror: str | None) -> int:
    """The exit status is 1 while a step is left for the user."""
    from lookalike.data import download

    source, folder = SOURCES[name], folder or Path("data", name)
    note(f"The terms of use are at {source.page}")
    if source.files:
        download.download(source, folder, mirror)
    if source.manual_steps:
        say(source.manual_steps.format(folder=folder))
    say(f"Use it with: {source.use.format(name=name, folder=shlex.quote(str(folder)))}")
    return int(source.manual_steps is not None)


def splits(name: str, folder: Path | None) -> None:
    from lookalike.data.result_splits import write_manifests

    for file in write_manifests(name, folder or Path("data", name)):
        say(f"data=manifest data.path={shlex.quote(str(file))}")
