"""Queries with their hits, for people to look at: the best, the worst, and where the model fails."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from lookalike.data.records import UNLABELLED, Records, shuffle_keys
from lookalike.evaluation.scoring import Evaluation
from lookalike.images.decode import Box, thumbnail
from lookalike.search import Codes

QUERIES_OF_EACH_KIND = 3
HITS_SHOWN = 8

MOST_SHOWN = 5


@dataclass(frozen=True)
class Tile:
    picture: Image.Image | None
    name: str
    label: str | None = None
    details: Sequence[str] = ()
    verdict: str = ""  # "right", "wrong" or "junk", where it is known
    region: Box | None = None  # that matched, in shares of the picture


@dataclass(frozen=True)
class Strip:
    heading: str
    query: Tile
    hits: Sequence[Tile]


def example_strips(evaluation: Evaluation, records: Records) -> list[Strip]:
    """The best, the median and the worst queries."""
    precisions = evaluation.summary.average_precisions
    among_equals = shuffle_keys(records.names[evaluation.task.queries])  # or all would be of one class
    order = np.lexsort((among_equals, -precisions))[: np.isfinite(precisions).sum()]
    count = min(QUERIES_OF_EACH_KIND, max(len(order) // 3, 1))
    middle = max(len(order) - count, 0) // 2
    kinds = {"Best": order[:count], "Median": order[middle : middle + count], "Worst": order[-count:]}
    return [query_strip(f"{kind} queries", row, evaluation, records) for kind, rows in kinds.items() for row in rows]


def code_metrics(evaluation: Evaluation) -> dict[str, float]:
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


def judged_hits(evaluation: Evaluation, rows: np.ndarray) -> Iterator[list[tuple[int, float, str]]]:
    """For the queries in these rows of the task, each hit's id, score and verdict."""
    truth = next(iter(evaluation.task.truths.values()))
    for query, (ids, scores) in zip(
        evaluation.task.queries[rows].tolist(), evaluation.hits(rows, HITS_SHOWN), strict=True
    ):
        verdicts = np.select([np.isin(ids, part) for part in truth[query]], ["right", "junk"], "wrong")
        yield list(zip(ids.tolist(), scores.tolist(), verdicts.tolist(), strict=True))


def query_strip(heading: str, row: int, evaluation: Evaluation, records: Records) -> Strip:
    """The query in this row of the task, and its hits."""
    query = int(evaluation.task.queries[row])
    positives, _ = next(iter(evaluation.task.truths.values()))[query]
    (judged,) = judged_hits(evaluation, np.array([row]))
    regions = {int(evaluation.task.gallery[place]): region for place, region in evaluation.ranking.matched(row).items()}
    hits = [
        replace(tile(records, hit, [f"{score:.3f}"], verdict), region=regions.get(hit))
        for hit, score, verdict in judged
    ]
    details = [f"AP {evaluation.summary.average_precisions[row]:.3f}", f"{np.sum(positives != query)} to find"]
    return Strip(heading, tile(records, query, details), hits)


def tile(records: Records, image: int, details: Sequence[str] = (), verdict: str = "") -> Tile:
    return Tile(thumbnail(records.source(image)), records.name(image), records.label(image), details, verdict)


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
            if (seen := evaluation.task.seen) is not None and labels.ndim == 1:
                heading += ", seen in training" if seen[rows[0]] else ", unseen"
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
