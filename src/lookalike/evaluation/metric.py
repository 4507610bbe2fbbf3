"""Retrieval as a torchmetrics Metric."""

import numpy as np
import torch

from lookalike.data.truth import Task
from lookalike.errors import LookalikeError
from lookalike.evaluation.ranking import Ranking
from lookalike.evaluation.scoring import Evaluation
from lookalike.models.statistics import Gathering
from lookalike.search import Gallery, Rule, Signatures, concatenate


class RetrievalMetric(Gathering[Signatures]):
    """Takes `update(ids, signatures)` for a task's images, in any order and on any process.

    It stores one signature for each image, never a score for each pair.
    """

    def __init__(self, task: Task, rule: Rule) -> None:
        super().__init__()
        self.task = task
        self.rule = rule

    def ranking(self) -> Ranking:
        ids, parts, rows = self.gather()
        if len(missing := np.setdiff1d(self.task.images, ids)):
            raise LookalikeError(f"{len(missing)} images were not encoded, and a ranking needs them all.")
        signatures = concatenate(parts)
        queries, gallery = (rows[np.searchsorted(ids, role)] for role in (self.task.queries, self.task.gallery))
        threads = torch.get_num_threads()  # Lightning has shared the cores out among the processes
        return Ranking(Gallery(signatures.stored()[gallery], self.rule, threads), signatures[queries])

    def compute(self) -> Evaluation:
        return Evaluation(self.task, self.ranking())
