"""What tells a match from "unknown" in one index. It starts from the index's own images, and is stored with it."""

import io
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Self

import numpy as np

from lookalike.errors import LookalikeError
from lookalike.export.fits import marked_score
from lookalike.index.identify.confidence import FALSE_ACCEPTS, Confidence, Trials, passed_by
from lookalike.index.identify.labels import Labels
from lookalike.index.identify.own_trials import Asking, Groups, asking
from lookalike.index.identify.space import Space
from lookalike.index.storage.damage import StoredFile, new_name, reading
from lookalike.index.storage.snapshot import Snapshot
from lookalike.index.views import View

FEWEST_PHOTOS = 20
# Without labels: a later query, from another day or camera, scores lower than an index's own photos. An encoder that
# knows novelty turns strangers away by itself, and leaves more room for that.
SHARE_KEPT, SHARE_KEPT_WITH_NOVELTY = 0.98, 0.99

_SAMPLE = 1000
_GROWTH_TO_MEASURE_AGAIN = 0.1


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
    index, labels = view.snapshot, Labels(view.snapshot)
    asked = list(asking(view, labels, index.numbered(index.sample(_SAMPLE))))
    unlabelled = Calibration(index.header.encoder.fit, len(index), false_accepts, _suggestion(index, asked, None))
    if len(names := list(dict.fromkeys(label for each in asked for label in each.item.labels))) < 2:
        return unlabelled
    groups = Groups.of(labels, names)
    trials, refitted = groups.trials(asked)
    if not any(is_unknown for *_, is_unknown in trials):
        return unlabelled
    confidence = Confidence.fitted(Trials(*map(np.array, zip(*trials, strict=True))), false_accepts)
    to_strangers = np.fmax([each.to_stranger for each in asked], refitted)
    to_strangers = to_strangers[~np.isnan(to_strangers)]
    least = passed_by(to_strangers, false_accepts) if len(to_strangers) >= FEWEST_PHOTOS else None
    space = Space.fitted(list(groups.vectors.values()))
    return replace(unlabelled, suggestion=_suggestion(index, asked, least), confidence=confidence, space=space)


def _suggestion(index: Snapshot, asked: Sequence[Asking], least: float | None) -> Suggestion | None:
    """`least` is the score that few strangers reach, where labels tell that."""
    with_match = [each for each in asked if not each.is_alone]
    to_others = np.array([each.to_other for each in (with_match if len(with_match) >= FEWEST_PHOTOS else asked)])
    to_strangers = np.array([each.to_stranger for each in asked])
    to_others, to_strangers = (scores[~np.isnan(scores)] for scores in (to_others, to_strangers))
    if len(to_others) < FEWEST_PHOTOS:
        return None
    kept = SHARE_KEPT_WITH_NOVELTY if index.encoder.metadata.knows_novelty else SHARE_KEPT
    score = np.quantile(to_others, 1 - kept, method="lower") if least is None else least + 1e-3  # it is rounded down
    min_score = marked_score(float(score), fit := index.header.encoder.fit)
    turns_away = None if least is None else float(np.mean(to_strangers < min_score))
    return Suggestion(min_score, float(np.mean(to_others >= min_score)), turns_away, len(to_others), fit)
