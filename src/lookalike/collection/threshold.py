"""A `min_score` that tells "no match" from a match, measured on the index's own photos."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from lookalike.collection.catalogue import LABEL, Entry
from lookalike.collection.searching import Searcher
from lookalike.data.images import ImageSource, UnreadableImage
from lookalike.errors import LookalikeError
from lookalike.search import Descriptors, Signatures, concatenate

FEWEST_PHOTOS = 20
SHARE_KEPT = 0.98  # a later query, from another day or camera, scores lower than an index's own photos

_MOST_STORED, _MOST_ENCODED = 1000, 200
_DEPTH, _MOST_DEPTH = 16, 4096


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


def suggest_min_score(searcher: Searcher) -> Suggestion:
    sample = list(_sample(searcher))
    scores = np.array(list(_best_scores(searcher, sample)) if sample else []).reshape(-1, 2)
    sizes = searcher.snapshot.catalogue.values(LABEL)
    is_alone = np.array([max(map(sizes.__getitem__, photo.labels), default=0) == 1 for photo, _ in sample], bool)
    if np.count_nonzero(~is_alone) >= FEWEST_PHOTOS:  # the only photo of its label has no true match to keep
        scores[is_alone, 0] = math.nan
    to_others, to_strangers = (column[~np.isnan(column)] for column in scores.T)
    if len(to_others) < FEWEST_PHOTOS:
        raise TooFewPhotos(
            f"A suggestion for min_score needs {FEWEST_PHOTOS} different photos that can be read. Index more."
        )
    min_score = math.floor(1000 * np.quantile(to_others, 1 - SHARE_KEPT, method="lower")) / 1000
    turns_away = float(np.mean(to_strangers < min_score)) if len(to_strangers) >= FEWEST_PHOTOS else None
    return Suggestion(min_score, float(np.mean(to_others >= min_score)), turns_away, len(to_others))


def _sample(searcher: Searcher) -> Iterator[tuple[Entry, Signatures]]:
    """A code's query holds more than is stored, so those photos are encoded again."""
    snapshot = searcher.snapshot
    is_stored = isinstance(snapshot.signatures, Descriptors)
    for entry in snapshot.catalogue.entries(snapshot.catalogue.ids(most=_MOST_STORED if is_stored else _MOST_ENCODED)):
        with suppress(UnreadableImage):
            source = ImageSource(snapshot.photos / entry.name)
            yield entry, snapshot.signatures[[entry.id]] if is_stored else next(searcher.encode([source]))


def _best_scores(searcher: Searcher, sample: list[tuple[Entry, Signatures]]) -> Iterator[tuple[float, float]]:
    """For each photo, its best score with another, and with one of none of its labels. NaN where there is none."""
    gallery, catalogue = searcher.gallery(), searcher.snapshot.catalogue
    hits = gallery.search(concatenate([query for _, query in sample]), _MOST_DEPTH)
    for (photo, _), ids, scores in zip(sample, *hits, strict=True):
        to_other = to_stranger = math.nan
        start, stop = 0, _DEPTH
        while start < len(ids) and math.isnan(to_stranger if photo.labels else to_other):
            for hit, score in zip(catalogue.entries(ids[start:stop]), scores[start:stop].tolist(), strict=True):
                if hit.digest != photo.digest:
                    to_other = np.fmax(to_other, score)
                    if photo.labels and hit.labels and set(hit.labels).isdisjoint(photo.labels):
                        to_stranger = np.fmax(to_stranger, score)
            start, stop = stop, 4 * stop
        yield to_other, to_stranger
