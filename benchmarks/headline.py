"""Draws the README's plot, frozen beside fine-tuned, from the runs that docs/results.md lists.

python benchmarks/headline.py runs/{groceries,birds} docs/headline.svg
"""

import argparse
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lookalike.experiment.folder import find_runs
from lookalike.experiment.reports.comparison import RunSummary

METHODS = {
    "hdsh": "HDSH\n16 bytes",
    "pq": "product quantiser\n16 bytes",
    "multi_similarity": "Multi-Similarity\n1,024 bytes",
    "sum": "the class token\n1,536 bytes",
}
KINDS = {True: ("two blocks fine-tuned", "#1d5fd1"), False: ("frozen DINOv2-small", "#b4bcc8")}
FIGURES = {"map_seen": "seen", "map_unseen": "unseen"}


def draw(axes: Axes, runs: list[RunSummary], figure: str) -> None:
    for row, method in enumerate(METHODS):
        by_kind: dict[bool, list[float]] = {}
        for run in (run for run in runs if str(run.method).removesuffix("_bytes") == method):
            by_kind.setdefault(bool(run.settings.get("model.trainable_stages")), []).append(run.metrics[figure])
        for place, tuned in enumerate(sorted(by_kind, reverse=True)):
            label, colour = KINDS[tuned]
            height = row + 0.38 * (place - (len(by_kind) - 1) / 2)
            axes.bar_label(axes.barh(height, np.mean(by_kind[tuned]), 0.36, color=colour, label=label), fmt=" %.3f")
    axes.set(yticks=range(len(METHODS)), yticklabels=METHODS.values(), xlim=(0, 1), xlabel="mAP")
    axes.spines[["top", "right"]].set_visible(False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("plot", type=Path)
    options = parser.parse_args()
    runs = {folder.resolve().name: find_runs(folder) for folder in options.folders}
    panels = [(name, figure) for name in runs for figure in FIGURES if figure in runs[name][0].metrics]
    with matplotlib.rc_context({"svg.hashsalt": "lookalike", "font.size": 9}):
        plot = Figure(figsize=(3.4 * len(panels), 3), layout="constrained")
        for axes, (name, figure) in zip(plot.subplots(1, len(panels), sharey=True), panels, strict=True):
            draw(axes, runs[name], figure)
            axes.set_title(f"{name}, {FIGURES[figure]} classes")
        axes.invert_yaxis()
        handles = dict(zip(*reversed(axes.get_legend_handles_labels()), strict=True))
        plot.legend(handles.values(), handles.keys(), loc="outside lower center", frameon=False, ncols=2)
        plot.savefig(options.plot, metadata={"Date": None} if options.plot.suffix == ".svg" else None)


if __name__ == "__main__":
    main()
