"""From a run's evaluations to its metrics.json and its report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lookalike.data.retrieval_set import RetrievalSet
from lookalike.evaluation.examples import bit_shares, code_figures, example_strips
from lookalike.evaluation.failures import confused_classes, worst_classes
from lookalike.evaluation.measures import RECALLS
from lookalike.evaluation.scoring import Evaluation
from lookalike.files import write_json
from lookalike.reports.plots import Line
from lookalike.reports.run_report import RunReport
from lookalike.runs.folder import RunFolder
from lookalike.runs.outputs import title, write_queries, write_rankings
from lookalike.runs.provenance import PARTIAL

_NOTHING_SCORED = "No test query has another image of its class to find, so there is no test figure."


@dataclass(frozen=True)
class Results:
    dataset: RetrievalSet
    test: Evaluation | None

    def metrics(
        self, more_figures: Mapping[str, float | None], provenance: Mapping[str, Any], notes: Sequence[str]
    ) -> dict[str, Any]:
        figures = self.test.summary.figures | code_figures(self.test) if self.test else {}
        figures |= {name: value for name, value in more_figures.items() if value is not None}
        partial = self.dataset.rules.partial
        return {
            **figures,
            "partial": partial,
            "marks": [*([PARTIAL] if partial else []), *provenance["marks"]],
            "notes": [*self.dataset.notes, *notes, *([] if "map" in figures else [_NOTHING_SCORED])],
            "data_overview": list(self.dataset.overview),
            "skipped": dict(self.dataset.skipped),
            "provenance": provenance,
        }

    def write(
        self,
        folder: RunFolder,
        metrics: Mapping[str, Any],
        epochs: Sequence[Mapping[str, float]],
        ranking_depth: int | str | None,
    ) -> RunReport:
        trained = sum(any(name.startswith("train/") for name in epoch) for epoch in epochs)
        stored = {**metrics, "epochs_trained": trained}
        report, test, records = RunReport(title(metrics), metrics, epochs), self.test, self.dataset.records
        if test and ranking_depth:
            write_rankings(folder, test, records, ranking_depth)
        if test and "map" in metrics:
            write_queries(folder, test, records)
            recalls, precisions = RECALLS.round(2).tolist(), test.summary.precisions.tolist()
            stored["precision_recall"] = {"recall": recalls, "precision": precisions}
            report = replace(
                report,
                precision_recall=Line(recalls, precisions),
                strips=example_strips(test, records),
                bit_shares=bit_shares(test).tolist() if "num_bits" in metrics else [],
                worst_classes=worst_classes(test, records),
                confused_classes=confused_classes(test, records),
            )
        report.write(folder.report)
        write_json(folder.metrics, stored)
        return report
