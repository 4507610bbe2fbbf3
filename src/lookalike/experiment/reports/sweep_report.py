"""A sweep's report: for each comparable set of runs its answer, its table and its plots."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lookalike.experiment.reports.across import AcrossData, across_data
from lookalike.experiment.reports.comparison import Comparison, Difference, RunSummary, Variant, compare, highest
from lookalike.experiment.reports.examples import Strip
from lookalike.experiment.reports.latex import latex_tables
from lookalike.experiment.reports.side_by_side import side_by_side
from lookalike.experiment.reports.sweep_plots import sweep_plots
from lookalike.experiment.reports.tables import TITLES, markdown_table, markdown_text, write_csv
from lookalike.files import write_text
from lookalike.pages import write_page
from lookalike.terminal import results, say, show_table

_SCORE = re.compile(r"(val_|untrained_val_)?map(_.+)?|(precision|recall|hit)_(at|within)_.+|r_precision|ns_score")

_SCORES = (
    *("map", "map_all_queries", "map_seen", "map_unseen", "map_easy", "map_hard", "map_tie_aware"),
    *("ns_score", "precision_at_1", "val_map"),
)
_COSTS = {"bytes_per_image": "bytes", "images_per_second": "images/s"}
_LEFT_TO_THE_PAGE = ("seeds", "on unseen classes", TITLES["map_tie_aware"], _COSTS["images_per_second"])
_EXPLANATION = (
    "Figures are means over seeds, ± their standard deviation. A difference is in test mAP, "
    "with a 95% paired bootstrap interval over the queries."
)


@dataclass(frozen=True)
class Answer:
    verdict: str
    figures: Sequence[tuple[str, str]]  # title and value
    command: str  # none for a module of the user's, which no index takes
    caveat: str

    @property
    def sentence(self) -> str:
        figures = ", ".join(f"{title} {value}" for title, value in self.figures)
        return " ".join(
            filter(None, [f"{self.verdict} ({figures}).", self.caveat, self.command and "To index photos with it:"])
        )


def answer(comparison: Comparison, folder: Path) -> Answer | None:
    variant = comparison.best or highest(comparison.variants, "map")
    if variant is None:
        return None
    run, caveats = max(variant.runs, key=lambda run: run.metrics.get("val_map", 0)), []
    if not comparison.best:
        caveats.append("No run has a validation figure, and the highest of several test figures is a little too high.")
    if run.config.get("choices.rerank", "null") != "null":
        caveats.append("To re-rank as it did, search with --rerank.")
    if "checkpoint" in run.config and (run.config.get("model.scoring") or run.config.get("model.threshold")):
        caveats.append("An index ranks by the checkpoint's own scoring and threshold, not by this row's.")

    scores = comparison.shown(["map", "map_seen", "map_unseen", "precision_at_1"])
    figures = [(TITLES[figure], f"{variant.mean(figure):.3f}") for figure in scores if variant.has(figure)]
    if variant.has("bytes_per_image"):
        figures.append(("bytes", f"{variant.mean('bytes_per_image'):,.0f}"))
    photos = run.config.get("data.path") if run.config.get("choices.data") in ("folder", "manifest") else None
    about = run.metrics["provenance"]
    checkpoint = run.config.get("checkpoint") or os.path.normpath(
        folder / run.name / about.get("checkpoint", "model.ckpt")
    )
    command = ["lookalike", "index", str(photos or "PHOTOS"), "photos.index", "--checkpoint", str(checkpoint)]
    verdict = f"{'Best by validation' if comparison.best else 'Highest test mAP'}: {variant.title}"
    return Answer(verdict, figures, shlex.join(command) if "weights" in about else "", " ".join(caveats))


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
    costs = filter(variant.has, ("num_bits", "bytes_per_image", "images_per_second"))
    row |= {figure: variant.mean(figure) for figure in costs}
    differences = {
        "difference": comparison.differences.get(variant),
        "difference_unseen": comparison.unseen_differences.get(variant),
        "difference_at_equal_length": comparison.differences_at_equal_length.get(variant),
    }
    for name, difference in differences.items():
        row |= dict(zip((name, f"{name}_low", f"{name}_high"), difference or (None,) * 3, strict=True))
    return row


@dataclass(frozen=True)
class _Section:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    answer: Answer | None = None
    best_row: int | None = None
    plots: dict[str, bytes] = field(default_factory=dict)
    strips: Sequence[Strip] = ()
    has_figures: bool = True


def write_sweep_report(folder: Path, runs: Sequence[RunSummary], page: str = "report.html") -> None:
    """Writes the page and report.md, .csv and .tex into `folder`, and shows the tables in the terminal."""
    comparisons, across = compare(runs), across_data(runs)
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
    write_page(folder / page, "sweep.html", content)
    say(f"\nReport: {folder / page}")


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

    def name(variant: Variant) -> str:
        numbers = "".join(f" ({comparison.caveats.index(caveat) + 1})" for caveat in variant.caveats)
        return variant.title + numbers + (" ★" if variant is best else "")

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
        comparison.title,
        header,
        rows,
        notes,
        answer(comparison, folder),
        best_row,
        sweep_plots(comparison),
        side_by_side(comparison, folder),
    )


def _difference_text(difference: Difference | None) -> str:
    return "{:+.3f} ({:+.3f} to {:+.3f})".format(*difference) if difference else ""


def _notes(comparison: Comparison, by_length: bool) -> list[str]:
    notes = [f"({number}) {caveat}." for number, caveat in enumerate(comparison.caveats, 1)]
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
        say(f"\n{section.answer.sentence}\n  {section.answer.command}".rstrip())


def _markdown(section: _Section) -> str:
    lead = ""
    if section.answer:
        lead = f"{markdown_text(section.answer.sentence)}\n\n    {' '.join(section.answer.command.splitlines())}\n\n"
    notes = "".join(f"\n{markdown_text(text)}\n" for text in section.notes)
    return f"## {markdown_text(section.title)}\n\n{lead}{markdown_table(section.header, section.rows)}{notes}"
