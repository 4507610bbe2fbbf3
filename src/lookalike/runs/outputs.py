"""What a finished run leaves in its folder, and shows in the terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from lookalike.data.records import Records
from lookalike.evaluation.scoring import Evaluation
from lookalike.reports.tables import headline, inert_path, method_name, write_csv
from lookalike.runs.folder import RunFolder
from lookalike.terminal import note, say, show_skipped, show_table


def write_queries(folder: RunFolder, evaluation: Evaluation, records: Records) -> None:
    """Each query's AP, in the order of their names, for paired comparisons between runs."""
    queries, precisions = evaluation.task.queries, evaluation.summary.average_precisions
    rows = (
        (inert_path(records.name(queries[row])), None if np.isnan(precisions[row]) else float(precisions[row]))
        for row in np.argsort(records.names[queries], kind="stable")
    )
    write_csv(folder.queries, ["query", "ap"], rows)


def write_rankings(folder: RunFolder, evaluation: Evaluation, records: Records, depth: int | str) -> None:
    task = evaluation.task
    hits = evaluation.hits(np.arange(len(task.queries)), len(task.gallery) if depth == "all" else int(depth))

    def rows() -> Iterator[tuple[str, int, str, float]]:
        for query, (ids, scores) in zip(task.queries, hits, strict=True):
            name = inert_path(records.name(query))
            for rank, (hit, score) in enumerate(zip(ids.tolist(), scores.tolist(), strict=True), 1):
                yield name, rank, inert_path(records.name(hit)), score

    write_csv(folder.rankings, ["query", "rank", "path", "score"], rows())


def title(metrics: Mapping[str, Any]) -> str:
    about = metrics["provenance"]
    method = f"{name} with {about['weights']['backbone']}" if (name := method_name(about)) else "Scores"
    return f"{method} on {about['data']}{' (partial)' if metrics['partial'] else ''}"


def show_result(metrics: Mapping[str, Any]) -> None:
    show_skipped(metrics["skipped"], whole_list="metrics.json")
    for text in [*(f"{mark}." for mark in metrics["marks"]), *metrics["notes"]]:
        note(text)
    if rows := headline(metrics):
        say(f"\n{title(metrics)}, {metrics['provenance']['ap_definition']} AP")
        show_table(["figure", "value"], rows)
