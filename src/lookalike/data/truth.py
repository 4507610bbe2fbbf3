"""Ground truth: which images a query should find, and the rules by which that is scored."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from lookalike.data.records import UNLABELLED, id_array


class Judgement(NamedTuple):
    """Ids of gallery images. Junk takes no rank."""

    positives: np.ndarray
    junk: np.ndarray


class Truth(Protocol):
    def __getitem__(self, query: int, /) -> Judgement: ...


def by_label(labels: np.ndarray, gallery: np.ndarray) -> Truth:
    """A query's positives are the gallery images that are `relevant` to it, found without comparing all pairs."""
    return _SameClass(labels, gallery) if labels.ndim == 1 else _SharedLabel(labels, gallery)


class _SharedLabel:
    def __init__(self, labels: np.ndarray, gallery: np.ndarray) -> None:
        self._labels = labels
        self._gallery = gallery
        self._members = np.ascontiguousarray(labels[gallery].T)

    def __getitem__(self, query: int) -> Judgement:
        return Judgement(self._gallery[self._members[self._labels[query]].any(axis=0)], junk=id_array())


class _SameClass:
    def __init__(self, labels: np.ndarray, gallery: np.ndarray) -> None:
        self._labels = labels
        self._by_class = gallery[np.argsort(labels[gallery], kind="stable")]
        self._sorted_labels = labels[self._by_class]

    def __getitem__(self, query: int) -> Judgement:
        label = self._labels[query]
        start, stop = np.searchsorted(self._sorted_labels, [label, label + 1])
        return Judgement(id_array() if label == UNLABELLED else self._by_class[start:stop], junk=id_array())


@dataclass(frozen=True)
class ScoringRules:
    """
    Attributes:
        ap: the definition of average precision behind `map`.
        cutoff: the k of "at_k".
        hit_depths: each K of `hit_at_K`.
        finds_itself: a query that is in the gallery keeps its place in its own ranking.
        ns_score: also count the positives in the top four, as UKBench does.
        precision_stops_at_last_positive: precision at k looks no further, as in the revisited sets.
        partial: the copy lacks some of the benchmark's images.
        options: the reader's choices that change the figures, for the record.
    """

    ap: Literal["step", "trapezoid", "at_k"] = "step"
    cutoff: int | None = None
    hit_depths: tuple[int, ...] = (1, 5, 10)
    finds_itself: bool = False
    ns_score: bool = False
    precision_stops_at_last_positive: bool = False
    partial: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def definition(self) -> str:
        return f"at {self.cutoff}" if self.ap == "at_k" else self.ap


@dataclass(frozen=True)
class Task:
    """Queries to run against a gallery, all as ids.

    The gallery is in tie-breaking order. `truths` has one entry for each setting of a benchmark,
    such as easy, medium and hard; the first gives the headline figure.
    """

    queries: np.ndarray
    gallery: np.ndarray
    truths: Mapping[str, Truth]
    rules: ScoringRules
    seen: np.ndarray | None = None  # for each query, whether its class has training images

    @property
    def images(self) -> np.ndarray:
        return np.union1d(self.queries, self.gallery)
