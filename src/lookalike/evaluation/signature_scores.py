"""Retrieval by a data set's own ground truth and a model's own rule."""

from collections.abc import Callable
from itertools import chain

import numpy as np

from lookalike.data.truth import Task
from lookalike.errors import LookalikeError
from lookalike.evaluation.metric import evaluate_by_labels, rank
from lookalike.evaluation.ranking import Ranking
from lookalike.evaluation.scoring import Evaluation
from lookalike.processes import from_all_ranks
from lookalike.search import Rule, Signatures, concatenate


class SignatureScores:
    """Takes the signatures of a task's images, in any order and on any process. Without a task, labels decide."""

    def __init__(self, task: Task | None, rule: Rule | None) -> None:
        self.task = task
        self.rule = rule
        self._parts: list[tuple[np.ndarray, Signatures, np.ndarray | None]] = []

    def update(self, ids: np.ndarray, signatures: Signatures, labels: np.ndarray | None = None) -> None:
        self._parts.append((ids, signatures, labels))

    def compute(self, rerank: Callable[[Task, Ranking], Ranking] | None = None) -> Evaluation:
        ids_of_parts, parts, labels = zip(*chain(*from_all_ranks(self._parts)), strict=True)
        ids, rows = np.unique(np.concatenate(ids_of_parts), return_index=True)
        signatures, task = concatenate(parts), self.task
        if task is None:
            everything = np.ones(len(rows), bool)
            return evaluate_by_labels(signatures[rows], np.concatenate(labels)[rows], everything, everything, self.rule)
        if len(missing := np.setdiff1d(task.images, ids)):
            raise LookalikeError(f"{len(missing)} images were not encoded, and a ranking needs them all.")
        queries, gallery = (rows[np.searchsorted(ids, role)] for role in (task.queries, task.gallery))
        ranking = rank(signatures, queries, gallery, self.rule)
        return Evaluation(task, rerank(task, ranking) if rerank else ranking)
