"""Draws the README's plot from the runs that docs/results.md lists, which lie in RUNS/DATA/METHOD.

python benchmarks/headline.py runs docs/headline.svg
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import numpy as np

from lookalike.reports.plots import Line, Panel, line_plot

METHODS = {
    "bytes": "HDSH, quantised",
    "pq": "product quantiser",
    "bits": "HDSH, Hamming code",
    "csq": "CSQ, with our additions",
    "itq": "ITQ, with our additions",
}
PANELS = {
    "Caltech-101, seen classes": ("caltech", "map_seen"),
    "Caltech-101, unseen classes": ("caltech", "map_unseen"),
    "birds, unseen classes": ("birds", "map_unseen"),
    "CIFAR-10, seen classes": ("cifar", "map"),
}


def line(folder: Path, figure: str) -> Line:
    """The mean and standard deviation over the seeds, at each size."""
    by_size = defaultdict(list)
    for file in folder.rglob("metrics.json"):
        metrics = json.loads(file.read_text("utf-8"))
        by_size[metrics["bytes_per_image"]].append(metrics[figure])
    sizes, seeds = zip(*sorted(by_size.items()), strict=True)
    return Line(sizes, [np.mean(maps) for maps in seeds], [np.std(maps, ddof=len(maps) > 1) for maps in seeds])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path)
    parser.add_argument("plot", type=Path)
    options = parser.parse_args()
    panels = []
    for title, (data, figure) in PANELS.items():
        folders = {folder.name: folder for folder in (options.runs / data).iterdir()}
        lines = {name: line(folders[method], figure) for method, name in METHODS.items() if method in folders}
        floats = [line(folders["floats"], figure)] if "floats" in folders else []
        panels.append(Panel(f"mAP: {title}", lines, {f"floats, {each.x[0]:,} bytes": each.y[0] for each in floats}))
    options.plot.write_bytes(line_plot("bytes for each image", panels, log_x=True))


if __name__ == "__main__":
    main()
