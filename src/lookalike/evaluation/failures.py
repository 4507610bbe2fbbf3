"""Where a model fails: its worst classes, and the pairs of classes that it confuses most."""

from collections import defaultdict

import numpy as np

from lookalike.data.records import UNLABELLED, Records
from lookalike.evaluation.examples import HITS_SHOWN, query_strip, tile
from lookalike.evaluation.scoring import Evaluation
from lookalike.reports.pictures import Strip

MOST_SHOWN = 5


def worst_classes(evaluation: Evaluation, records: Records) -> list[Strip]:
    """Each with its median query. A query with several labels counts for all of them."""
    precisions, labels = evaluation.summary.average_precisions, records.labels[evaluation.task.queries]
    rows_of = defaultdict(list)
    pairs = enumerate(labels.tolist()) if labels.ndim == 1 else np.argwhere(labels).tolist()
    for row, label in pairs:
        if label != UNLABELLED and np.isfinite(precisions[row]):
            rows_of[label].append(row)
    strips = []
    for mean, label in sorted((precisions[rows].mean(), label) for label, rows in rows_of.items())[:MOST_SHOWN]:
        if mean < 1 and len(rows_of) > 1:
            rows = sorted(rows_of[label], key=lambda row: precisions[row])
            heading = f"{records.class_names[label]}: mAP {mean:.3f} over {_queries(len(rows))}"
            strips.append(query_strip(heading, rows[(len(rows) - 1) // 2], evaluation, records))
    return strips


def confused_classes(evaluation: Evaluation, records: Records) -> list[Strip]:
    """Each with some queries of either class whose first hit is of the other. Of several labels, the rarest counts."""
    task, rows = evaluation.task, evaluation.summary.misled
    truth = next(iter(task.truths.values()))
    mistakes = defaultdict(list)
    for query, (hits, _) in zip(task.queries[rows].tolist(), evaluation.hits(rows, 1), strict=True):
        pair = frozenset(records.main_classes[[query, hits[0]]].tolist())
        if len(pair - {UNLABELLED}) == 2 and hits[0] not in truth[query].junk:
            mistakes[pair].append((query, int(hits[0])))
    strips = []
    for pair in sorted(mistakes, key=lambda pair: (-len(mistakes[pair]), sorted(pair)))[:MOST_SHOWN]:
        names = " and ".join(records.class_names[label] for label in sorted(pair))
        first, *others = (
            tile(records, image, verdict=verdict)
            for mistake in mistakes[pair][: HITS_SHOWN // 2]
            for image, verdict in zip(mistake, ("query", "wrong"), strict=True)
        )
        strips.append(Strip(f"{names}: {_queries(len(mistakes[pair]))}", first, others))
    return strips


def _queries(count: int) -> str:
    return "1 query" if count == 1 else f"{count:,} queries"
