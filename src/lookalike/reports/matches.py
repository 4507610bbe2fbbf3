"""Matches between two photos, drawn as lines."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

_GAP = 10
_PANEL_INCHES = 5.5


def draw_matches(path: Path, first: Image.Image, second: Image.Image, matches: Mapping[str, np.ndarray]) -> None:
    """One panel for each kind of feature, with the first photo above the second."""
    top = first.height + _GAP
    canvas = Image.new("RGB", (max(first.width, second.width), top + second.height), "white")
    canvas.paste(first)
    canvas.paste(second, (0, top))
    height = _PANEL_INCHES * canvas.height / canvas.width + 0.4
    figure = Figure(figsize=(_PANEL_INCHES * len(matches), height), layout="constrained")
    for axes, (kind, rows) in zip(figure.subplots(1, len(matches), squeeze=False)[0], matches.items(), strict=True):
        axes.imshow(canvas)
        for x, y, other_x, other_y in rows:
            axes.plot([x, other_x], [y, other_y + top], marker="o", markersize=4, linewidth=1.2)
        axes.set_title(f"{kind}: {len(rows)} closest", parse_math=False)
        axes.set_axis_off()
    figure.savefig(path)
