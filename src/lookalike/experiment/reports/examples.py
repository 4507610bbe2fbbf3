"""Queries with their hits, for people to look at: the best, the median and the worst."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from lookalike.data.records import Records, shuffle_keys
from lookalike.evaluation.scoring import Evaluation
from lookalike.images.decode import Box, thumbnail
from lookalike.search import Codes

QUERIES_OF_EACH_KIND = 3
HITS_SHOWN = 8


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
    text: str = ""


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
    figures["candidate_share"] = figures.get("candidates_per_query", len(gallery)) / len(gallery)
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
