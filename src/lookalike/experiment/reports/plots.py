"""Line plots, for pages and as files. Lines differ in their markers and dashes, so they also read in grey."""

import io
import math
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lookalike.files import replacing
from lookalike.terminal import printable

_MARKERS = "osD^vPX*<>h"
_DASHES = ("-", "--", "-.", ":")
_MOST_TICKS, _MOST_MARKERS = 9, 12
_CHARACTERS_A_PLOT = 56
_STYLE: Any = {"text.parse_math": False, "svg.hashsalt": "lookalike", "font.size": 9, "pdf.fonttype": 42}
_WITHOUT_DATE = {"svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None}}


@dataclass(frozen=True)
class Line:
    """Lines of one `family`, such as a method at several lengths, share a colour."""

    x: Sequence[float]
    y: Sequence[float]
    spread: Sequence[float] | None = None
    family: str | None = None

    @classmethod
    def through(cls, points: Iterable[Sequence[float]]) -> "Line":
        """Each point is x, y and the spread of y."""
        x, y, spread = zip(*sorted(map(tuple, points)), strict=True)
        return cls(x, y, spread)


@dataclass(frozen=True, eq=False)
class Plot:
    """
    Attributes:
        references: values to compare with, each a thin line across the plot.
        subject: starts the names of its files.
    """

    title: str
    x_label: str
    y_label: str
    lines: Mapping[str, Line]
    references: Mapping[str, float] = field(default_factory=dict)
    log_x: bool = False
    unit_y: bool = False
    subject: str = ""


def write_plots(folder: Path, plots: Sequence[Plot]) -> dict[Plot, bytes]:
    """Writes each plot into `folder/plots` as SVG and PDF, and returns the SVG. A line looks the same in all."""
    drawn, taken = {}, Counter[str]()
    for plot in plots:
        (folder / "plots").mkdir(exist_ok=True)
        name = "-".join(re.findall(r"[a-z0-9]+", f"{plot.subject[:60]} {plot.title}".lower()))
        taken[name] += 1
        name += f"-{taken[name]}" if taken[name] > 1 else ""
        images = draw([plot], among=plots)
        for suffix, image in images.items():
            with replacing(folder / "plots" / f"{name}.{suffix}") as file:
                file.write(image)
        drawn[plot] = images["svg"]
    return drawn


def draw(plots: Sequence[Plot], among: Sequence[Plot] = ()) -> dict[str, bytes]:
    """Plots side by side with one legend, by file suffix. Their lines look as they do in the plots of `among`."""
    styles = _styles([*among, *plots])
    labels = {name: textwrap.fill(printable(name), _CHARACTERS_A_PLOT) for plot in plots for name in plot.lines if name}
    columns = max(_CHARACTERS_A_PLOT * len(plots) // (max(map(len, labels), default=0) + 10), 1)
    legend_lines = math.ceil(sum(label.count("\n") + 1 for label in labels.values()) / columns)
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(max(3.7 * len(plots), 4.2), 2.9 + 0.21 * legend_lines), layout="constrained")
        handles = {}
        for axes, plot in zip(figure.subplots(1, len(plots), squeeze=False)[0], plots, strict=True):
            for name, line in plot.lines.items():
                every = math.ceil(len(line.x) / _MOST_MARKERS)
                handles[name] = axes.errorbar(line.x, line.y, line.spread, markevery=every, capsize=2, **styles[name])[
                    0
                ]
            _label_axes(axes, plot)
        if labels:
            shown = [handles[name] for name in labels]
            figure.legend(
                shown, labels.values(), loc="outside lower left", frameon=False, ncols=columns, handlelength=3
            )
        return {suffix: _saved(figure, suffix) for suffix in _WITHOUT_DATE}


def _styles(plots: Iterable[Plot]) -> dict[str, dict[str, Any]]:
    families = {
        name: name if line.family is None else line.family for plot in plots for name, line in plot.lines.items()
    }
    colours = list(dict.fromkeys(families.values()))
    return {
        name: {
            "color": f"C{colours.index(family) % 10}",
            "marker": _MARKERS[number % len(_MARKERS)],
            "linestyle": _DASHES[number % len(_DASHES)],
            "markersize": 5,
        }
        for number, (name, family) in enumerate(families.items())
    }


def _label_axes(axes: Axes, plot: Plot) -> None:
    for name, value in plot.references.items():
        axes.axhline(value, color="0.3", linewidth=0.7)
        axes.annotate(name, (0.02, value), (0, 3), axes.get_yaxis_transform(), "offset points", color="0.3")
    axes.set(xlabel=plot.x_label, ylabel=plot.y_label, ylim=(0, 1.03) if plot.unit_y else None)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    xs = sorted({x for line in plot.lines.values() for x in line.x})
    if plot.log_x:
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.locator_params("x", numticks=_MOST_TICKS)
        if xs and xs[-1] < 4 * xs[0]:
            axes.set_xticks(xs)  # there would be one power of two, or none
    elif all(float(x).is_integer() for x in xs):
        axes.locator_params("x", integer=True)


def _saved(figure: Figure, suffix: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=suffix, metadata=_WITHOUT_DATE[suffix])
    return buffer.getvalue()
