"""Draws mAP against bytes from the reports on the runs that docs/results.md lists. Their folders name the panels.

python benchmarks/bytes_plot.py runs/{Caltech-101,birds}/report.csv docs/bytes.svg
"""

import argparse
import csv
from collections import defaultdict
from pathlib import Path

from lookalike.experiment.reports.plots import Line, Plot, draw

QUANTISED = {"hdsh": "HDSH, quantised", "pq": "product quantiser"}
CODES = {"hdsh": "HDSH, Hamming code", "csq": "CSQ", "orthohash": "OrthoHash", "itq": "ITQ", "lsh": "LSH"}
FIGURES = {"map_seen": "seen", "map_unseen": "unseen"}


def panel(title: str, rows: list[dict[str, str]], figure: str) -> Plot:
    points = defaultdict(list)
    for row in rows:
        name = (CODES if row["bits"] else QUANTISED).get(row["method"])
        points[name].append([float(row[column] or 0) for column in ("bytes", figure, f"{figure}_std")])
    names = [name for name in (*QUANTISED.values(), *CODES.values()) if name in points]
    floats = {f"floats, {int(row['bytes']):,} bytes": float(row[figure]) for row in rows if row["method"] == "sum"}
    lines = {name: Line.through(points[name]) for name in names}
    return Plot(title, "bytes for each image", title, lines, floats, log_x=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("reports", type=Path, nargs="+")
    parser.add_argument("plot", type=Path)
    options = parser.parse_args()
    panels = []
    for report in options.reports:
        with report.open(encoding="utf-8", newline="") as file:
            rows = list(csv.DictReader(file))
        for figure, kind in FIGURES.items():
            if rows[0].get(figure):
                panels.append(panel(f"mAP: {report.resolve().parent.name}, {kind} classes", rows, figure))
    options.plot.write_bytes(draw(panels)["svg"])


if __name__ == "__main__":
    main()
