"""One run's report.html."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lookalike.reports.pages import write_page
from lookalike.reports.pictures import Strip
from lookalike.reports.plots import Line, Panel, line_plot
from lookalike.reports.tables import figure_text, flattened, headline


@dataclass(frozen=True)
class RunReport:
    title: str
    metrics: Mapping[str, Any]  # as in metrics.json
    epochs: Sequence[Mapping[str, float]] = ()
    precision_recall: Line | None = None
    strips: Sequence[Strip] = ()
    bit_shares: Sequence[float] = ()

    @property
    def figures(self) -> dict[str, float]:
        return {name: value for name, value in self.metrics.items() if type(value) in (int, float)}

    def write(self, path: Path) -> None:
        plots = {}
        if self.precision_recall:
            panel = Panel("precision", {"": self.precision_recall})
            plots["Precision and recall"] = line_plot("recall", [panel], unit_y=True)
        if self.epochs:
            panels = [self._curves("train/", "loss"), self._curves("val/", "validation mAP")]
            plots["Training"] = line_plot("epoch", [panel for panel in panels if panel.lines])
        content = {
            "title": self.title,
            "metrics": self.metrics,
            "headline": headline(self.metrics),
            "plots": plots,
            "strips": self.strips,
            "figures": {name: figure_text(value) for name, value in self.figures.items()},
            "provenance": flattened(self.metrics["provenance"]),
        }
        write_page(path, "run.html", content)

    def _curves(self, prefix: str, y_label: str) -> Panel:
        lines = {}
        for name in sorted({name for epoch in self.epochs for name in epoch if name.startswith(prefix)}):
            logged = [epoch for epoch in self.epochs if name in epoch]
            lines[name] = Line([epoch["epoch"] for epoch in logged], [epoch[name] for epoch in logged])
        return Panel(y_label, lines)
