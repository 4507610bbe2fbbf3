"""Draws the README's plot from the report on the runs that docs/results.md lists under "Seen and unseen classes".

python benchmarks/headline.py runs/main/report.csv docs/headline.svg
"""

import argparse
import csv
from pathlib import Path

from lookalike.reports.plots import Line, Panel, line_plot

METHODS = {"hdsh": "HDSH", "csq": "CSQ", "orthohash": "OrthoHash", "itq": "ITQ", "lsh": "LSH"}
PANELS = {"map_seen": "mAP, classes seen in training", "map_unseen": "mAP, unseen classes"}


def line(rows: list[dict[str, str]], model: str, figure: str) -> Line:
    own = [row for row in rows if f"model={model}" in row["run"].split()]
    points = sorted([float(row[column]) for column in ("bytes_per_image", figure, f"{figure}_std")] for row in own)
    return Line(*zip(*points, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("report", type=Path)
    parser.add_argument("plot", type=Path)
    options = parser.parse_args()
    with options.report.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    panels = []
    for figure, title in PANELS.items():
        floats = line(rows, "sum", figure)
        lines = {name: line(rows, model, figure) for model, name in METHODS.items()}
        panels.append(Panel(title, lines, {f"floats, {floats.x[0]:,.0f} bytes": floats.y[0]}))
    options.plot.write_bytes(line_plot("bytes for each image", panels, log_x=True))


if __name__ == "__main__":
    main()
