"""The plots that lay a sweep's runs over each other."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from lookalike.experiment.reports.comparison import Comparison, Variant
from lookalike.experiment.reports.plots import Line, Panel, line_plot
from lookalike.experiment.reports.tables import TITLES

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
            panels = [Panel(TITLES[figure], lines_by_length(variants, x_figure, figure)) for figure in figures]
            plots[f"mAP against {x_label}"] = line_plot(x_label, panels, log_x=True)
    return plots | _training(comparison.variants) | _precision_recall(comparison.variants)


def lines_by_length(variants: Sequence[Variant], x_figure: str, figure: str) -> dict[str, Line]:
    points = defaultdict(list)
    for variant in variants:
        if variant.has(figure):
            points[variant.series].append((variant.mean(x_figure), variant.mean(figure), variant.spread(figure)))
    return {name: Line(*zip(*sorted(series), strict=True)) for name, series in points.items()}


def _precision_recall(variants: Sequence[Variant]) -> dict[str, bytes]:
    """Runs of the first release kept no curve."""
    having = [variant for variant in variants if variant.has("precision_recall")]
    lines, best = {}, sorted(having, key=lambda variant: -variant.mean("map"))[:_MOST_CURVES]
    for variant in (each for each in having if each in best):  # in the table's order, as the colours go by it
        curves = [run.metrics["precision_recall"] for run in variant.runs]
        precisions = np.mean([curve["precision"] for curve in curves], axis=0)
        lines[variant.title] = Line(curves[0]["recall"], precisions.tolist())
    share = f", for {len(lines)} of {len(variants)} rows" if len(lines) < len(variants) else ""
    panel = Panel("precision", lines)
    return {f"Precision and recall{share}": line_plot("recall", [panel], unit_y=True)} if lines else {}


def _training(variants: Sequence[Variant]) -> dict[str, bytes]:
    """The mean over the seeds that reached each epoch."""
    trained = [variant for variant in variants if variant.has("curves") and variant.runs[0].metrics["curves"]]
    panels = []
    for name, title in {"train/loss": "training loss", "val/map": "validation mAP"}.items():
        lines = {}
        for variant in trained[:_MOST_CURVES]:
            by_epoch = defaultdict(list)
            for epoch in (epoch for run in variant.runs for epoch in run.metrics["curves"] if name in epoch):
                by_epoch[epoch["epoch"]].append(epoch[name])
            if by_epoch:
                lines[variant.title] = Line(list(by_epoch), [float(np.mean(values)) for values in by_epoch.values()])
        panels += [Panel(title, lines)] if lines else []
    share = f", for {_MOST_CURVES} of {len(trained)} rows" if len(trained) > _MOST_CURVES else ""
    return {f"Training{share}": line_plot("epoch", panels)} if panels else {}
