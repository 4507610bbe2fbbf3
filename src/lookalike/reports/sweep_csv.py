"""report.csv: a row for each variant with all its figures, and one for each run without a result."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lookalike.reports.sweep import Comparison, RunSummary, Variant
from lookalike.reports.tables import write_csv

_SCORE = re.compile(r"(val_|untrained_val_)?map(_.+)?|(precision|recall|hit)_(at|within)_.+|r_precision|ns_score")


def write_sweep_csv(path: Path, comparisons: Sequence[Comparison], runs: Sequence[RunSummary]) -> None:
    rows = [_row(variant, comparison) for comparison in comparisons for variant in comparison.variants]
    rows += [
        {"run": run.name, "method": run.method, "state": run.state, "cause": run.error}
        for run in runs
        if run.state != "finished"
    ]
    header = list(dict.fromkeys(column for row in rows for column in row))
    write_csv(path, header, ([row.get(column) for column in header] for row in rows))


def _row(variant: Variant, comparison: Comparison) -> dict[str, Any]:
    row: dict[str, Any] = {"run": variant.title, "method": variant.runs[0].method}
    for column, figure in {"bits": "num_bits", "bytes": "bytes_per_image"}.items():
        row[column] = round(variant.mean(figure)) if variant.has(figure) else None
    row |= {"state": "finished", "data": comparison.title, "seeds": len(variant.runs)}
    row |= {"best": variant is comparison.best, "marks": "; ".join(variant.marks)}
    for figure in variant.runs[0].metrics:
        if _SCORE.fullmatch(figure) and variant.has(figure):
            row |= {figure: variant.mean(figure), f"{figure}_std": variant.spread(figure)}
    costs = filter(variant.has, ("num_bits", "bytes_per_image", "images_per_second"))
    row |= {figure: variant.mean(figure) for figure in costs}
    differences = {
        "difference": comparison.differences.get(variant),
        "difference_at_equal_length": comparison.differences_at_equal_length.get(variant),
    }
    for name, difference in differences.items():
        row |= dict(zip((name, f"{name}_low", f"{name}_high"), difference or (None,) * 3, strict=True))
    return row
