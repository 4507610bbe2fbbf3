"""Retrieval by a data set's own ground truth and a model's own rule."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from lookalike.data.truth import Task
from lookalike.errors import LookalikeError
from lookalike.evaluation.metric import CPU, evaluate_by_labels, rank
from lookalike.evaluation.ranking import Ranking
from lookalike.evaluation.scoring import Evaluation
from lookalike.processes import from_all_ranks, joined_arrays
from lookalike.search import Rule, Signatures


class SignatureScores:
    """Takes the signatures of a task's images, in any order and on any process. Without a task, labels decide."""

    def __init__(self, task: Task | None, rule: Rule | None, device: torch.device = CPU) -> None:
        self.task = task
        self.rule = rule
        self.device = device
        self._queries, self._gallery = map(_Role, (task.queries, task.gallery) if task else (None, None))
        self._labels: list[np.ndarray] = []

    def update(self, ids: np.ndarray, signatures: Signatures, labels: np.ndarray | None = None) -> None:
        self._queries.add(ids, signatures)
        if self.task:  # what only a query needs can be a hundred times the rest
            self._gallery.add(ids, signatures.stored())
        elif labels is not None:
            self._labels.append(labels)

    def compute(self, rerank: Callable[[Task, Ranking], Ranking] | None = None) -> Evaluation:
        """Once, and on every process."""
        queries, rows = self._queries.gather()
        if self.task is None:
            everything, labels = np.ones(len(rows), bool), joined_arrays(self._labels)[rows]
            return evaluate_by_labels(queries, labels, everything, everything, self.rule, self.device, shared=True)
        ranking = rank(queries, self._gallery.gather()[0], self.rule, self.device)
        return Evaluation(self.task, rerank(self.task, ranking) if rerank else ranking, shared=True)


class _Role:
    """The signatures of the `wanted` images, or of all that come."""

    def __init__(self, wanted: np.ndarray | None) -> None:
        self._wanted = wanted
        self._is_wanted = None if wanted is None else np.append(np.bincount(wanted) > 0, False)
        self._ids: list[np.ndarray] = []
        self._parts: list[Signatures] = []

    def add(self, ids: np.ndarray, signatures: Signatures) -> None:
        chosen = np.ones(len(ids), bool) if self._is_wanted is None else self._is_wanted.take(ids, mode="clip")
        if chosen.any():
            self._ids.append(ids[chosen])
            self._parts.append(signatures[chosen])

    def gather(self) -> tuple[Signatures, np.ndarray]:
        """Each image once, in the order wanted, and the rows that they had among all that came."""
        ids, rows = np.unique(joined_arrays([np.empty(0, np.int64), *self._ids]), return_index=True)
        if self._wanted is not None:
            if len(missing := np.setdiff1d(self._wanted, ids)):
                raise LookalikeError(f"{len(missing)} images were not encoded, and a ranking needs them all.")
            rows = rows[np.searchsorted(ids, self._wanted)]
        signatures, self._parts = _joined(self._parts), []
        return signatures[rows], rows


def _joined(parts: Sequence[Signatures]) -> Signatures:
    empty = next(each for each in from_all_ranks(parts[0][:0] if parts else None) if each is not None)
    return replace(empty, **{name: joined_arrays([getattr(part, name) for part in parts]) for name in empty.arrays()})  # type: ignore[arg-type]
