"""A `min_score` that tells "no match" from a match, measured on the index's own photos."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from lookalike.errors import LookalikeError
from lookalike.export.fits import marked_score
from lookalike.images.decode import UnreadableImage
from lookalike.index.filters import ANY_OF, Condition, typed
from lookalike.index.items import LABEL, Item
from lookalike.index.search import Searcher
from lookalike.index.storage.snapshot import Snapshot
from lookalike.index.views import View
from lookalike.search import Codes, Descriptors, Signatures, concatenate
from lookalike.threads import chunks

FEWEST_PHOTOS = 20
# A later query, from another day or camera, scores lower than an index's own photos. An encoder that knows novelty
# turns strangers away by itself, and leaves more room for that.
SHARE_KEPT, SHARE_KEPT_WITH_NOVELTY = 0.98, 0.99
# The share of new products that a trained model turns away. Under a hierarchy, those with relatives score high.
SHARE_OF_NEW_PRODUCTS, SHARE_UNDER_A_HIERARCHY = 0.25, 0.1

_MOST_STORED, _MOST_ENCODED = 1000, 200
_AT_ONCE = 64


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


def suggest_min_score(searcher: Searcher) -> Suggestion:
    sample = list(_sample(searcher))
    scores = np.array([row for part in chunks(sample, _AT_ONCE) for row in _best_scores(searcher, part)]).reshape(-1, 3)
    is_alone = scores[:, 2] == 1
    if np.count_nonzero(~is_alone) >= FEWEST_PHOTOS:  # the only photo of its label has no true match to keep
        scores[is_alone, 0] = math.nan
    to_others, to_strangers = (column[~np.isnan(column)] for column in scores.T[:2])
    if len(to_others) < FEWEST_PHOTOS:
        raise TooFewPhotos(
            f"A suggestion for min_score needs {FEWEST_PHOTOS} different photos that can be read. Index more."
        )
    metadata, has_labels = searcher.snapshot.encoder.for_queries.metadata, len(to_strangers) >= FEWEST_PHOTOS
    kept = SHARE_KEPT_WITH_NOVELTY if metadata.knows_novelty else SHARE_KEPT
    score = np.quantile(to_others, 1 - kept, method="lower")
    if has_labels and metadata.is_trained:
        # It may have been trained on these very photos, which then match each other far better than a query will.
        # How they score with other labels is less inflated, except where a class's bare code is all that is left.
        share = SHARE_OF_NEW_PRODUCTS if metadata.rule.class_similarity is None else SHARE_UNDER_A_HIERARCHY
        stored, by_labels = searcher.snapshot.signatures, np.quantile(to_strangers, share)
        is_bare_code = isinstance(stored, Codes) and stored.classes is None
        score = min(score, (score + by_labels) / 2 if is_bare_code else by_labels)
    min_score = marked_score(score, fit := searcher.snapshot.header.encoder.fit)
    turns_away = float(np.mean(to_strangers < min_score)) if has_labels else None
    return Suggestion(min_score, float(np.mean(to_others >= min_score)), turns_away, len(to_others), fit)


def _sample(searcher: Searcher) -> Iterator[tuple[Item, Signatures]]:
    snapshot = searcher.snapshot
    most = _MOST_STORED if isinstance(snapshot.signatures, Descriptors) else _MOST_ENCODED
    for item in snapshot.numbered(snapshot.present()[:most]):
        with suppress(UnreadableImage):
            yield item, next(searcher.encode([searcher.like(item)]))


def _best_scores(searcher: Searcher, sample: Sequence[tuple[Item, Signatures]]) -> Iterator[tuple[float, float, int]]:
    """For each photo: its best score with another picture, and with one of none of its labels; its labels' size."""
    snapshot, view = searcher.snapshot, searcher.view()
    by_labels = {labels: _labelled(snapshot, view, labels) for labels in {item.labels for item, _ in sample}}
    copies = [[copy.number for copy in snapshot.showing([item.picture])] for item, _ in sample]
    depth = max(map(len, by_labels.values())) + max(map(len, copies)) + 1
    queries = [query for _, query in sample]
    is_alike = len({tuple(query.arrays()) for query in queries}) == 1  # not where only some pictures are at hand
    parts = [view.search(part, depth) for part in ([concatenate(queries)] if is_alike else queries)]
    for (item, _), same, numbers, scores in zip(sample, copies, *map(np.vstack, zip(*parts, strict=True)), strict=True):
        is_other, relevant = ~np.isin(numbers, same), by_labels[item.labels]
        strangers = scores[is_other & ~np.isin(numbers, relevant)] if item.labels else ()
        yield next(iter(scores[is_other]), math.nan), next(iter(strangers), math.nan), len(relevant)


def _labelled(snapshot: Snapshot, view: View, labels: Sequence[str]) -> list[int]:
    rows = snapshot.matching(Condition(LABEL, ANY_OF, tuple(typed(LABEL, label) for label in labels)))
    return [row for row in np.unique(rows).tolist() if row in view]
