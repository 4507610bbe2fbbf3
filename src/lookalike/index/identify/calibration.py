"""What tells a match from "unknown" in one index. It starts from the index's own images, and is stored with it."""

import io
import json
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Self

import numpy as np

from lookalike.errors import LookalikeError
from lookalike.export.fits import marked_score
from lookalike.index.identify.confidence import FALSE_ACCEPTS, Confidence, Trials, passed_by
from lookalike.index.identify.labels import Labels, Space
from lookalike.index.items import Item
from lookalike.index.storage.damage import StoredFile, new_name, reading
from lookalike.index.storage.snapshot import Snapshot
from lookalike.index.views import View
from lookalike.search import concatenate
from lookalike.search.codebook import as_query
from lookalike.threads import chunks

FEWEST_PHOTOS = 20
# Without labels: a later query, from another day or camera, scores lower than an index's own photos. An encoder that
# knows novelty turns strangers away by itself, and leaves more room for that.
SHARE_KEPT, SHARE_KEPT_WITH_NOVELTY = 0.98, 0.99
HITS_COMPARED = 64

_SAMPLE, _AT_ONCE, _MOST_HITS = 1000, 64, 512
_STRANGERS_COMPARED = 8
_GROWTH_TO_MEASURE_AGAIN = 0.1
_SPACE_WORK = 2**28  # the number of rows for a space, times their squared length


class TooFewPhotos(LookalikeError):
    pass


@dataclass(frozen=True)
class Suggestion:
    """A value for `min_score`. Each of a sample of the index's photos has searched all the others.

    Attributes:
        keeps: the share that still had a hit. One that is alone in its label does not count, unless nearly all are.
        turns_away: the share that had none once all photos of their own labels were left out too, as a new product
            would. None without labels. Photos of another kind altogether score far lower than those.
        photos: the size of the sample.
        fit: the index's, which the value's last digits carry too. A search under another fit warns.

    Example:
        ```python
        index = PhotoIndex("photos.index")
        hits = index.search("query.jpg", min_score=index.suggest_min_score().min_score)
        ```
    """

    min_score: float
    keeps: float
    turns_away: float | None
    photos: int
    fit: str = ""


@dataclass(frozen=True)
class Calibration:
    """
    Attributes:
        size: of the index, when it was measured.
        false_accepts: the share of images of unknown labels that is to pass.
        suggestion: None where the index has too few images.
        confidence: None where it has fewer than two labels, and so has no `space` either.
        num_queries: the labelled queries that have set it. 0 if it rests on the index's own images.
    """

    fit: str
    size: int
    false_accepts: float
    suggestion: Suggestion | None = None
    confidence: Confidence | None = None
    space: Space | None = None
    num_queries: int = 0

    @classmethod
    def stored(cls, index: Snapshot) -> Self | None:
        if index.header.calibration is None:
            return None
        with reading(index.index):
            arrays = dict(np.load(io.BytesIO(index.header.calibration.read(index.index))))
            about = json.loads(arrays.pop("about").tobytes())
        about["suggestion"] = about["suggestion"] and Suggestion(**about["suggestion"])
        about["confidence"] = about["confidence"] and Confidence(*about["confidence"])
        return cls(**about, space=Space(**arrays) if arrays else None)

    def written(self, index: Snapshot) -> StoredFile:
        about = {name: value for name, value in asdict(replace(self, space=None)).items() if name != "space"}
        arrays = self.space._asdict() if self.space else {}
        np.savez(content := io.BytesIO(), about=np.frombuffer(json.dumps(about).encode(), np.uint8), **arrays)
        return StoredFile.written(index.index, new_name("calibration", ".npz"), content.getvalue())

    def serves(self, index: Snapshot) -> bool:
        """A few images more or less do not move it. One that queries have set holds for as long as the fit does."""
        is_near = abs(len(index) - self.size) <= _GROWTH_TO_MEASURE_AGAIN * self.size
        has_new_labels = self.confidence is None and len(index.label_counts) > 1
        return self.fit == index.header.encoder.fit and (self.num_queries > 0 or (is_near and not has_new_labels))


def calibrated(index: Snapshot, known: Calibration | None = None, view: View | None = None) -> Calibration:
    """The `known` calibration or the stored one, if it still serves. Otherwise a new one, for as many false accepts."""
    stored = Calibration.stored(index)
    for each in filter(None, (stored, known)):
        if each.serves(index):
            return each
    return measure(view or View(index, (), None), stored.false_accepts if stored else FALSE_ACCEPTS)


def measure(view: View, false_accepts: float) -> Calibration:
    """Each of a sample of the images asks twice: without its own copies, and without all images of its labels."""
    index, labels = view.snapshot, Labels(view.snapshot)
    sample, fit = index.numbered(index.sample(_SAMPLE)), index.header.encoder.fit
    space = _space(labels, sample)
    nearest, trials = [], list[tuple[float, float, bool, bool]]()
    for item, hits, scores in _searched(view, labels, sample):
        is_other = ~np.isin(hits, [copy.number for copy in index.showing([item.picture])])
        own = np.concatenate([hits[:0], *map(labels.rows, item.labels)])
        is_stranger = is_other & ~np.isin(hits, own)
        # Where a large label fills all the hits, a stranger scores no more than the last of them.
        stranger = scores[is_stranger][:1] if is_stranger.any() or len(hits) == len(view) else scores[-1:]
        to_stranger = next(iter(stranger), math.nan) if item.labels and space else math.nan
        nearest.append((next(iter(scores[is_other]), math.nan), to_stranger, len(own) == 1))
        if space and item.labels:
            trials += _trials(labels, space, item, hits[is_other], hits[is_stranger])
    found = Trials(*map(np.array, zip(*trials, strict=True))) if trials else None
    confidence = _confidence(index, found, false_accepts) if found and found.is_unknown.any() else None
    suggestion = _suggestion(index, np.array(nearest).reshape(-1, 3), false_accepts)
    return Calibration(fit, len(index), false_accepts, suggestion, confidence, space if confidence else None)


def _space(labels: Labels, sample: list[Item]) -> Space | None:
    names = list(dict.fromkeys(label for item in sample for label in item.labels))
    if len(names) < 2:
        return None
    most = int(np.clip(_SPACE_WORK // len(labels.mean(names[0])) ** 2, 256, 4096))
    each = max(most // len(names), 4)
    rows = (labels.rows(name) for name in names[: most // each])
    return Space.fitted([labels.vectors(own[:: -(-len(own) // each)]) for own in rows])


def _searched(view: View, labels: Labels, sample: list[Item]) -> Iterator[tuple[Item, np.ndarray, np.ndarray]]:
    """Each item with its hits and their scores, down to some of other labels."""
    encoder, num_classes = view.snapshot.encoder, len(view.snapshot.encoder.metadata.class_names)
    for items in chunks(sample, _AT_ONCE):
        stored = view.signatures[[item.number for item in items]]
        queries = concatenate(
            [as_query(stored[[row]], lambda: encoder.codebook, num_classes) for row in range(len(items))]
        )
        largest = max(sum(len(labels.rows(label)) for label in item.labels) for item in items)
        yield from zip(items, *view.search(queries, min(largest + HITS_COMPARED, _MOST_HITS)), strict=True)


def _trials(
    labels: Labels, space: Space, item: Item, others: np.ndarray, strangers: np.ndarray
) -> Iterator[tuple[float, float, bool, bool]]:
    (vector,) = labels.vectors(np.array([item.number]))
    names, means = labels.candidates(np.append(others[:1], strangers[:_STRANGERS_COMPARED]), space)
    query, counts = space.project(vector), {label: len(labels.rows(label)) for label in item.labels}
    foreign = np.sort((means @ query)[[name not in counts for name in names]])[::-1]
    rest = [(labels.mean(label) * count - vector) / (count - 1) for label, count in counts.items() if count > 1]
    if len(foreign):
        yield foreign[0], foreign[0] - next(iter(foreign[1:]), 0.0), False, True
    if len(foreign) and rest:
        own = float((space.project(np.array(rest)) @ query).max())
        best, second = sorted([own, *foreign[:2]], reverse=True)[:2]
        yield best, best - second, best == own, False


def _confidence(index: Snapshot, trials: Trials, false_accepts: float) -> Confidence:
    return Confidence.fitted(trials, false_accepts)


def _suggestion(index: Snapshot, nearest: np.ndarray, false_accepts: float) -> Suggestion | None:
    """`nearest` has each image's best score, its best with another label, and whether it is alone in its own."""
    is_alone = nearest[:, 2] == 1  # and so has no true match to keep
    to_others = nearest[~is_alone if np.count_nonzero(~is_alone) >= FEWEST_PHOTOS else slice(None), 0]
    to_others, to_strangers = (scores[~np.isnan(scores)] for scores in (to_others, nearest[:, 1]))
    if len(to_others) < FEWEST_PHOTOS:
        return None
    if has_labels := len(to_strangers) >= FEWEST_PHOTOS:
        score = passed_by(to_strangers, false_accepts) + 1e-3  # it is rounded down
    else:
        kept = SHARE_KEPT_WITH_NOVELTY if index.encoder.metadata.knows_novelty else SHARE_KEPT
        score = np.quantile(to_others, 1 - kept, method="lower")
    min_score = marked_score(score, fit := index.header.encoder.fit)
    turns_away = float(np.mean(to_strangers < min_score)) if has_labels else None
    return Suggestion(min_score, float(np.mean(to_others >= min_score)), turns_away, len(to_others), fit)
