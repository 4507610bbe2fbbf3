"""One run's report.html."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lookalike.experiment.reports.examples import Strip
from lookalike.experiment.reports.plots import Line, Plot, write_plots
from lookalike.experiment.reports.tables import TITLES, figure_text, flattened, headline
from lookalike.pages import write_page

# By its name in metrics.json, each curve's title and the name of its x values.
PRECISION_CURVES = {"precision_recall": ("Precision and recall", "recall"), "precision_by_n": ("Precision at N", "n")}


def precision_plot(name: str, lines: Mapping[str, Line]) -> Plot:
    title, x_name = PRECISION_CURVES[name]
    return Plot(
        title, "first N hits" if x_name == "n" else x_name, "precision", lines, log_x=x_name == "n", unit_y=True
    )


@dataclass(frozen=True)
class RunReport:
    """
    Attributes:
        metrics: as in metrics.json.
        links: the addresses of other pages and files, by their text.
    """

    title: str
    metrics: Mapping[str, Any]
    epochs: Sequence[Mapping[str, float]] = ()
    strips: Sequence[Strip] = ()
    bit_shares: Sequence[float] = ()
    worst_classes: Sequence[Strip] = ()
    links: Mapping[str, str] = field(default_factory=dict)

    @property
    def figures(self) -> dict[str, float]:
        return {name: value for name, value in self.metrics.items() if type(value) in (int, float)}

    def write(self, path: Path) -> None:
        content = {
            "title": self.title,
            "links": self.links,
            "metrics": self.metrics,
            "headline": headline(self.metrics),
            "plots": write_plots(path.parent, [plot for plot in self._plots() if plot.lines]),
            "strips": self.strips,
            "worst_classes": self.worst_classes,
            "figures": {name: figure_text(value) for name, value in self.figures.items()},
            "provenance": flattened(self.metrics["provenance"]),
        }
        write_page(path, "run.html", content)

    def _plots(self) -> Iterator[Plot]:
        for name, (_, x_name) in PRECISION_CURVES.items():
            if curve := self.metrics.get(name):
                yield precision_plot(name, {"": Line(curve[x_name], curve["precision"])})
        yield Plot("Training loss", "epoch", "loss", self._curves("train/"))
        untrained = {"untrained": self.metrics["untrained_val_map"]} if "untrained_val_map" in self.metrics else {}
        yield Plot("Validation mAP", "epoch", "mAP", self._curves("val/"), untrained)
        if curves := self.metrics["provenance"].get("blend_curves"):
            lines = {TITLES[name]: Line(curves["share"], curves[name]) for name in curves if name != "share"}
            yield Plot("The trial that chose the blend", "trained weights' share", "held-out mAP", lines)

    def _curves(self, prefix: str) -> dict[str, Line]:
        lines = {}
        for name in sorted({name for epoch in self.epochs for name in epoch if name.startswith(prefix)}):
            if len(logged := [epoch for epoch in self.epochs if name in epoch]) > 1:
                lines[name] = Line([epoch["epoch"] for epoch in logged], [epoch[name] for epoch in logged])
        return lines
