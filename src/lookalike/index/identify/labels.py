"""Each label's images, and their mean."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Self

import numpy as np
import xxhash

from lookalike.index.filters import ANY_OF, Condition, typed
from lookalike.index.items import LABEL
from lookalike.index.storage.snapshot import Snapshot
from lookalike.search import Quantised
from lookalike.search.codebook import stored_vectors
from lookalike.search.signatures import NUM_CENTRES
from lookalike.threads import chunks

HITS_COMPARED = 64
MOST_COMPARED = 1000  # with more labels than this, only those of a query's first hits are scored

_MOST_MEANS_KEPT = 100_000

Project = Callable[[np.ndarray], np.ndarray]


class Labels:
    """The labels of one snapshot. A mean is computed when it is first needed, and outlasts edits of other labels."""

    def __init__(self, snapshot: Snapshot, earlier: "Labels | None" = None) -> None:
        self.snapshot = snapshot
        is_later = earlier and earlier.snapshot.journal is snapshot.journal and len(earlier._means) < _MOST_MEANS_KEPT
        self._means: dict[int, np.ndarray] = earlier._means if earlier and is_later else {}  # by a hash of the rows
        self._by_label: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self._all: tuple[Project, np.ndarray] | None = None

    def of(self, snapshot: Snapshot) -> Self:
        return self if snapshot is self.snapshot else type(self)(snapshot, self)

    @cached_property
    def names(self) -> list[str]:
        return list(self.snapshot.label_counts)

    def rows(self, label: str) -> np.ndarray:
        return self._described(label)[0]

    def mean(self, label: str) -> np.ndarray:
        return self._described(label)[1]

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        return stored_vectors(self.snapshot.signatures[rows], lambda: self.snapshot.encoder.codebook)

    def candidates(self, hits: np.ndarray, project: Project) -> tuple[list[str], np.ndarray]:
        """The labels to score for a query with these first hits, and their projected means."""
        if len(self.names) > MOST_COMPARED:
            names = list(dict.fromkeys(label for item in self.snapshot.numbered(hits) for label in item.labels))
            return names, self._projected(names, project)
        if (known := self._all) is None or known[0] != project:
            self._all = known = project, self._projected(self.names, project)
        return self.names, known[1]

    def _projected(self, names: Sequence[str], project: Project) -> np.ndarray:
        means = [self.mean(name) for name in names or self.names[:1]]
        return project(np.array(means, np.float32))[:, : len(names)]

    @cached_property
    def _holds(self) -> np.ndarray:
        return np.append(self.snapshot.holding(), False)

    def _described(self, label: str) -> tuple[np.ndarray, np.ndarray]:
        if label not in self._by_label:
            rows = self.snapshot.matching(Condition(LABEL, ANY_OF, (typed(LABEL, label),)))
            rows = rows[self._holds.take(rows, mode="clip")]
            if (key := xxhash.xxh3_64_intdigest(rows)) not in self._means:
                self._means[key] = np.sum([self._sum(some) for some in chunks(rows)], axis=0) / max(len(rows), 1)
            self._by_label[label] = rows, self._means[key]
        return self._by_label[label]

    def _sum(self, rows: np.ndarray) -> np.ndarray:
        if not isinstance(stored := self.snapshot.signatures[rows], Quantised):
            return stored_vectors(stored, lambda: None).sum(axis=0)
        centres = self.snapshot.encoder.codebook.centres  # counting their uses is far quicker than decoding each row
        uses = np.bincount(
            (stored.centres() + NUM_CENTRES * np.arange(len(centres))).ravel(), minlength=centres[..., 0].size
        )
        return uses.astype(np.float32) @ centres.reshape(-1, centres.shape[2])
