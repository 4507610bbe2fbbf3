"""A sweep's report: for each comparable set of runs its answer, its table and its plots."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lookalike.errors import LookalikeError
from lookalike.experiment.reports.across import AcrossData, across_data
from lookalike.experiment.reports.answer import Answer, answer
from lookalike.experiment.reports.comparison import TOO_FEW_SEEDS, Comparison, Variant, compare
from lookalike.experiment.reports.latex import latex_tables
from lookalike.experiment.reports.plots import Plot, write_plots
from lookalike.experiment.reports.side_by_side import SideBySide, side_by_side
from lookalike.experiment.reports.summary import RunSummary
from lookalike.experiment.reports.sweep_plots import sweep_plots
from lookalike.experiment.reports.tables import TITLES, markdown_table, markdown_text, write_csv
from lookalike.files import write_text
from lookalike.pages import write_page
from lookalike.terminal import note, say, say_wrapped, show_table, some_of

_SCORE = re.compile(r"(val_|untrained_val_)?map(_.+)?|(precision|recall|hit)_(at|within)_.+|r_precision|ns_score")

_SCORES = (
    *("map", "map_all_queries", "map_seen", "map_unseen", "map_easy", "map_hard", "map_tie_aware"),
    *("ns_score", "precision_at_1", "untrained_val_map", "val_map"),
)
_COSTS = {"bytes_per_image": "{:,.0f}", "search_ms": "{:.3f}", "images_per_second": "{:,.0f}"}
_TITLES = TITLES | {"images_per_second": "images/s"}
_IN_THE_TERMINAL = (
    *("run", "difference"),
    *(TITLES[name] for name in ("map", "map_unseen", "ns_score", "untrained_val_map", "val_map", "bytes_per_image")),
)
_EXPLANATION = (
    "Figures are means over seeds, ± their standard deviation. A difference is in test mAP, "
    "with a 95% interval over the queries and the seeds."
)


def write_sweep_csv(path: Path, comparisons: Sequence[Comparison], runs: Sequence[RunSummary]) -> None:
    rows = [_row(variant, comparison) for comparison in comparisons for variant in comparison.variants]
    rows += [
        {"run": run.name, "method": run.method, "state": run.state, "cause": run.error}
        for run in runs
        if run.state != "finished"
    ]
    header = list(dict.fromkeys(column for row in rows for column in row))
    write_csv(path, header, ([row.get(column) for column in header] for row in rows))


def _row(variant: Variant, comparison: Comparison) -> dict[str, Any]:
    row: dict[str, Any] = {"run": variant.title, "method": variant.runs[0].method}
    for column, figure in {"bits": "num_bits", "bytes": "bytes_per_image"}.items():
        row[column] = round(variant.mean(figure)) if variant.has(figure) else None
    row |= {"state": "finished", "data": comparison.title, "seeds": len(variant.runs)}
    row |= {"best": variant is comparison.best, "marks": "; ".join(variant.caveats)}
    for figure in variant.runs[0].metrics:
        if _SCORE.fullmatch(figure) and variant.has(figure):
            row |= {figure: variant.mean(figure), f"{figure}_std": variant.spread(figure)}
    costs = filter(variant.has, ("num_bits", *_COSTS))
    row |= {figure: variant.mean(figure) for figure in costs}
    differences = {
        "difference": comparison.differences.get(variant),
        "difference_unseen": comparison.unseen_differences.get(variant),
        "difference_at_equal_length": comparison.differences_at_equal_length.get(variant),
    }
    for name, difference in differences.items():
        row |= dict(
            zip((name, f"{name}_low", f"{name}_high"), difference[:3] if difference else [None] * 3, strict=True)
        )
    return row | {"too_few_seeds": variant.lacks_seeds}


@dataclass(frozen=True)
class _Section:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    answer: Answer | None = None
    best_row: int | None = None
    plots: Sequence[Plot] = ()
    side_by_side: SideBySide | None = None
    has_figures: bool = True


def write_sweep_report(
    folder: Path,
    runs: Sequence[RunSummary],
    page: str = "report.html",
    reference: str | None = None,
    names: Mapping[str, str] | None = None,
) -> None:
    """Writes the page, its plots, and report.md, .csv and .tex into `folder`, and shows the tables in the terminal."""
    comparisons, across = compare(runs, reference, names), across_data(runs, names)
    _check_names(comparisons, reference, names or {})
    sections = [*([_across_section(across)] if across else []), *(_section(each, folder) for each in comparisons)]
    if gaps := [[run.name, run.state, run.error or ""] for run in runs if run.state != "finished"]:
        sections.append(_Section("Runs without a result", ["run", "state", "cause"], gaps, has_figures=False))

    for section in sections:
        _show(section)
    write_text(folder / "report.md", "\n".join([*map(_markdown, sections), _EXPLANATION + "\n"]))
    write_text(folder / "report.tex", latex_tables(comparisons, across))
    write_sweep_csv(folder / "report.csv", comparisons, runs)
    finished = [run.name for run in runs if run.state == "finished"]
    content = {"title": folder.resolve().name, "sections": sections, "explanation": _EXPLANATION, "runs": finished}
    drawn = write_plots(folder, [plot for section in sections for plot in section.plots])
    write_page(folder / page, "sweep.html", content | {"drawn": drawn})
    say(f"\nReport: {folder / page}")


def _check_names(comparisons: Sequence[Comparison], reference: str | None, names: Mapping[str, str]) -> None:
    variants = [variant for comparison in comparisons for variant in comparison.variants]
    if reference and not any(comparison.references for comparison in comparisons):
        rows = some_of(list(dict.fromkeys(f"'{variant.title}'" for variant in variants)) or ["none"])
        raise LookalikeError(
            f"No row is called {reference}. Give --reference a method, a run's folder or a row: {rows}."
        )
    if unused := [key for key in names if not any(variant.is_called(key) for variant in variants)]:
        note(f"--names has {some_of(unused)}, which no row here is called.")
    for comparison in comparisons if names else ():
        titles = [variant.title for variant in comparison.variants]
        if twice := next((title for title in titles if titles.count(title) > 1), None):
            raise LookalikeError(f"--names calls two rows {twice}. Give each its own name.")


def _across_section(across: AcrossData) -> _Section:
    def cell(variant: Variant) -> str:
        return variant.text("map") + "".join(f" ({across.caveats.index(caveat) + 1})" for caveat in variant.caveats)

    rows = [
        [name, *(cell(row[data]) if data in row else "" for data in across.columns)]
        for name, row in across.rows.items()
    ]
    notes = [f"({number}) {caveat}." for number, caveat in enumerate(across.caveats, 1)]
    return _Section("mAP on each data set", ["run", *across.columns], rows, notes)


def _section(comparison: Comparison, folder: Path) -> _Section:
    variants, scores, best = comparison.variants, comparison.shown(_SCORES), comparison.best
    differences = {"difference": comparison.differences, "on unseen classes": comparison.unseen_differences}
    differences["at equal length"] = comparison.differences_at_equal_length
    if len({variant.length for variant in variants}) < 2:
        del differences["at equal length"]
    differences = {title: column for title, column in differences.items() if column}

    costs = comparison.shown(_COSTS)

    def name(variant: Variant) -> str:
        numbers = "".join(f" ({comparison.caveats.index(caveat) + 1})" for caveat in variant.caveats)
        return variant.title + numbers + (" ★" if variant is best else "")

    rows = [
        [
            name(variant),
            str(len(variant.runs)),
            *map(variant.text, scores),
            *(_COSTS[cost].format(variant.mean(cost)) if variant.has(cost) else "" for cost in costs),
            *(str(column.get(variant, "")) for column in differences.values()),
        ]
        for variant in variants
    ]
    header = ["run", "seeds", *(_TITLES[figure] for figure in [*scores, *costs]), *differences]
    notes, best_row = _notes(comparison, "at equal length" in differences), variants.index(best) if best else None
    return _Section(
        comparison.title,
        header,
        rows,
        notes,
        answer(comparison, folder),
        best_row,
        sweep_plots(comparison),
        side_by_side(comparison, folder),
    )


def _notes(comparison: Comparison, by_length: bool) -> list[str]:
    notes = [f"({number}) {caveat}." for number, caveat in enumerate(comparison.caveats, 1)]
    if comparison.baseline and comparison.differences:
        notes.append(f"Differences are from {comparison.baseline.title}.")
    if by_length:
        among = "reference" if comparison.references else "best row" if comparison.best else "first row"
        notes.append(f"At equal length, they are from the {among} of that length.")
    if any(difference.lacks_seeds for difference in comparison.differences.values()):
        notes.append(TOO_FEW_SEEDS)
    if any(variant.class_bytes for variant in comparison.variants):
        notes.append("A code's length leaves out HDSH's classes, which its bytes include.")
    open_set = comparison.shown(["map_seen", "map_unseen"])
    if comparison.best and open_set and not comparison.best.has("val_map_unseen"):
        notes.append("Validation has no unseen classes. To choose for those too, set data.val_class_fraction=0.2.")
    first = comparison.variants[0].runs[0].metrics
    if "chance" in first:
        notes.append(f"Chance level: {first['chance']:.3f}.")
    return [*notes, *first["provenance"]["data_notes"]]


def _show(section: _Section) -> None:
    say(f"\n{section.title}")
    header, rows = section.header, section.rows
    if section.answer:  # the whole table is wider than a window
        shown = [column for column, title in enumerate(header) if title in _IN_THE_TERMINAL]
        header = [header[column].replace(", ", ",\n") for column in shown]
        rows = [[row[column].partition(" ± ")[0] if column else row[0] for column in shown] for row in rows]
    show_table(header, rows)
    for text in section.notes:
        say_wrapped(text)
    if section.answer:
        say("")
        for text in section.answer.sentences:
            say_wrapped(text)
        say(f"  {section.answer.command}".rstrip())


def _markdown(section: _Section) -> str:
    lead = ""
    if section.answer:
        lead = "".join(f"{markdown_text(text)}\n\n" for text in section.answer.sentences)
        lead += f"    {' '.join(section.answer.command.splitlines())}\n\n" * bool(section.answer.command)
    notes = "".join(f"\n{markdown_text(text)}\n" for text in section.notes)
    return f"## {markdown_text(section.title)}\n\n{lead}{markdown_table(section.header, section.rows)}{notes}"
