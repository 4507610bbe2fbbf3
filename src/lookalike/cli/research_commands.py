"""The commands around experiments, other than `train` and `eval` themselves."""

from pathlib import Path


def demo(folder: Path) -> int:
    from lookalike.cli.experiments import run

    return run("train", ["-m", "model=hdsh,spoc", "data=demo", f"output_dir={folder}"])


def report(folder: Path) -> None:
    from lookalike.cli import experiments

    experiments.report(folder)
