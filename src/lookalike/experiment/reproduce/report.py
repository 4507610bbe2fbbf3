"""The report on a paper: its claims with their verdicts, and then its experiments in the paper's order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from lookalike.experiment.reports.comparison import TOO_FEW_SEEDS, Variant
from lookalike.experiment.reports.latex import plain_table
from lookalike.experiment.reports.plots import Line, Plot, write_plots
from lookalike.experiment.reports.tables import MORE_TITLES, TITLES, markdown_table, markdown_text, write_csv
from lookalike.experiment.reproduce.claims import Outcome, judge, overall
from lookalike.experiment.reproduce.paper import Claim, Experiment, Paper
from lookalike.experiment.reproduce.patches import MATCHES_PICTURE
from lookalike.files import write_text
from lookalike.pages import write_page
from lookalike.terminal import say, say_wrapped, show_table

_METHOD = (
    "A difference is in mAP, or for patches in their share, with a 95% interval over the queries and the seeds. "
    "A claim does not hold if any benchmark "
    "clearly speaks against it, and holds if none does and one clearly speaks for it."
)


@dataclass(frozen=True)
class Findings:
    """
    Attributes:
        present: the benchmarks that were run.
        variants: the finished runs, by benchmark and row.
        left_out: the other benchmarks, with the reason.
        failures: the folders of the jobs that failed, with the reason.
        typed: the user's keys, which change the paper's recipe.
    """

    paper: Paper
    present: Sequence[str]
    variants: Mapping[tuple[str, str], Variant]
    left_out: Mapping[str, str]
    failures: Mapping[str, str]
    typed: Sequence[str]

    def on(self, benchmark: str) -> dict[str, Variant]:
        return {row: variant for (name, row), variant in self.variants.items() if name == benchmark}

    def title(self, benchmark: str) -> str:
        is_part = any(variant.runs[0].metrics["partial"] for variant in self.on(benchmark).values())
        return self.paper.benchmarks[benchmark].title + " (part)" * is_part

    def outcomes(self, experiment: Experiment, claim: Claim) -> dict[str, Outcome]:
        judged = {each: judge(claim, self.on(each)) for each in claim.benchmarks or experiment.benchmarks}
        return {benchmark: outcome for benchmark, outcome in judged.items() if outcome}


class Table(NamedTuple):
    title: str
    text: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def write_report(folder: Path, findings: Findings) -> None:
    """Writes report.html, .md, .csv and .tex, claims.csv and plots/, and shows the verdicts in the terminal."""
    paper, claims, notes = findings.paper, _claims_table(findings), _notes(findings)
    tables = [_table(findings, experiment) for experiment in paper.experiments]
    plots = [_plots(findings, experiment) for experiment in paper.experiments]
    drawn = write_plots(folder, [plot for each in plots for plot in each])
    sections = [
        {"table": table, "plots": {plot: drawn[plot] for plot in own}, "pictures": _pictures(folder, findings, each)}
        for table, own, each in zip(tables, plots, paper.experiments, strict=True)
    ]
    runs = [run.name for variant in findings.variants.values() for run in variant.runs if "map" in run.metrics]
    content = {"title": f"{paper.title}, reproduced", "citation": paper.citation, "claims": claims, "notes": notes}
    write_page(folder / "report.html", "paper.html", content | {"sections": sections, "runs": runs})

    tables = [claims, *(table for table in tables if table.rows)]
    parts = [f"## {table.title}\n\n{table.text}\n\n{markdown_table(table.header, table.rows)}" for table in tables]
    listed = "".join(f"- {markdown_text(text)}\n" for text in notes)
    write_text(folder / "report.md", "\n".join([f"# {content['title']}\n\n{listed}", *parts]))
    latex = [plain_table(f"{table.title}. {table.text}", table.header, table.rows) for table in tables]
    write_text(folder / "report.tex", "\n".join(["% Needs \\usepackage{booktabs, adjustbox}.\n", *latex]))
    _write_csv_files(folder, findings)

    say(f"\n{content['title']}")
    show_table(claims.header[:2], [row[:2] for row in claims.rows])
    for text in notes:
        say_wrapped(text)
    say(f"\nReport: {folder / 'report.html'}")


def _claims_table(findings: Findings) -> Table:
    judged = [(claim, findings.outcomes(each, claim)) for each in findings.paper.experiments for claim in each.claims]
    columns = [each for each in findings.present if any(each in outcomes for _, outcomes in judged)]
    rows = [
        [
            claim.text,
            overall(list(outcomes.values())),
            *(outcomes[each].evidence if each in outcomes else "" for each in columns),
        ]
        for claim, outcomes in judged
    ]
    few_seeds = f" {TOO_FEW_SEEDS}" if any("†" in cell for row in rows for cell in row) else ""
    return Table("The paper's claims", _METHOD + few_seeds, ["Claim", "Verdict", *map(findings.title, columns)], rows)


def _columns(findings: Findings, experiment: Experiment) -> list[tuple[str, str]]:
    """Each column's benchmark and figure."""
    benchmarks = {name: findings.paper.benchmarks[name] for name in experiment.benchmarks if name in findings.present}
    return [(name, figure) for name, each in benchmarks.items() for figure in experiment.figures or [each.figure]]


def _table(findings: Findings, experiment: Experiment) -> Table:
    columns, titles = _columns(findings, experiment), TITLES | MORE_TITLES
    header = ["Method", *(f"{findings.title(benchmark)}: {titles[figure]}" for benchmark, figure in columns)]
    rows = []
    for row in experiment.rows if columns else ():
        cells = [findings.variants.get((benchmark, row)) for benchmark, _ in columns]
        texts = [cell.text(figure) if cell else "failed" for cell, (_, figure) in zip(cells, columns, strict=True)]
        rows.append([findings.paper.rows[row].title, *texts])
    return Table(experiment.title, experiment.text, header, rows)


def _plots(findings: Findings, experiment: Experiment) -> list[Plot]:
    plots = []
    for benchmark, figure in _columns(findings, experiment) if experiment.plot else ():
        assert experiment.plot is not None
        variants, lines = findings.on(benchmark), dict[str, Line]()
        for name, rows in experiment.plot["lines"].items():
            points = [
                (x, variants[row].mean(figure), variants[row].spread(figure))
                for x, row in rows.items()
                if row in variants
            ]
            lines |= {name: Line.through(points)} if points else {}
        title = f"{findings.title(benchmark)}: {TITLES[figure]} against {experiment.plot['x']}"
        plots += [Plot(title, experiment.plot["x"], TITLES[figure], lines, log_x=True)] if lines else []
    return plots


def _pictures(folder: Path, findings: Findings, experiment: Experiment) -> dict[str, bytes]:
    """The drawn matches of the rows that count patches."""
    cells = [(row, findings.variants.get((each, row))) for each in experiment.benchmarks for row in experiment.rows]
    files = {
        findings.paper.rows[row].title: folder / cell.runs[0].name / MATCHES_PICTURE for row, cell in cells if cell
    }
    return {title: file.read_bytes() for title, file in files.items() if file.exists()}


def _notes(findings: Findings) -> list[str]:
    paper = findings.paper
    notes = [f"The paper's recipe was changed by: {' '.join(findings.typed)}."] if findings.typed else []
    for name in findings.present:
        runs = [variant.runs[0] for variant in findings.on(name).values() if "map" in variant.runs[0].metrics]
        if not runs:
            continue
        first, benchmark = runs[0], paper.benchmarks[name]
        facts = [f"{first.metrics['num_queries']:,} queries, {first.metrics['gallery_size']:,} gallery images"]
        if benchmark.stands_in_for:
            facts.append(f"It stands in for {paper.benchmarks[benchmark.stands_in_for].title}")
        if first.config.get("data.fit_path"):
            facts.append(f"The whitening is fitted on {Path(first.config['data.fit_path']).name}")
        notes.append(f"{findings.title(name)}: {'. '.join([*facts, *first.metrics['marks']])}.")
    notes += [f"Left out {paper.benchmarks[name].title}: {reason}" for name, reason in findings.left_out.items()]
    return notes + [f"The job {name} failed: {reason}" for name, reason in findings.failures.items()]


def _write_csv_files(folder: Path, findings: Findings) -> None:
    figures, claims = [], []
    for experiment in findings.paper.experiments:
        for row in experiment.rows:
            for benchmark, figure in _columns(findings, experiment):
                if (variant := findings.variants.get((benchmark, row))) and variant.has(figure):
                    place = [
                        experiment.title,
                        findings.paper.rows[row].title,
                        benchmark,
                        variant.runs[0].metrics["partial"],
                    ]
                    figures.append([*place, figure, variant.mean(figure), variant.spread(figure), len(variant.runs)])
        for claim in experiment.claims:
            outcomes = findings.outcomes(experiment, claim)
            verdict = overall(list(outcomes.values()))
            claims.append([claim.text, "all", verdict.rstrip("†"), "†" in verdict, ""])
            claims += [
                [claim.text, name, each.verdict, each.lacks_seeds, each.evidence] for name, each in outcomes.items()
            ]
    header = ["experiment", "method", "benchmark", "partial", "figure", "mean", "std", "seeds"]
    write_csv(folder / "report.csv", header, figures)
    write_csv(folder / "claims.csv", ["claim", "benchmark", "verdict", "too_few_seeds", "evidence"], claims)
