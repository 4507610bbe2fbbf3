"""The commands around experiments, other than `train` and `eval` themselves."""

import shlex
import shutil
import sys
from pathlib import Path

from lookalike.data.sources import SOURCES
from lookalike.terminal import note, say


def demo(folder: Path) -> int:
    from lookalike.cli.experiments import run
    from lookalike.collection.update import update_index
    from lookalike.data.readers.demo import demo_folder

    if status := run("train", ["-m", "model=hdsh_bytes,hdsh,spoc", "data=demo", f"output_dir={folder}"]):
        return status
    index = folder / "demo.index"
    note("Indexing the demo's photos with HDSH in 16 bytes.")
    update_index(demo_folder(), index, checkpoint=folder / "model-hdsh_bytes/model.ckpt", force=True)
    program = "lookalike" if shutil.which("lookalike") else sys.argv[0]  # `make demo` activates no environment
    say(f"\nTo search the demo's photos in your browser:\n{shlex.join([program, 'serve', str(index)])}")
    return 0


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
