"""Ranking a task's gallery for each of its queries, and scoring that by the task's rules."""

import itertools
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lookalike.data.truth import Judgement, Task, Truth
from lookalike.evaluation.measures import DEPTHS, RADIUS, Outcome, Summary, precision_within_radius, summarise
from lookalike.processes import joined_arrays
from lookalike.ranks import own_share
from lookalike.search import Codes, Descriptors
from lookalike.search.ranking import Ranking

_BY_SETTING = ("map", *(f"precision_at_{depth}" for depth in DEPTHS))
_HITS_AT_ONCE = 1_000_000
_TIMED_HITS, _TIMED_QUERIES, _TIMED_SECONDS = 10, 100, 1.0


class Evaluation:
    """A task's figures, with the ranking that gave them. If `shared`, the processes split the queries."""

    def __init__(self, task: Task, ranking: Ranking, shared: bool = False) -> None:
        self.task = task
        self.ranking = ranking
        self.summary = _summary(task, ranking, shared)

    def hits(self, rows: np.ndarray, depth: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For the queries in these rows, the ids and scores of what a user would be shown."""
        for chunk in np.array_split(rows, min(len(rows), len(rows) * depth // _HITS_AT_ONCE) + 1):
            hits = self.ranking.search(chunk, depth + 1)
            for query, positions, scores in zip(self.task.queries[chunk], hits.positions, hits.scores, strict=True):
                ids = self.task.gallery[positions]
                shown = (ids != query) | self.task.rules.finds_itself
                yield ids[shown][:depth], scores[shown][:depth]

    def search_milliseconds(self) -> float:
        """The median time that one query takes to find ten hits, without its encoding or any re-ranking."""
        gallery, queries, times = self.ranking.gallery, self.ranking.queries, list[float]()
        gallery.search(queries[:1], _TIMED_HITS)  # the first search compiles its kernel
        for row in np.linspace(0, len(queries) - 1, _TIMED_QUERIES).astype(int).tolist():
            query, started = queries[row : row + 1], time.perf_counter()
            gallery.search(query, _TIMED_HITS)
            times.append(time.perf_counter() - started)
            if sum(times) > _TIMED_SECONDS:
                break
        return 1000 * float(np.median(times))


def _summary(task: Task, ranking: Ranking, shared: bool) -> Summary:
    if shared:
        rows = own_share(len(task.queries))
        task, ranking = replace(task, queries=task.queries[rows]), ranking.of_queries(rows)
    queries, gallery = ranking.queries, ranking.gallery.signatures
    ties = not isinstance(queries, Descriptors)
    summaries = {
        setting: summarise(_outcomes(task, truth, ranking), task.rules, task.seen, ties=ties, shared=shared)
        for setting, truth in task.truths.items()
    }
    headline = next(iter(summaries.values()))
    for setting, summary in summaries.items():
        if setting and summary.metrics["num_queries"]:
            headline.metrics.update({f"{name}_{setting}": summary.metrics[name] for name in _BY_SETTING})
    if isinstance(queries, Codes) and isinstance(gallery, Codes) and headline.metrics["num_queries"]:
        judged = _by_position(task, next(iter(task.truths.values())))
        near = precision_within_radius(queries, gallery, judged)
        headline.metrics[f"precision_within_radius_{RADIUS}"] = float(
            np.mean(joined_arrays([near]) if shared else near)
        )
    headline.metrics.update(gallery_size=len(task.gallery), bytes_per_image=queries.bytes_per_image)
    return headline


def judgements(task: Task, truth: Truth) -> Iterator[Judgement]:
    """Each query's positives and ignored images. A query that is in the gallery is usually one of the latter."""
    in_gallery = np.isin(task.queries, task.gallery)
    for query, is_in_gallery in zip(task.queries.tolist(), in_gallery.tolist(), strict=True):
        positives, ignored = truth[query]
        if is_in_gallery and not task.rules.finds_itself:
            positives, ignored = positives[positives != query], np.union1d(ignored, [query])
        yield Judgement(positives, ignored)


def _by_position(task: Task, truth: Truth) -> Iterator[Judgement]:
    """`judgements`, as positions in the gallery."""
    position = np.zeros(task.gallery.max() + 1, np.int64)
    position[task.gallery] = np.arange(len(task.gallery))
    return (Judgement(position[positives], position[ignored]) for positives, ignored in judgements(task, truth))


def _outcomes(task: Task, truth: Truth, ranking: Ranking) -> Iterator[Outcome]:
    # The engine reads ahead by a few chunks of queries, and only that many judgements are held.
    behind, ahead = itertools.tee(_by_position(task, truth))
    placements = ranking.locate(map(np.concatenate, ahead))
    for (positives, ignored), placement in zip(behind, placements, strict=True):
        is_ignored = np.arange(len(positives) + len(ignored)) >= len(positives)
        yield Outcome(placement.without(is_ignored), len(positives), len(task.gallery) - len(ignored))
