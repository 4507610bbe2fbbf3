"""A sweep's report: one table for each comparable set of runs, in four forms, and its plots."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lookalike.reports.pages import write_page
from lookalike.reports.plots import Line, Panel, line_plot
from lookalike.reports.sweep import Comparison, RunSummary, Variant, compare, paired_difference
from lookalike.reports.tables import TITLES, markdown_table, markdown_text, write_csv
from lookalike.terminal import say, show_table

_SCORES = ("map", "map_seen", "map_unseen", "map_easy", "map_hard", "map_tie_aware", "ns_score", "val_map")
_COSTS = {"bytes_per_image": "bytes", "images_per_second": "images/s"}
_LENGTH_KEYS = ("model.num_bits", "model.dim")
_EXPLANATION = (
    "Figures are means over seeds, ± their standard deviation. A difference is in test mAP, "
    "with a 95% paired bootstrap interval over the queries."
)


@dataclass(frozen=True)
class _Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()


def write_sweep_report(folder: Path, runs: Sequence[RunSummary]) -> None:
    """Writes report.md, report.csv and report.html into `folder`, and shows the tables in the terminal."""
    comparisons = compare(runs)
    differences = [_differences(comparison) for comparison in comparisons]
    tables = list(map(_table, comparisons, differences))
    plots = list(map(_plots, comparisons))
    if gaps := [[run.name, run.state, run.error or ""] for run in runs if run.state != "finished"]:
        tables.append(_Table("Runs without a result", ["run", "state", "cause"], gaps))
        plots.append({})

    for table in tables:
        say(f"\n{table.title}")
        show_table(table.header, table.rows)
        for text in table.notes:
            say(text)
    (folder / "report.md").write_text("\n".join([*map(_markdown, tables), _EXPLANATION + "\n"]), "utf-8", "replace")
    _write_csv(folder / "report.csv", comparisons, differences, runs)
    sections = list(zip(tables, plots, strict=True))
    finished = [run.name for run in runs if run.state == "finished"]
    content = {"title": folder.resolve().name, "sections": sections, "explanation": _EXPLANATION, "runs": finished}
    write_page(folder / "report.html", "sweep.html", content)
    say(f"\nReport: {folder / 'report.html'}")


Difference = tuple[float, float, float] | None


def _baseline(comparison: Comparison) -> Variant:
    return comparison.best or comparison.variants[0]


def _differences(comparison: Comparison) -> list[Difference]:
    baseline = _baseline(comparison)
    return [
        paired_difference(variant.by_query(), baseline.by_query())
        if variant is not baseline and variant.has("map") and baseline.has("map")
        else None
        for variant in comparison.variants
    ]


def _name(variant: Variant) -> str:
    return variant.name() or variant.runs[0].name


def _shown_scores(variants: Sequence[Variant]) -> list[str]:
    present = [score for score in _SCORES if any(variant.has(score) for variant in variants)]
    split = "map_seen" in present and "map_unseen" in present
    return [score for score in present if split or score not in ("map_seen", "map_unseen")]


def _table(comparison: Comparison, differences: Sequence[Difference]) -> _Table:
    variants, scores = comparison.variants, _shown_scores(comparison.variants)
    marks = list(dict.fromkeys(mark for variant in variants for mark in variant.runs[0].metrics["marks"]))

    def score(variant: Variant, figure: str) -> str:
        spread = f" ± {variant.spread(figure):.3f}" if len(variant.runs) > 1 else ""
        return f"{variant.mean(figure):.3f}{spread}"

    rows = [
        [
            _name(variant) + "".join(f" ({marks.index(mark) + 1})" for mark in variant.runs[0].metrics["marks"]),
            str(len(variant.runs)),
            *(score(variant, figure) if variant.has(figure) else "" for figure in scores),
            *(f"{variant.mean(cost):,.0f}" if variant.has(cost) else "" for cost in _COSTS),
            "{:+.3f} ({:+.3f} to {:+.3f})".format(*difference) if difference else "",
        ]
        for variant, difference in zip(variants, differences, strict=True)
    ]
    first = variants[0].runs[0].metrics
    notes = [f"({number}) {mark}." for number, mark in enumerate(marks, 1)]
    if comparison.best:
        run = max(comparison.best.runs, key=lambda run: run.metrics["val_map"])
        notes.append(f"Best by validation: {_name(comparison.best)}, in {run.name}. Differences are from it.")
        if "map_unseen" in scores and not comparison.best.has("val_map_unseen"):
            notes.append("Validation has no unseen classes. To choose for those too, set data.val_class_fraction=0.2.")
    else:
        notes.append("No run has a validation figure, so none is chosen. Differences are from the first row.")
    if "chance" in first:
        notes.append(f"Chance level: {first['chance']:.3f}.")
    header = ["run", "seeds", *(TITLES[figure] for figure in scores), *_COSTS.values(), "difference"]
    return _Table(comparison.title, header, rows, [*notes, *first["provenance"]["data_notes"]])


def _plots(comparison: Comparison) -> dict[str, bytes]:
    figures = [figure for figure in _shown_scores(comparison.variants) if figure in _SCORES[:3]]
    plots = {}
    for x_figure, x_label in {"num_bits": "bits", "bytes_per_image": "bytes for each image"}.items():
        series = defaultdict(list)
        for variant in comparison.variants:
            if variant.has(x_figure):
                series[variant.name(without=_LENGTH_KEYS)].append(variant)
        if figures and sum(map(len, series.values())) > 1:
            panels = [
                Panel(TITLES[figure], {name: _line(members, x_figure, figure) for name, members in series.items()})
                for figure in figures
            ]
            plots[f"mAP against {x_label}"] = line_plot(x_label, panels, log_x=True)
    return plots


def _line(variants: Sequence[Variant], x_figure: str, figure: str) -> Line:
    points = sorted((v.mean(x_figure), v.mean(figure), v.spread(figure)) for v in variants if v.has(figure))
    return Line(*([point[axis] for point in points] for axis in range(3)))


def _markdown(table: _Table) -> str:
    notes = "".join(f"\n{markdown_text(text)}\n" for text in table.notes)
    return f"## {markdown_text(table.title)}\n\n{markdown_table(table.header, table.rows)}{notes}"


def _write_csv(
    path: Path,
    comparisons: Sequence[Comparison],
    differences: Sequence[Sequence[Difference]],
    runs: Sequence[RunSummary],
) -> None:
    rows: list[dict[str, Any]] = []
    for comparison, of_variants in zip(comparisons, differences, strict=True):
        for variant, difference in zip(comparison.variants, of_variants, strict=True):
            row = {"run": _name(variant), "state": "finished", "data": comparison.title, "seeds": len(variant.runs)}
            row |= {"best": variant is comparison.best, "marks": "; ".join(variant.runs[0].metrics["marks"])}
            for figure in filter(variant.has, _SCORES):
                row |= {figure: variant.mean(figure), f"{figure}_std": variant.spread(figure)}
            row |= {figure: variant.mean(figure) for figure in ("num_bits", *_COSTS) if variant.has(figure)}
            rows.append(
                row | dict(zip(("difference", "difference_low", "difference_high"), difference or (), strict=False))
            )
    rows += [{"run": run.name, "state": run.state, "cause": run.error} for run in runs if run.state != "finished"]
    header = list(dict.fromkeys(column for row in rows for column in row))
    write_csv(path, header, ([row.get(column) for column in header] for row in rows))
