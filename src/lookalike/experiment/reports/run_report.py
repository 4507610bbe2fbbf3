"""One run's report.html."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lookalike.experiment.reports.examples import Strip
from lookalike.experiment.reports.plots import Line, Panel, line_plot
from lookalike.experiment.reports.tables import TITLES, figure_text, flattened, headline
from lookalike.pages import write_page


@dataclass(frozen=True)
class RunReport:
    title: str
    metrics: Mapping[str, Any]  # as in metrics.json
    epochs: Sequence[Mapping[str, float]] = ()
    precision_recall: Line | None = None
    strips: Sequence[Strip] = ()
    bit_shares: Sequence[float] = ()
    worst_classes: Sequence[Strip] = ()
    confused_classes: Sequence[Strip] = ()

    @property
    def figures(self) -> dict[str, float]:
        return {name: value for name, value in self.metrics.items() if type(value) in (int, float)}

    def write(self, path: Path) -> None:
        plots = {}
        if self.precision_recall:
            panel = Panel("precision", {"": self.precision_recall})
            plots["Precision and recall"] = line_plot("recall", [panel], unit_y=True)
        panels = [self._curves("train/", "loss"), self._curves("val/", "validation mAP")]
        if any(panel.lines for panel in panels):
            plots["Training"] = line_plot("epoch", [panel for panel in panels if panel.lines])
        if curves := self.metrics["provenance"].get("blend_curves"):
            lines = {TITLES[name]: Line(curves["share"], curves[name]) for name in curves if name != "share"}
            plots["The trial that chose the blend"] = line_plot(
                "trained weights' share", [Panel("held-out mAP", lines)]
            )
        content = {
            "title": self.title,
            "metrics": self.metrics,
            "headline": headline(self.metrics),
            "plots": plots,
            "strips": self.strips,
            "worst_classes": self.worst_classes,
            "confused_classes": self.confused_classes,
            "figures": {name: figure_text(value) for name, value in self.figures.items()},
            "provenance": flattened(self.metrics["provenance"]),
        }
        write_page(path, "run.html", content)

    def _curves(self, prefix: str, y_label: str) -> Panel:
        lines = {}
        for name in sorted({name for epoch in self.epochs for name in epoch if name.startswith(prefix)}):
            if len(logged := [epoch for epoch in self.epochs if name in epoch]) > 1:
                lines[name] = Line([epoch["epoch"] for epoch in logged], [epoch[name] for epoch in logged])
        untrained = self.metrics.get("untrained_val_map") if prefix == "val/" else None
        return Panel(y_label, lines, {} if untrained is None else {"untrained": untrained})
