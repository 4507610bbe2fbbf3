"""Scoring an index as it is served, on labelled queries. Labels that it lacks are the unknowns."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lookalike.data.sources.mirror import on_disk
from lookalike.data.sources.photo_list import Photo
from lookalike.data.sources.source import Source
from lookalike.errors import LookalikeError
from lookalike.files import file_digest
from lookalike.images.decode import ImageSource, UnreadableImage
from lookalike.index.identify.calibration import Calibration
from lookalike.index.identify.confidence import Confidence, Trials, passed_by
from lookalike.index.items import Status, short_digest
from lookalike.index.search import Searcher
from lookalike.terminal import counted, progress_bar, some_of

FEWEST_TO_CALIBRATE = 20
SIZES = {"1": 1, "2 to 5": 5, "6 to 20": 20, "over 20": np.inf}  # a label's photos in the index, at most

_MOST_RANKED = 5000  # hits that count towards AP
_TOP, _BINS, _MOST_CONFUSIONS = 5, 10, 20
_RESAMPLES = 2000
_DECIDING = ("top1", "top5", "map")  # the others move with a threshold, which can be set anew


class Queries(NamedTuple):
    root: Path
    photos: Sequence[Photo]
    notes: Sequence[str]


def read_queries(source: Source) -> Queries:
    """Those with a label. Where the source has a split, only its queries ask."""
    listed = on_disk(source)
    photos = [photo for photo in listed.entries if "query" in photo.roles] or listed.entries
    notes = [f"Skipped {name}: {reason}." for name, reason in listed.notes.skipped.items()]
    if len(photos) < len(listed.entries):
        notes.append(f"The {len(photos):,} test or query rows of {source.title} ask, and its others do not.")
    if not (labelled := [photo for photo in photos if photo.labels]):
        raise LookalikeError(f"No photo of {source.title} has a label. Give a folder for each, or a column label.")
    if len(labelled) < len(photos):
        notes.append(f"Left out {counted(len(photos) - len(labelled), 'photo')} with no label.")
    return Queries(listed.root, labelled, notes)


class Answer(NamedTuple):
    """What an index makes of one query.

    Attributes:
        size: how many of the index's photos have its label. 0 for an unknown.
        scores: of the likeliest `labels`, with their `margins`.
    """

    photo: Photo
    size: int
    labels: Sequence[str]
    scores: np.ndarray
    margins: np.ndarray
    average_precision: float
    is_indexed: bool

    def trial(self, *, without_own: bool = False) -> tuple[float, float, bool, bool]:
        """As `Trials` has it. `without_own` asks as if the index lacked the query's labels."""
        places = [at for at, label in enumerate(self.labels) if not (without_own and label in self.photo.labels)]
        best, *others = self.scores[places].tolist() or [0.0]
        margin = best - max(others, default=0.0) if without_own or not places else float(self.margins[0])
        return best, margin, self.is_among(1) and not without_own, without_own or not self.size

    def is_among(self, count: int) -> bool:
        return not {*self.photo.labels}.isdisjoint(self.labels[:count])


@dataclass(frozen=True)
class Evaluation:
    """An index's answers, and the calibration under which they are judged."""

    answers: Sequence[Answer]
    calibration: Calibration
    notes: Sequence[str]

    @classmethod
    def of(cls, searcher: Searcher, queries: Queries) -> "Evaluation":
        outcomes = list(_ask(searcher, queries))
        answers = [each for each in outcomes if isinstance(each, Answer)]
        notes = [*queries.notes, *(f"Skipped {each}" for each in outcomes if isinstance(each, UnreadableImage))]
        if not any(answer.size for answer in answers):
            asked = some_of(sorted({label for photo in queries.photos for label in photo.labels}), 3)
            raise LookalikeError(
                f"No query that can be read has a label of {searcher.snapshot.index}. Theirs are {asked}, and its "
                f"{some_of(list(searcher.snapshot.label_counts), 3)}. Spell them alike."
            )
        if indexed := [answer.photo.name for answer in answers if answer.is_indexed]:
            some = f"{len(indexed):,} of the queries, such as {indexed[0]}"
            notes.append(f"Warning: the index holds {some}, so the figures are too high.")
        return cls(answers, searcher.judge.calibration(searcher.view()), notes)

    @property
    def trials(self) -> Trials:
        return Trials(*map(np.array, zip(*(answer.trial() for answer in self.answers), strict=True)))

    @property
    def confidence(self) -> Confidence:
        assert self.calibration.confidence is not None
        return self.calibration.confidence

    def calibrated(self, false_accepts: float) -> "Evaluation":
        """With the confidence and its threshold set by these queries."""
        trials, notes = [answer.trial() for answer in self.answers if not answer.is_indexed], list(self.notes)
        if len(trials) < FEWEST_TO_CALIBRATE:
            raise LookalikeError(
                f"--calibrate needs {FEWEST_TO_CALIBRATE} queries that are not in the index. Give more."
            )
        if sum(is_unknown for *_, is_unknown in trials) < FEWEST_TO_CALIBRATE:
            trials += [
                answer.trial(without_own=True) for answer in self.answers if answer.size and not answer.is_indexed
            ]
            notes.append(
                "Few queries are of unknown labels, so each other one also asked as if its own label were unknown."
            )
        confidence = Confidence.fitted(Trials(*map(np.array, zip(*trials, strict=True))), false_accepts)
        calibration = replace(
            self.calibration, confidence=confidence, false_accepts=false_accepts, num_queries=len(self.answers)
        )
        return Evaluation(self.answers, calibration, notes)

    def at(self, false_accepts: float) -> "Evaluation":
        """With the threshold that lets in this share of these queries' unknowns."""
        if not (trials := self.trials).is_unknown.any():
            raise LookalikeError("No query is of a label that the index lacks. Add some, or give --calibrate too.")
        threshold = passed_by(self.confidence(trials.scores, trials.margins)[trials.is_unknown], false_accepts)
        return replace(
            self, calibration=replace(self.calibration, confidence=self.confidence._replace(threshold=threshold))
        )

    def by_query(self) -> dict[str, np.ndarray]:
        """What each figure is the mean of. It is NaN for a query that does not count."""
        trials = self.trials
        is_accepted = self.confidence(trials.scores, trials.margins) >= self.confidence.threshold
        of_known = {
            "top1": trials.is_right,
            "top5": [answer.is_among(_TOP) for answer in self.answers],
            "map": [answer.average_precision for answer in self.answers],
            "accepted_right": is_accepted & trials.is_right,
        }
        figures = {name: np.where(trials.is_unknown, np.nan, values) for name, values in of_known.items()}
        return figures | {"false_accepts": np.where(trials.is_unknown, is_accepted, np.nan)}

    def figures(self) -> dict[str, Any]:
        trials, values = self.trials, self.by_query()
        sizes = np.searchsorted(list(SIZES.values()), [answer.size for answer in self.answers])
        by_size = {name: (sizes == place) & ~trials.is_unknown for place, name in enumerate(SIZES)}
        wrong = (answer for answer in self.answers if answer.size and answer.labels and not answer.is_among(1))
        confusions = Counter((", ".join(answer.photo.labels), answer.labels[0]) for answer in wrong)
        return {
            **{name: _mean(each) for name, each in values.items()},
            "calibration_error": calibration_error(self.confidence(trials.scores, trials.margins), trials.is_right),
            "min_confidence": self.confidence.threshold,
            "queries": len(self.answers),
            "unknown_queries": int(trials.is_unknown.sum()),
            "queries_in_index": sum(answer.is_indexed for answer in self.answers),
            "by_photos": {
                size: {"queries": int(own.sum()), **{name: _mean(values[name][own]) for name in list(values)[:-1]}}
                for size, own in by_size.items()
                if own.any()
            },
            "confusions": [
                {"label": label, "answer": answer, "queries": count}
                for (label, answer), count in confusions.most_common(_MOST_CONFUSIONS)
            ],
        }

    def curve(self) -> np.ndarray:
        """(points, 2): the false accepts and the right answers at each threshold. Empty without unknowns."""
        trials = self.trials
        order = np.argsort(-self.confidence(trials.scores, trials.margins))
        counts = np.column_stack([trials.is_unknown[order], trials.is_right[order]]).cumsum(axis=0)
        totals = [trials.is_unknown.sum(), (~trials.is_unknown).sum()]
        return np.vstack([[0, 0], counts / totals]) if all(totals) else np.empty((0, 2))


def calibration_error(confidences: np.ndarray, is_right: np.ndarray) -> float:
    """How far a confidence is from the share of right answers among those like it, on average over ten even bins."""
    bins = np.minimum(confidences * _BINS, _BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidences - is_right)).sum() / len(bins))


def compare(first: Evaluation, second: Evaluation) -> dict[str, Mapping[str, Any]]:
    """The second's figures less the first's, each with its 95% interval over queries, and whether it is surely worse.

    A label that only the second lacks counts as wrong.
    """
    theirs, random, differences = second.by_query(), np.random.default_rng(0), {}
    for name, own in first.by_query().items():
        other = theirs[name] if name == "false_accepts" else np.nan_to_num(theirs[name])
        if len(each := (other - own)[~np.isnan(other - own)]):
            means = [random.choice(each, len(each)).mean() for _ in range(_RESAMPLES)]
            low, high = np.quantile(means, [0.025, 0.975]).tolist()
            is_worse = name in _DECIDING and high < 0
            differences[name] = {"difference": float(each.mean()), "interval": [low, high], "is_worse": is_worse}
    return differences  # type: ignore[return-value]


def _ask(searcher: Searcher, queries: Queries) -> Iterator[Answer | UnreadableImage]:
    view, index = searcher.view(), searcher.snapshot
    with progress_bar() as bar:
        for photo in bar.track(queries.photos, description="Asking"):
            try:
                query = next(searcher.encode([ImageSource(path := queries.root / photo.name, box=photo.box)]))
            except UnreadableImage as error:
                yield error
                continue
            (hits,), _ = view.search(query.without_exponents(), _MOST_RANKED)
            labels, scores, margins = searcher.judge.rank(view, query, hits, _TOP + len(photo.labels))
            own = np.unique(np.concatenate([searcher.judge.labels_of(index).rows(label) for label in photo.labels]))
            ranks = np.flatnonzero(np.isin(hits, own))
            precisions = np.arange(1, len(ranks) + 1) / (ranks + 1)
            copies = index.showing([short_digest(file_digest(path))])
            is_indexed = any(copy.status == Status.PRESENT for copy in copies)
            yield Answer(
                photo,
                len(own),
                labels,
                scores,
                margins,
                precisions.sum() / min(len(own) or 1, _MOST_RANKED),
                is_indexed,
            )


def _mean(values: np.ndarray) -> float | None:
    return float(counting.mean()) if len(counting := values[~np.isnan(values)]) else None
