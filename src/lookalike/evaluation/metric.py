"""Retrieval as a torchmetrics Metric, for anyone's embeddings."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric

from lookalike.data.truth import ScoringRules, Task, by_label
from lookalike.errors import LookalikeError, LookalikeWarning
from lookalike.evaluation.device_gallery import DeviceGallery, fits_on
from lookalike.evaluation.scoring import Evaluation
from lookalike.processes import joined_rows
from lookalike.ranks import from_all_ranks
from lookalike.search import Codes, Descriptors, Gallery, Rule, Signatures
from lookalike.search.ranking import Ranking

CPU = torch.device("cpu")
_COLUMNS = ("embeddings", "labels", "is_query", "is_gallery", "ids")


class RetrievalScores(Metric):
    """Mean average precision and its companions, over the whole gallery, from embeddings and labels.

    It keeps one row for each image, never a score for each pair, and gathers the rows of all processes. A query never
    finds itself. A query without a positive is left out of the means, and counted. `compute` gives a dict of tensors:
    `map`, `map_at_r`, `r_precision`, `precision_at_K`, `recall_at_K`, `hit_at_K`, `chance`, `num_queries` and more;
    for codes also `map_tie_aware` (He et al., 2018).

    Example:
        ```python
        scores = RetrievalScores()
        scores.update(torch.randn(100, 64), torch.arange(100) % 10)
        print(scores.compute()["map"])
        ```
    """

    higher_is_better = True
    is_differentiable = False
    full_state_update = False

    def __init__(self, sync_on_compute: bool = True, **options: Any) -> None:
        super().__init__(sync_on_compute=False, **options)
        self.gathers = sync_on_compute
        for name in _COLUMNS:
            self.add_state(name, [], dist_reduce_fx="cat")

    def update(
        self,
        embeddings: Tensor,
        labels: Tensor,
        is_query: Tensor | bool | None = None,
        is_gallery: Tensor | bool | None = None,
        ids: Tensor | None = None,
    ) -> None:
        """Adds a batch of images.

        Args:
            embeddings: (batch, size). Floats rank by cosine. Booleans, or whole numbers that are all 0 and 1 or all
                -1 and 1, are codes, and rank by Hamming distance.
            labels: (batch,) classes, or (batch, classes) multi-hot rows. Images that share a label are relevant to
                each other. A negative class is no label.
            is_query: (batch,) booleans, or one for all. Without the two, each image searches all the others.
            is_gallery: the same.
            ids: (batch,) numbers. An image that comes twice, as a DistributedSampler makes some, then counts once.
        """
        if (is_query is None) != (is_gallery is None):
            raise LookalikeError("Give both is_query and is_gallery, or neither.")
        embeddings, labels = torch.as_tensor(embeddings).detach(), torch.as_tensor(labels)
        labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
        if embeddings.ndim != 2 or labels.ndim not in (1, 2) or len(labels) != len(embeddings):
            raise LookalikeError(
                f"The embeddings have the shape {tuple(embeddings.shape)}, and the labels {tuple(labels.shape)}. "
                "Give (batch, size), and (batch,) or (batch, classes)."
            )
        roles = [torch.as_tensor(True if role is None else role).bool() for role in (is_query, is_gallery)]
        columns = [*roles, torch.as_tensor(-1 if ids is None else ids)]
        if any(column.shape not in ((), (len(labels),)) for column in columns):
            raise LookalikeError(f"is_query, is_gallery and ids need one value for each of the {len(labels)} images.")
        for name, column in zip(_COLUMNS, [embeddings, labels, *(c.expand(len(labels)) for c in columns)], strict=True):
            getattr(self, name).append(column.to("cpu", copy=True))

    def compute(self) -> dict[str, Tensor]:
        own = [[part.cpu() for part in getattr(self, name)] for name in _COLUMNS]
        if not any(from_all_ranks(len(own[0])) if self.gathers else own):
            raise LookalikeError("RetrievalScores has nothing to score. Call update first.")
        embeddings, *others, ids = map(joined_rows if self.gathers else torch.cat, own)
        rows = np.unique(ids.numpy(), return_index=True)[1] if ids.min() >= 0 else np.arange(len(ids))
        labels, is_query, is_gallery = (column.numpy()[rows] for column in others)
        signatures = as_signatures(embeddings[rows])
        evaluation = evaluate_by_labels(signatures, labels, is_query, is_gallery, None, self.device, self.gathers)
        return {name: torch.tensor(value, device=self.device) for name, value in with_map(evaluation).items()}


def as_signatures(embeddings: Tensor) -> Signatures:
    embeddings = embeddings.detach().cpu()
    if embeddings.is_floating_point():
        if not embeddings.isfinite().all():
            raise LookalikeError("Some embeddings are not finite, so the model has diverged. Lower its learning rate.")
        return Descriptors(torch.nn.functional.normalize(embeddings.double(), eps=1e-300).float().contiguous().numpy())
    if (values := set(embeddings.unique().tolist())) <= {0, 1} or values <= {-1, 1}:
        return Codes.from_margins(embeddings.numpy())
    raise LookalikeError("Whole numbers are taken for a code's bits: 0 and 1, or -1 and 1. Give others as floats.")


def evaluate_by_labels(
    signatures: Signatures,
    labels: np.ndarray,
    is_query: np.ndarray,
    is_gallery: np.ndarray,
    rule: Rule | None = None,
    device: torch.device = CPU,
    shared: bool = False,
) -> Evaluation:
    if not is_query.any() or not is_gallery.any():
        raise LookalikeError("There is no query, or no gallery image. Check is_query and is_gallery.")
    # Ties follow the gallery's order, and that must not follow the classes.
    queries, gallery = np.flatnonzero(is_query), np.random.default_rng(0).permutation(np.flatnonzero(is_gallery))
    labels = np.maximum(labels, -1) if labels.ndim == 1 else labels > 0
    task = Task(queries, gallery, {"": by_label(labels, gallery)}, ScoringRules())
    return Evaluation(task, rank(signatures[queries], signatures.stored()[gallery], rule, device), shared)


def rank(queries: Signatures, gallery: Signatures, rule: Rule | None, device: torch.device) -> Ranking:
    threads = torch.get_num_threads()  # Lightning has shared the cores out among the processes
    on_device = fits_on(device, gallery)
    return Ranking(DeviceGallery(gallery, device, threads) if on_device else Gallery(gallery, rule, threads), queries)


def with_map(evaluation: Evaluation) -> dict[str, float]:
    """The figures, with a `map` even where there is none, as callers will look for it."""
    if "map" not in (metrics := evaluation.summary.metrics):
        warnings.warn("No query has both a positive and a negative, so mAP is NaN.", LookalikeWarning, stacklevel=2)
    return {"map": float("nan")} | metrics
