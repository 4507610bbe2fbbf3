"""An index's own images as queries. In turn, some labels and some images are left out of all that is fitted."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from lookalike.index.identify.labels import HITS_COMPARED, Labels
from lookalike.index.identify.space import Refit, Space, likeliest, unit
from lookalike.index.items import Item
from lookalike.index.storage.snapshot import Snapshot
from lookalike.index.views import View
from lookalike.search import concatenate
from lookalike.search.codebook import as_query
from lookalike.threads import chunks

if TYPE_CHECKING:
    from lookalike.search.beam import Coder

_FOLDS, _AT_ONCE, _MOST_HITS, _STRANGERS_COMPARED = 10, 64, 512, 8
_SPACE_WORK = 2**28  # the number of rows for a space, times their squared length
_FEWEST_TO_REFIT = 16

Trial = tuple[float, float, bool, bool]  # as in `Trials`


class Asking(NamedTuple):
    """An item that has searched the others.

    Attributes:
        others: its first hits, but for copies of it. `strangers` are those of other labels.
        to_other: the best score that its image would get with those, or NaN. So is `to_stranger`.
        is_alone: in its label.
    """

    item: Item
    others: np.ndarray
    strangers: np.ndarray
    to_other: float
    to_stranger: float
    is_alone: bool


def asking(view: View, labels: Labels, sample: Sequence[Item]) -> Iterator[Asking]:
    index, num_classes = view.snapshot, len(view.snapshot.encoder.metadata.class_names)
    ratio = QuantisingLoss.in_index(index).score_ratio
    for items in chunks(sample, _AT_ONCE):
        stored = view.signatures[[item.number for item in items]]
        queries = [as_query(stored[[row]], lambda: index.encoder.codebook, num_classes) for row in range(len(items))]
        owns = [np.concatenate([np.empty(0, np.int64), *map(labels.rows, item.labels)]) for item in items]
        found = view.search(concatenate(queries), min(max(map(len, owns)) + HITS_COMPARED, _MOST_HITS))
        for item, own, hits, scores in zip(items, owns, found.positions, ratio * found.scores, strict=True):
            is_other = ~np.isin(hits, [copy.number for copy in index.showing([item.picture])])
            is_stranger = is_other & ~np.isin(hits, own)
            # Where a large label fills all the hits, a stranger scores no more than the last of them.
            stranger = scores[is_stranger] if is_stranger.any() or len(hits) == len(view) else scores[-1:]
            best = (next(iter(each), math.nan) for each in (scores[is_other], stranger if item.labels else ()))
            yield Asking(item, hits[is_other][:1], hits[is_stranger][:_STRANGERS_COMPARED], *best, len(own) == 1)  # type: ignore[call-arg, arg-type]


class QuantisingLoss(NamedTuple):
    """What an image's query holds beyond its signature, whose length is 1.

    Attributes:
        noise: its deviation on each axis.
        gain: similar images share some of that, and so score this much higher than if it were only noise. It is 1
            where whole axes are dropped, and most where all are blurred alike, as after whitening.
    """

    noise: np.ndarray
    gain: float

    @classmethod
    def in_index(cls, index: Snapshot) -> Self:
        if (coder := index.encoder.coder) is None or len(coder.centres) + 1 != len(index.encoder.codebook.centres):
            return cls(np.zeros(1), 1.0)
        return cls.of(coder)

    @classmethod
    def of(cls, coder: "Coder") -> Self:
        shares = coder.coded_shares.astype(np.float64).clip(max=0.999)
        variances = (1 - shares) ** (-2 / 3)  # the quantiser has shared out its bits by them
        coded = variances @ shares
        # A query also reaches outside the quantiser's axes, which counts only where the variances hardly fall.
        outside = (len(coder.mean) - len(shares)) * variances.min() * shares.min() / shares.max()
        inside = np.sqrt(variances.sum() / (variances.sum() + outside))
        return cls(np.sqrt(variances * (1 - shares) / coded), float(inside * coded / (variances @ shares**2)))

    @property
    def score_ratio(self) -> float:
        """A hit's score for an image, over that for its signature."""
        return self.gain / float(np.hypot(1, np.linalg.norm(self.noise)))


@dataclass(frozen=True)
class Groups:
    """Some rows of some labels, with their vectors, to fit on."""

    labels: Labels
    rows: dict[str, np.ndarray]
    vectors: dict[str, np.ndarray]

    @classmethod
    def of(cls, labels: Labels, names: Sequence[str]) -> "Groups":
        most = int(np.clip(_SPACE_WORK // len(labels.mean(names[0])) ** 2, 256, 4096))
        each = max(2 * most // len(names), 4)
        rows = {name: (own := labels.rows(name))[:: -(-len(own) // each)] for name in names[: most // 2]}
        return cls(labels, rows, {name: labels.vectors(own) for name, own in rows.items()})

    def trials(self, asked: Sequence[Asking]) -> tuple[list[Trial], np.ndarray]:
        """Each image asks as an unknown, and as a later image of its label. And its best cosine to another label's."""
        folds = {name: place % _FOLDS for place, name in enumerate(self.rows)}
        trials, to_strangers = list[Trial](), np.full(len(asked), math.nan)
        for fold in range(_FOLDS):
            names = {name for name in folds if folds[name] == fold}
            turn = self._without(names, fold)
            for place, each in enumerate(asked) if turn else ():
                assert turn
                if folds.get(next(iter(each.item.labels), None)) == fold:  # type: ignore[arg-type]
                    trials += turn.trials(each, as_unknown=True)
                    to_strangers[place] = turn.to_stranger(each)
                elif each.item.number % _FOLDS == fold and each.item.labels and names.isdisjoint(each.item.labels):
                    trials += turn.trials(each, as_unknown=False)
        return trials, to_strangers

    def _without(self, names: set[str], fold: int) -> "_Turn | None":
        stays = {name: (rows % _FOLDS != fold) & (name not in names) for name, rows in self.rows.items()}
        if not (groups := [self.vectors[name][own] for name, own in stays.items() if own.any()]):
            return None
        left_out, refit = np.concatenate([self.vectors[name][~own] for name, own in stays.items()]), None
        is_own_whitening = self.labels.snapshot.encoder.metadata.knows_novelty
        if is_own_whitening and len(left_out) and sum(map(len, groups)) >= _FEWEST_TO_REFIT:
            refit = Refit.without(left_out, np.concatenate(groups))
        space = Space.fitted([unit(refit.known(group)) for group in groups] if refit else groups)
        return _Turn(self.labels, names, refit, space)


class _Turn:
    def __init__(self, labels: Labels, left_out: set[str], refit: Refit | None, space: Space) -> None:
        self._labels, self._left_out, self._refit, self._space = labels, left_out, refit, space
        self._loss, self._random = QuantisingLoss.in_index(labels.snapshot), np.random.default_rng(0)

    def trials(self, asked: Asking, *, as_unknown: bool) -> Iterator[Trial]:
        labels, item = self._labels, asked.item
        (vector,) = labels.vectors(np.array([item.number]))
        query = self._space.project(self._later(vector + self._loss.noise * self._random.normal(size=len(vector))))
        names, means = labels.candidates(np.append(asked.others, asked.strangers), self._project)
        means = means[:, [name not in self._left_out and name not in item.labels for name in names]]
        counts = {label: len(labels.rows(label)) for label in item.labels if not as_unknown}
        rest = [(labels.mean(label) * count - vector) / (count - 1) for label, count in counts.items() if count > 1]
        if means.shape[1] and (as_unknown or rest):
            means = np.concatenate([self._project(np.array(rest)), means], axis=1) if rest else means
            (best,), (score,), (rival,) = likeliest(query, means, 1)
            yield self._loss.gain * score, self._loss.gain * (score - rival), best < len(rest), as_unknown

    def to_stranger(self, asked: Asking) -> float:
        if self._refit is None or not len(asked.strangers):
            return math.nan
        vectors = self._labels.vectors(np.append(asked.item.number, asked.strangers))
        cosines = unit(self._refit.known(vectors[1:])) @ self._later(vectors[0])
        return self._loss.score_ratio * float(cosines.max())

    def _later(self, vector: np.ndarray) -> np.ndarray:
        return self._refit.later(vector) if self._refit else vector

    def _project(self, means: np.ndarray) -> np.ndarray:
        return self._space.project(self._refit.later(means) if self._refit else means)
