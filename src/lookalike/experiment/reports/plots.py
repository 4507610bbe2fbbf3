"""Line plots as SVG."""

import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import matplotlib
from matplotlib.figure import Figure

_MARKERS = "osD^v"
_MOST_TICKS = 9
_CHARACTERS_A_PANEL = 48


@dataclass(frozen=True)
class Line:
    x: Sequence[float]
    y: Sequence[float]
    spread: Sequence[float] | None = None


@dataclass(frozen=True)
class Panel:
    y_label: str
    lines: Mapping[str, Line]
    references: Mapping[str, float] = field(default_factory=dict)  # to compare with, dashed across the panel


def line_plot(x_label: str, panels: Sequence[Panel], *, log_x: bool = False, unit_y: bool = False) -> bytes:
    """Panels side by side, with one legend below them."""
    names = list(dict.fromkeys(name for panel in panels for name in panel.lines))
    columns = max(_CHARACTERS_A_PANEL * len(panels) // (max(map(len, names), default=0) + 8), 1)
    legend_height = 0.22 * math.ceil(len(names) / columns) if any(names) else 0
    with matplotlib.rc_context({"text.parse_math": False, "svg.hashsalt": "lookalike", "font.size": 9}):
        figure = Figure(figsize=(max(3.7 * len(panels), 4.2), 2.9 + legend_height), layout="constrained")
        handles = {}
        for axes, panel in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
            for name, line in panel.lines.items():
                number = names.index(name)
                marker = _MARKERS[number // 10 % len(_MARKERS)]
                handles[name] = axes.errorbar(
                    line.x, line.y, line.spread, color=f"C{number % 10}", marker=marker, markersize=4, capsize=2
                )
            for name, value in panel.references.items():
                axes.axhline(value, color="0.3", linestyle="--", linewidth=1)
                axes.annotate(name, (0.02, value), (0, 3), axes.get_yaxis_transform(), "offset points", color="0.3")
            axes.set(xlabel=x_label, ylabel=panel.y_label, ylim=(0, 1.03) if unit_y else None)
            axes.grid(alpha=0.25)
            axes.spines[["top", "right"]].set_visible(False)
            if log_x:
                axes.set_xscale("log", base=2)
                axes.xaxis.set_major_formatter("{x:g}")
                axes.locator_params("x", numticks=_MOST_TICKS)
                if (xs := sorted({x for line in panel.lines.values() for x in line.x})) and xs[-1] < 4 * xs[0]:
                    axes.set_xticks(xs)  # there would be one power of two, or none
            elif all(float(x).is_integer() for line in panel.lines.values() for x in line.x):
                axes.locator_params("x", integer=True)
        if any(names):
            figure.legend(handles.values(), handles.keys(), loc="outside lower left", frameon=False, ncols=columns)
        buffer = io.BytesIO()
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()
