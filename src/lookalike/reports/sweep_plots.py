"""A sweep's plots: mAP against length, and the precision-recall curves."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from lookalike.reports.plots import Line, Panel, line_plot
from lookalike.reports.sweep import Comparison, Variant
from lookalike.reports.tables import TITLES

_MOST_CURVES = 10


def sweep_plots(comparison: Comparison) -> dict[str, bytes]:
    lengths = {"bytes_per_image": "bytes for each image"}
    if any(variant.class_bytes for variant in comparison.variants):
        lengths["num_bits"] = "bits"  # otherwise it would show the same again
    plots = {}
    figures = comparison.shown(["map", "map_seen", "map_unseen"])
    for x_figure, x_label in lengths.items():
        variants = [variant for variant in comparison.variants if variant.has(x_figure) and variant.has("map")]
        if len({variant.mean(x_figure) for variant in variants}) > 1:
            panels = [Panel(TITLES[figure], _lines(variants, x_figure, figure)) for figure in figures]
            plots[f"mAP against {x_label}"] = line_plot(x_label, panels, log_x=True)
    return plots | _precision_recall(comparison.variants)


def _lines(variants: Sequence[Variant], x_figure: str, figure: str) -> dict[str, Line]:
    points = defaultdict(list)
    for variant in variants:
        if variant.has(figure):
            points[variant.series].append((variant.mean(x_figure), variant.mean(figure), variant.spread(figure)))
    return {name: Line(*zip(*sorted(series), strict=True)) for name, series in points.items()}


def _precision_recall(variants: Sequence[Variant]) -> dict[str, bytes]:
    """Runs of the first release kept no curve."""
    having = [variant for variant in variants if variant.has("precision_recall")]
    lines = {}
    for variant in sorted(having, key=lambda variant: -variant.mean("map"))[:_MOST_CURVES]:
        curves = [run.metrics["precision_recall"] for run in variant.runs]
        precisions = np.mean([curve["precision"] for curve in curves], axis=0)
        lines[variant.title] = Line(curves[0]["recall"], precisions.tolist())
    share = f", for {len(lines)} of {len(variants)} rows" if len(lines) < len(variants) else ""
    panel = Panel("precision", lines)
    return {f"Precision and recall{share}": line_plot("recall", [panel], unit_y=True)} if lines else {}
