"""Naming the label that a query shows."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lookalike.errors import LookalikeError
from lookalike.index import hits as hit_forms
from lookalike.index.hits import Hit, shown_score
from lookalike.index.identify.calibration import (
    FEWEST_PHOTOS,
    Calibration,
    Suggestion,
    TooFewPhotos,
    calibrated,
)
from lookalike.index.identify.labels import HITS_COMPARED, Labels
from lookalike.index.identify.space import likeliest
from lookalike.index.storage.snapshot import Snapshot
from lookalike.index.views import View
from lookalike.search import Quantised, Signatures, TopK, reference
from lookalike.search.codebook import query_vectors

_MOST_SCORED = 2000  # of a label's images, to find the one that speaks for it where none is among the first hits


class NoLabels(LookalikeError):
    pass


@dataclass(frozen=True)
class Candidate:
    """A label that the query may show.

    Attributes:
        confidence: from 0 to 1, the chance that it is right.
        hit: the label's photo that is most like the query.
    """

    label: str
    confidence: float
    hit: Hit


@dataclass(frozen=True)
class Identification:
    """What a query shows.

    Attributes:
        label: the likeliest, or None for unknown: its confidence is below the index's threshold.
        confidence: that of the likeliest label, also where the answer is unknown.
        candidates: the likeliest first.

    Example:
        ```python
        answer = PhotoIndex("photos.index").identify("query.jpg")
        print(answer.label or "unknown", answer.confidence)
        ```
    """

    label: str | None
    confidence: float
    candidates: Sequence[Candidate]


def as_json(answer: Identification, hit_as_json: Any = hit_forms.as_json) -> dict[str, Any]:
    candidates = [vars(each) | {"hit": hit_as_json(each.hit)} for each in answer.candidates]
    return {"label": answer.label, "confidence": answer.confidence, "candidates": candidates}


class Ranked(NamedTuple):
    """One query's likeliest labels, with their scores, and their margins to the best other label."""

    labels: list[str]
    scores: np.ndarray
    margins: np.ndarray


class Judge:
    """Keeps the labels' means and the calibration from one snapshot to the next. Threads may share it."""

    def __init__(self) -> None:
        self._labels: Labels | None = None
        self._calibration: tuple[Snapshot, Calibration] | None = None
        self._lock = threading.Lock()

    def calibration(self, view: View) -> Calibration:
        """`view` has all items."""
        with self._lock:
            index, (then, known) = view.snapshot, self._calibration or (None, None)
            is_same_file = then is not None and then.header.calibration == index.header.calibration
            if known is None or not (then is index or (is_same_file and known.serves(index))):
                known = calibrated(index, known, view)
            self._calibration = index, known
            return known

    def suggestion(self, view: View) -> Suggestion:
        if (suggestion := self.calibration(view).suggestion) is None:
            raise TooFewPhotos(f"A suggestion for min_score needs {FEWEST_PHOTOS} different photos. Index more.")
        return suggestion

    def rank(self, view: View, query: Signatures, hits: np.ndarray, k: int) -> Ranked:
        """For one query, with its first hits."""
        if (space := self.calibration(view).space) is None or not (labels := self.labels_of(view.snapshot)).names:
            raise NoLabels(
                f"{view.snapshot.index} has fewer than two labels, so it cannot name one. Index a folder for each "
                "label, or a table with the column label."
            )
        names, means = labels.candidates(hits[:HITS_COMPARED], space.project)
        (vector,) = query_vectors(query, lambda: view.snapshot.encoder.codebook)
        best, *cosines = likeliest(space.project(vector), means, k)
        # What lies outside a quantiser's axes is like no image of the index.
        inside = float(np.linalg.norm(vector)) if isinstance(query, Quantised) else 1.0
        scores, rivals = (inside * np.array([shown_score(each, query) for each in own.tolist()]) for own in cosines)
        return Ranked([names[place] for place in best], scores, scores - rivals)

    def is_match(self, view: View, query: Signatures) -> bool:
        """Whether the index knows what the query shows. Without labels, whether its best hit reaches the suggestion."""
        positions, scores = view.search(query.without_exponents(), HITS_COMPARED)
        if (confidence := self.calibration(view).confidence) is None:
            return bool(scores.size) and shown_score(float(scores[0, 0]), query) >= self.suggestion(view).min_score
        _, scores, margins = self.rank(view, query, positions[0], 1)
        return bool((confidence(scores, margins) >= confidence.threshold).any())

    def identify(self, view: View, query: Signatures, k: int) -> Identification:
        first = view.search(query.without_exponents(), HITS_COMPARED)
        ranked, confidence = self.rank(view, query, first.positions[0], k), self.calibration(view).confidence
        assert confidence is not None
        chances = np.minimum.accumulate(confidence(ranked.scores, ranked.margins)).tolist()
        best = list(self._best_photos(view, query, first, ranked.labels))
        hits = hit_forms.as_hits(view.snapshot, query, dict(best), view.snapshot.numbered(number for number, _ in best))
        candidates = list(map(Candidate, ranked.labels, chances, hits))
        is_known = bool(chances) and chances[0] >= confidence.threshold
        return Identification(ranked.labels[0] if is_known else None, next(iter(chances), 0.0), candidates)

    def _best_photos(
        self, view: View, query: Signatures, first: TopK, names: Sequence[str]
    ) -> Iterator[tuple[int, float]]:
        by_number: Mapping[int, float] = dict(zip(first.positions[0].tolist(), first.scores[0].tolist(), strict=True))
        for rows in map(self.labels_of(view.snapshot).rows, names):
            if len(among := first.positions[0][np.isin(first.positions[0], rows)]):
                yield int(among[0]), shown_score(by_number[int(among[0])], query)
            else:
                scores = reference.scores(query.without_exponents(), view.signatures[rows[:_MOST_SCORED]], view.rule)
                yield int(rows[scores.argmax()]), shown_score(float(scores.max()), query)

    def labels_of(self, snapshot: Snapshot) -> Labels:
        self._labels = labels = self._labels.of(snapshot) if self._labels else Labels(snapshot)
        return labels
