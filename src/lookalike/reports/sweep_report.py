"""A sweep's report: for each comparable set of runs its answer, its table and its plots."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lookalike.reports.answer import Answer, answer
from lookalike.reports.latex import latex_tables
from lookalike.reports.pages import write_page
from lookalike.reports.sweep import Comparison, Difference, RunSummary, Variant, compare
from lookalike.reports.sweep_csv import write_sweep_csv
from lookalike.reports.sweep_plots import sweep_plots
from lookalike.reports.tables import TITLES, markdown_table, markdown_text
from lookalike.terminal import results, say, show_table

_SCORES = (
    *("map", "map_all_queries", "map_seen", "map_unseen", "map_easy", "map_hard", "map_tie_aware"),
    *("ns_score", "precision_at_1", "val_map"),
)
_COSTS = {"bytes_per_image": "bytes", "images_per_second": "images/s"}
_LEFT_TO_THE_PAGE = ("seeds", TITLES["map_tie_aware"], _COSTS["images_per_second"])
_EXPLANATION = (
    "Figures are means over seeds, ± their standard deviation. A difference is in test mAP, "
    "with a 95% paired bootstrap interval over the queries."
)


@dataclass(frozen=True)
class _Section:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    answer: Answer | None = None
    best_row: int | None = None
    plots: dict[str, bytes] = field(default_factory=dict)


def write_sweep_report(folder: Path, runs: Sequence[RunSummary]) -> None:
    """Writes report.html, .md, .csv and .tex into `folder`, and shows the tables in the terminal."""
    comparisons = compare(runs)
    sections = [_section(comparison, folder) for comparison in comparisons]
    if gaps := [[run.name, run.state, run.error or ""] for run in runs if run.state != "finished"]:
        sections.append(_Section("Runs without a result", ["run", "state", "cause"], gaps))

    for section in sections:
        _show(section)
    (folder / "report.md").write_text("\n".join([*map(_markdown, sections), _EXPLANATION + "\n"]), "utf-8", "replace")
    (folder / "report.tex").write_text(latex_tables(comparisons), "utf-8")
    write_sweep_csv(folder / "report.csv", comparisons, runs)
    finished = [run.name for run in runs if run.state == "finished"]
    content = {"title": folder.resolve().name, "sections": sections, "explanation": _EXPLANATION, "runs": finished}
    write_page(folder / "report.html", "sweep.html", content)
    say(f"\nReport: {folder / 'report.html'}")


def _section(comparison: Comparison, folder: Path) -> _Section:
    variants, scores, best = comparison.variants, comparison.shown(_SCORES), comparison.best
    differences = {"difference": comparison.differences, "at equal length": comparison.differences_at_equal_length}
    if len({variant.length for variant in variants}) < 2:
        del differences["at equal length"]
    differences = {title: column for title, column in differences.items() if column}

    def name(variant: Variant) -> str:
        marks = "".join(f" ({comparison.marks.index(mark) + 1})" for mark in variant.marks)
        return variant.title + marks + (" ★" if variant is best else "")

    rows = [
        [
            name(variant),
            str(len(variant.runs)),
            *map(variant.text, scores),
            *(f"{variant.mean(cost):,.0f}" if variant.has(cost) else "" for cost in _COSTS),
            *(_difference_text(column.get(variant)) for column in differences.values()),
        ]
        for variant in variants
    ]
    header = ["run", "seeds", *(TITLES[figure] for figure in scores), *_COSTS.values(), *differences]
    notes, best_row = _notes(comparison, "at equal length" in differences), variants.index(best) if best else None
    return _Section(
        comparison.title, header, rows, notes, answer(comparison, folder), best_row, sweep_plots(comparison)
    )


def _difference_text(difference: Difference | None) -> str:
    return "{:+.3f} ({:+.3f} to {:+.3f})".format(*difference) if difference else ""


def _notes(comparison: Comparison, by_length: bool) -> list[str]:
    notes = [f"({number}) {mark}." for number, mark in enumerate(comparison.marks, 1)]
    baseline = "the best row by validation (★)" if comparison.best else "the first row"
    if comparison.differences:
        notes.append(f"Differences are from {baseline}.")
    if by_length:
        notes.append(f"At equal length, they are from the {'best' if comparison.best else 'first'} row of that length.")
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
    if section.answer and results.is_terminal:  # the whole table is wider than a window; a pipe gets it all
        shown = [column for column, title in enumerate(header) if title not in _LEFT_TO_THE_PAGE]
        header = [header[column].replace(" ", "\n", 1) for column in shown]
        rows = [[row[0], *(row[column].partition(" ")[0] for column in shown[1:])] for row in rows]
    show_table(header, rows)
    for text in section.notes:
        say(text)
    if section.answer:
        say(f"\n{section.answer.sentence}\n  {section.answer.command}")


def _markdown(section: _Section) -> str:
    lead = ""
    if section.answer:
        lead = f"{markdown_text(section.answer.sentence)}\n\n    {' '.join(section.answer.command.splitlines())}\n\n"
    notes = "".join(f"\n{markdown_text(text)}\n" for text in section.notes)
    return f"## {markdown_text(section.title)}\n\n{lead}{markdown_table(section.header, section.rows)}{notes}"
