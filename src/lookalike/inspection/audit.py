"""What is doubtful in an index's labels, judged by its own signatures. It changes nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from lookalike.duplicates.comparison import SAME_PICTURE, are_copies, load_for_comparing
from lookalike.images.decode import UnreadableImage
from lookalike.index.identify.labels import Labels
from lookalike.index.items import Item, cell
from lookalike.index.search import Searcher
from lookalike.index.storage.snapshot import Snapshot
from lookalike.search import Descriptors, Gallery
from lookalike.threads import chunks

WRONG_LABEL, OUTLIER, COPY, SAME_LABELS = "wrong_label", "outlier", "copy", "same_labels"

_NEIGHBOURS, _VOTES, _SHOWN = 48, 3, 4
_COPY_COSINE = 0.93  # only pairs this close have their pixels compared
_COPY_DOUBTS = {"label": 1.0, "split": 0.45, "id": 0.1}
_OUTLIER_DEVIATIONS = 3.0
_LEAST_MIXING, _FEWEST_TO_MIX = 0.6, 4


class Finding(NamedTuple):
    """
    Attributes:
        doubt: from 0 to 1. From 0.5 on, the label is more likely wrong than right.
        neighbours: the items that show why.
    """

    item: Item
    kind: str
    suggested: str | None
    doubt: float
    reason: str
    neighbours: Sequence[Item]

    def as_json(self) -> dict[str, Any]:
        about = {"id": self.item.id, "kind": self.kind, "label": ", ".join(self.item.labels) or None}
        more = {"reason": self.reason, "neighbours": [item.id for item in self.neighbours]}
        return about | {"suggested": self.suggested, "doubt": round(self.doubt, 4), **more}


class _Neighbours(NamedTuple):
    """Arrays have a row for each item. A neighbour is a place among the items, and is never the item's own image."""

    items: Sequence[Item]
    vectors: np.ndarray
    places: Sequence[np.ndarray]
    scores: Sequence[np.ndarray]

    def shown(self, places: Sequence[int] | np.ndarray) -> list[Item]:
        return [self.items[place] for place in places[:_SHOWN]]


def audit(searcher: Searcher) -> list[Finding]:
    """The most doubtful first."""
    near = _neighbours(searcher)
    findings = [*_copies(searcher.snapshot, near), *_wrong_labels(near), *_outliers(near), *_same_labels(near)]
    return sorted(findings, key=lambda finding: (-finding.doubt, finding.item.id))


def _neighbours(searcher: Searcher) -> _Neighbours:
    index, space = searcher.snapshot, searcher.judge.calibration(searcher.view()).space
    numbers = np.sort(index.present())
    items = list(index.each(numbers))
    parts = [Labels(index).vectors(some) for some in chunks(numbers)] or [np.empty((0, 1), np.float32)]
    vectors = np.concatenate([space.project(part)[0] if space else part for part in parts])
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)).astype(np.float32)
    places, scores = Gallery(Descriptors(vectors)).search(Descriptors(vectors), _NEIGHBOURS)
    pictures = np.array([item.picture for item in items], "V16")
    is_other = pictures[places] != pictures[:, None]
    return _Neighbours(
        items, vectors, *([row[kept] for row, kept in zip(each, is_other, strict=True)] for each in (places, scores))
    )


def _wrong_labels(near: _Neighbours) -> Iterator[Finding]:
    """An image is nearer to the best three of another label than to the best three of its own."""
    by_label = _places_by_label(near.items)
    for place, item in enumerate(near.items):
        is_own = np.array(
            [not {*item.labels}.isdisjoint(near.items[other].labels) for other in near.places[place]], bool
        )
        own = near.scores[place][is_own]
        if item.labels and len(own) < _VOTES:
            others = {
                other for label in item.labels for other in by_label[label] if near.items[other].picture != item.picture
            }
            own = np.sort(near.vectors[list(others)] @ near.vectors[place])[::-1]
        rivals = [at for at in np.flatnonzero(~is_own) if near.items[near.places[place][at]].labels]
        if not (count := min(_VOTES, len(own), len(rivals))):
            continue
        if (lead := float(near.scores[place][rivals[:count]].mean() - own[:count].mean())) > 0:
            votes = Counter[str]()
            for at in rivals[: 2 * _VOTES]:
                votes.update(dict.fromkeys(near.items[near.places[place][at]].labels, near.scores[place][at].item()))
            suggested = votes.most_common(1)[0][0]
            reason = f"It is more like the photos of {suggested} than like those of its own label."
            yield Finding(
                item, WRONG_LABEL, suggested, min(0.5 + lead / 2, 0.99), reason, near.shown(near.places[place])
            )


def _outliers(near: _Neighbours) -> Iterator[Finding]:
    """An image's nearest are far less like it than is usual, by the median and the median deviation."""
    closeness = np.array([scores[:_VOTES].mean() if len(scores) else 1.0 for scores in near.scores])
    if len(closeness) < _NEIGHBOURS / 2:
        return
    usual = np.median(closeness)
    deviations = (usual - closeness) / max(1.4826 * np.median(np.abs(closeness - usual)), 0.02)
    for place in np.flatnonzero(deviations > _OUTLIER_DEVIATIONS).tolist():
        doubt = 0.5 - 0.25 * _OUTLIER_DEVIATIONS / float(deviations[place])
        yield Finding(
            near.items[place], OUTLIER, None, doubt, "No other photo is much like it.", near.shown(near.places[place])
        )


def _copies(index: Snapshot, near: _Neighbours) -> Iterator[Finding]:
    by_picture = defaultdict(list)
    for place, item in enumerate(near.items):
        by_picture[item.picture].append(place)
    for place, item in enumerate(near.items):
        close = near.places[place][:_SHOWN][near.scores[place][:_SHOWN] >= _COPY_COSINE].tolist()
        twins = [other for other in by_picture[item.picture][:_NEIGHBOURS] if other < place]
        twins += [other for other in close if other < place and _are_copies(index, item, near.items[other])]
        if not (copies := [near.items[other] for other in twins]):
            continue
        differences = [(_difference(item, copy), copy) for copy in copies]
        what, copy = max(differences, key=lambda pair: _COPY_DOUBTS[pair[0]])
        suggested = (", ".join(copy.labels) or None) if what == "label" else None
        reason = f"It is a copy of {copy.id}, which has another {what}."
        yield Finding(item, COPY, suggested, _COPY_DOUBTS[what], reason, copies[:_SHOWN])


def _difference(item: Item, copy: Item) -> str:
    if item.labels != copy.labels:
        return "label"
    return "split" if cell(item.values, "split") != cell(copy.values, "split") else "id"


def _are_copies(index: Snapshot, *items: Item) -> bool:
    with suppress(UnreadableImage):
        first, second = (load_for_comparing(index.path_of(item)) for item in items)
        return are_copies(first, second, SAME_PICTURE)
    return False


def _same_labels(near: _Neighbours) -> Iterator[Finding]:
    """Two labels' images are each other's nearest about as often as if they were of one label."""
    by_label, crossings = _places_by_label(near.items), defaultdict(list)
    for place, item in enumerate(near.items):
        nearest = [label for other in near.places[place][:1] for label in near.items[other].labels]
        if len(item.labels) == len(nearest) == 1 and item.labels[0] != nearest[0]:
            crossings[item.labels[0], nearest[0]].append(place)
    for one, other in {tuple(sorted(pair)) for pair in crossings}:
        smaller, larger = sorted((one, other), key=lambda label: len(by_label[label]))
        few, many = len(by_label[smaller]), len(by_label[larger])
        places = [*crossings.get((smaller, larger), ()), *crossings.get((larger, smaller), ())]
        mixing = len(places) / (2 * few * many / (few + many - 1))
        if mixing >= _LEAST_MIXING and len(places) >= _FEWEST_TO_MIX and few > 1:
            place = crossings.get((smaller, larger), by_label[smaller])[0]
            reason = f"{len(places)} photos of {smaller} and {larger} are most like one of the other label."
            yield Finding(
                near.items[place], SAME_LABELS, larger, 0.49 * min(mixing, 1), reason, near.shown(near.places[place])
            )


def _places_by_label(items: Sequence[Item]) -> dict[str, list[int]]:
    places = defaultdict(list)
    for place, item in enumerate(items):
        for label in item.labels:
            places[label].append(place)
    return places
