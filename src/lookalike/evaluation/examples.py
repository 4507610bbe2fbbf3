"""A few queries with their hits, and a code's health, for people to look at."""

from collections.abc import Sequence

import numpy as np

from lookalike.data.records import Records, shuffle_keys
from lookalike.evaluation.scoring import Evaluation
from lookalike.reports.pictures import Strip, Tile, thumbnail
from lookalike.search import Codes

QUERIES_OF_EACH_KIND = 3
HITS_SHOWN = 8


def example_strips(evaluation: Evaluation, records: Records) -> list[Strip]:
    """The best, the median and the worst queries."""
    precisions = evaluation.summary.average_precisions
    among_equals = shuffle_keys(records.names[evaluation.task.queries])  # or all would be of one class
    order = np.lexsort((among_equals, -precisions))[: np.isfinite(precisions).sum()]
    count = min(QUERIES_OF_EACH_KIND, max(len(order) // 3, 1))
    middle = max(len(order) - count, 0) // 2
    kinds = {"Best": order[:count], "Median": order[middle : middle + count], "Worst": order[-count:]}
    return [query_strip(f"{kind} queries", row, evaluation, records) for kind, rows in kinds.items() for row in rows]


def code_figures(evaluation: Evaluation) -> dict[str, float]:
    """`bit_balance` is 1 where every bit is set for half of the gallery, and 0 where no bit ever changes."""
    gallery, queries = evaluation.ranking.gallery, evaluation.ranking.queries
    if not isinstance(queries, Codes):
        return {}
    figures = {"num_bits": queries.num_bits, "bit_balance": float(1 - np.abs(2 * bit_shares(evaluation) - 1).mean())}
    if queries.classes is not None:
        figures["candidates_per_query"] = float(gallery.count_candidates(queries).mean())
    return figures


def bit_shares(evaluation: Evaluation) -> np.ndarray:
    """For each bit, the share of the gallery that has it set."""
    codes = evaluation.ranking.gallery.signatures
    assert isinstance(codes, Codes)
    counts = np.stack([(codes.bits >> bit & 1).sum(axis=0) for bit in range(8)], axis=1)
    return counts.ravel()[: codes.num_bits] / len(codes)


def query_strip(heading: str, row: int, evaluation: Evaluation, records: Records) -> Strip:
    """The query in this row of the task, and its hits."""
    query = int(evaluation.task.queries[row])
    positives, junk = next(iter(evaluation.task.truths.values()))[query]
    ((ids, scores),) = evaluation.hits(np.array([row]), HITS_SHOWN)
    verdicts = np.select([np.isin(ids, positives), np.isin(ids, junk)], ["right", "junk"], "wrong").tolist()
    hits = [
        tile(records, hit, [f"{score:.3f}"], verdict)
        for hit, score, verdict in zip(ids.tolist(), scores, verdicts, strict=True)
    ]
    details = [f"AP {evaluation.summary.average_precisions[row]:.3f}", f"{np.sum(positives != query)} to find"]
    return Strip(heading, tile(records, query, details), hits)


def tile(records: Records, image: int, details: Sequence[str] = (), verdict: str = "") -> Tile:
    return Tile(thumbnail(records.source(image)), records.name(image), records.label(image), details, verdict)
