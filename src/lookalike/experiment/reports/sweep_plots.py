"""The plots that lay a sweep's runs over each other."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from lookalike.experiment.reports.comparison import Comparison, Variant
from lookalike.experiment.reports.plots import Line, Plot
from lookalike.experiment.reports.run_report import PRECISION_CURVES, precision_plot
from lookalike.experiment.reports.tables import TITLES

_MOST_CURVES = 10


def sweep_plots(comparison: Comparison) -> list[Plot]:
    plots = [*_by_length(comparison), *_precision(comparison.variants), *_training(comparison.variants)]
    return [replace(plot, subject=comparison.variants[0].runs[0].data_name) for plot in plots if plot.lines]


def lines_by_length(variants: Sequence[Variant], x_figure: str, figure: str) -> dict[str, Line]:
    points = defaultdict(list)
    for variant in variants:
        if variant.has(figure):
            points[variant.series].append((variant.mean(x_figure), variant.mean(figure), variant.spread(figure)))
    return {name: Line.through(series) for name, series in points.items()}


def _by_length(comparison: Comparison) -> Iterator[Plot]:
    lengths = {"bytes_per_image": "bytes for each image"}
    if any(variant.class_bytes for variant in comparison.variants):
        lengths["num_bits"] = "bits"  # otherwise it would show the same again
    for x_figure, x_label in lengths.items():
        variants = [variant for variant in comparison.variants if variant.has(x_figure) and variant.has("map")]
        if len({variant.mean(x_figure) for variant in variants}) > 1:
            for figure in comparison.shown(["map", "map_seen", "map_unseen"]):
                lines = lines_by_length(variants, x_figure, figure)
                yield Plot(f"{TITLES[figure]} against {x_label}", x_label, TITLES[figure], lines, log_x=True)


def _precision(variants: Sequence[Variant]) -> Iterator[Plot]:
    """Runs of earlier releases lack one curve or both."""
    for name, (_, x_name) in PRECISION_CURVES.items():
        lines = {}
        for variant in _best([variant for variant in variants if variant.has(name)]):
            curves = [run.metrics[name] for run in variant.runs]
            precisions = np.mean([curve["precision"] for curve in curves], axis=0).tolist()
            lines[variant.title] = Line(curves[0][x_name], precisions, family=variant.series)
        plot = precision_plot(name, lines)
        yield replace(plot, title=plot.title + _share(len(lines), len(variants)))


def _training(variants: Sequence[Variant]) -> Iterator[Plot]:
    """The mean over the seeds that reached each epoch."""
    trained = [variant for variant in variants if variant.has("curves") and variant.runs[0].metrics["curves"]]
    shown = _best(trained)
    for name, (title, y_label) in {"train/loss": ("Training", "loss"), "val/map": ("Validation", "mAP")}.items():
        lines = {}
        for variant in shown:
            by_epoch = defaultdict(list)
            for epoch in (epoch for run in variant.runs for epoch in run.metrics["curves"] if name in epoch):
                by_epoch[epoch["epoch"]].append(epoch[name])
            if len(by_epoch) > 1:
                means = [float(np.mean(values)) for values in by_epoch.values()]
                lines[variant.title] = Line(list(by_epoch), means, family=variant.series)
        yield Plot(f"{title} {y_label}{_share(len(shown), len(trained))}", "epoch", y_label, lines)


def _best(variants: Sequence[Variant]) -> list[Variant]:
    """As many as one plot can show, in the table's order."""
    best = sorted(variants, key=lambda each: -each.mean("map") if each.has("map") else 0)[:_MOST_CURVES]
    return [variant for variant in variants if variant in best]


def _share(shown: int, count: int) -> str:
    return f", for {shown} of {count} rows" if shown < count else ""
