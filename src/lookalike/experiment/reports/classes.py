"""How well each class is found, and which other classes come up in its place."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lookalike.data.records import UNLABELLED, Records
from lookalike.evaluation.scoring import Evaluation, judgements
from lookalike.experiment.reports.examples import HITS_SHOWN, Strip, tile
from lookalike.experiment.reports.tables import write_csv
from lookalike.terminal import counted

CLASSES_FILE, CONFUSIONS_FILE = "classes.csv", "confusions.csv"

_NO_LABEL = "(no label)"
_FIRST_HITS = 10
_WORST_SHOWN, _CONFUSIONS_SHOWN = 5, 4


@dataclass(frozen=True)
class Confusion:
    """`examples` are pairs of a query and a wrong hit, the best ranked first."""

    other_class: str
    hits: int
    examples: Sequence[tuple[int, int]]


@dataclass(frozen=True)
class ClassScore:
    """
    Attributes:
        seen: whether it was trained on, where that is known.
        hits: its queries' first hits. A query has ten, or as many as it has positives if those are fewer.
        confusions: the classes of the wrong ones among them, the most frequent first.
    """

    name: str
    queries: int
    map: float
    seen: bool | None
    hits: int
    confusions: Sequence[Confusion]

    @property
    def precision(self) -> float:
        return 1 - sum(confusion.hits for confusion in self.confusions) / self.hits


def class_scores(evaluation: Evaluation, records: Records) -> list[ClassScore]:
    """The worst class first. A query counts for each of its labels, and a wrong hit for its rarest."""
    task, precisions = evaluation.task, evaluation.summary.average_precisions
    labels, rows_of = records.labels[task.queries], defaultdict(list)
    for row, label in enumerate(labels.tolist()) if labels.ndim == 1 else np.argwhere(labels).tolist():
        if label != UNLABELLED and np.isfinite(precisions[row]):
            rows_of[label].append(row)
    if not rows_of:
        return []
    counts, mistakes = zip(*_first_hits(evaluation), strict=True)
    scores = []
    for label, rows in rows_of.items():
        seen = bool(task.seen[rows[0]]) if task.seen is not None and labels.ndim == 1 else None
        wrong = sorted((rank, int(task.queries[row]), hit) for row in rows for rank, hit in enumerate(mistakes[row]))
        confusions = _confusions([(query, hit) for _, query, hit in wrong], records)
        name, hits = records.class_names[label], sum(counts[row] for row in rows)
        scores.append(ClassScore(name, len(rows), float(precisions[rows].mean()), seen, hits, confusions))
    return sorted(scores, key=lambda score: (score.map, score.name))


def write_class_files(folder: Path, scores: Sequence[ClassScore]) -> None:
    def most_confused(score: ClassScore) -> str | None:
        return score.confusions[0].other_class if score.confusions else None

    rows = (
        [
            score.name,
            score.queries,
            None if score.seen is None else int(score.seen),
            score.map,
            score.precision,
            most_confused(score),
        ]
        for score in scores
    )
    write_csv(folder / CLASSES_FILE, ["class", "queries", "seen", "map", "precision", "confused_with"], rows)
    pairs = (
        [score.name, confusion.other_class, confusion.hits, confusion.hits / score.hits]
        for score in scores
        for confusion in score.confusions
    )
    write_csv(folder / CONFUSIONS_FILE, ["class", "confused_with", "hits", "share"], pairs)


def worst_classes(scores: Sequence[ClassScore], records: Records) -> list[Strip]:
    """Each with some of its queries, beside a wrong hit of the classes that it is most confused with."""
    strips = []
    for score in [score for score in scores if score.confusions][:_WORST_SHOWN]:
        heading = f"{score.name}: mAP {score.map:.3f} over {counted(score.queries, 'query', 'queries')}"
        heading += {True: ", seen in training", False: ", unseen", None: ""}[score.seen]
        confusions = score.confusions[:_CONFUSIONS_SHOWN]
        shares = ", ".join(f"{each.hits / score.hits:.0%} are {each.other_class}" for each in confusions)
        in_turn = [
            each.examples[turn] for turn in range(HITS_SHOWN) for each in confusions if turn < len(each.examples)
        ]
        first, *others = (
            tile(records, image, verdict=verdict)
            for pair in in_turn[: HITS_SHOWN // 2]
            for image, verdict in zip(pair, ("query", "wrong"), strict=True)
        )
        strips.append(Strip(heading, first, others, f"Of its first hits, {score.precision:.0%} are right, {shares}."))
    return strips


def _first_hits(evaluation: Evaluation) -> Iterator[tuple[int, list[int]]]:
    """For each query, how many hits are looked at, and the wrong ones among them."""
    task, is_imperfect = evaluation.task, evaluation.summary.average_precisions < 1
    found = evaluation.hits(np.flatnonzero(is_imperfect), 2 * _FIRST_HITS)  # with room for ignored images
    for row, (positives, ignored) in enumerate(judgements(task, next(iter(task.truths.values())))):
        count = min(len(positives), _FIRST_HITS)
        ids = next(found)[0] if is_imperfect[row] else positives[:0]
        ids = ids[~np.isin(ids, ignored)][:count]
        yield count, ids[~np.isin(ids, positives)].tolist()


def _confusions(mistakes: Sequence[tuple[int, int]], records: Records) -> list[Confusion]:
    counts, examples = Counter[str](), defaultdict[str, dict[int, int]](dict)
    for query, hit in mistakes:
        label = records.main_classes[hit]
        name = _NO_LABEL if label == UNLABELLED else records.class_names[label]
        counts[name] += 1
        if len(examples[name]) < HITS_SHOWN:
            examples[name].setdefault(query, hit)
    return [Confusion(name, count, list(examples[name].items())) for name, count in counts.most_common()]
