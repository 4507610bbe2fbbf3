"""The items that a filter leaves, ready to be ranked. A change adds a small gallery beside the large one."""

import threading
from typing import NamedTuple

import numpy as np

from lookalike.errors import LookalikeError
from lookalike.index.filters import Filter
from lookalike.index.storage.catalogue import tie
from lookalike.index.storage.damage import FOREIGN_SIGNATURES, damaged
from lookalike.index.storage.snapshot import Snapshot
from lookalike.index.storage.vectors import stored_classes
from lookalike.search import Gallery, Signatures, TopK

MOST_CHANGES = 1000  # past so many, a filter's gallery is built again

_FILTERS_KEPT = 8


class _Base(NamedTuple):
    """A filter's gallery at one moment, and for each row then, whether it is in there."""

    snapshot: Snapshot
    gallery: Gallery
    has: np.ndarray


class View:
    """Ranks as a `Gallery` of the matching items would. Its positions are their numbers."""

    def __init__(self, snapshot: Snapshot, wanted: Filter, earlier: "View | None") -> None:
        self.snapshot, self.signatures = snapshot, snapshot.signatures
        self.rule = snapshot.encoder.for_queries.metadata.rule
        self._added, self._gone = np.empty(0, np.int64), np.empty(0, np.int64)
        self._recent: Gallery | None = None
        if earlier is None or not _is_shortly_after(earlier._base.snapshot, snapshot):
            has = np.zeros(snapshot.num_rows, bool)
            has[numbers := snapshot.present(wanted)] = True
            self._base: _Base = _Base(snapshot, self._gallery(self.signatures, numbers), has)
            return
        self._base = then, _, has = earlier._base
        left = np.array(snapshot.journal.left[then.num_left : snapshot.num_left], np.int64)
        self._gone = left[left < then.num_rows][has[left[left < then.num_rows]]]
        if snapshot.num_rows > then.num_rows and len(added := snapshot.present(wanted, start=then.num_rows)):
            self._added, self._recent = added, self._gallery(self.signatures[added], None)

    def __len__(self) -> int:
        return len(self._base.gallery) - len(self._gone) + len(self._added)

    def __contains__(self, number: int) -> bool:
        has = self._base.has
        return bool(has[number] and number not in self._gone if number < len(has) else number in self._added)

    @property
    def positions(self) -> np.ndarray:
        older = self._base.gallery.positions
        return np.append(older[~np.isin(older, self._gone)] if len(self._gone) else older, self._added)

    def search(self, queries: Signatures, k: int) -> TopK:
        hits = self._base.gallery.search(queries, k + len(self._gone))
        if self._recent is None and not len(self._gone):
            return hits
        positions, scores = hits.positions, np.where(np.isin(hits.positions, self._gone), -np.inf, hits.scores)
        ties = np.zeros_like(positions)
        if self._recent is not None:
            places, recent = self._recent.search(queries, k)
            positions, scores = np.hstack([positions, self._added[places]]), np.hstack([scores, recent])
            ties = np.zeros_like(positions)
            if np.isin(recent, hits.scores).any():
                ties.flat[:] = [tie(item.name) for item in self.snapshot.numbered(positions.flat)]
        best = np.lexsort((ties, -scores))[:, : min(k, len(self))]
        return TopK(
            np.take_along_axis(positions, best, 1), np.take_along_axis(scores, best, 1).astype(hits.scores.dtype)
        )

    def _gallery(self, signatures: Signatures, among: np.ndarray | None) -> Gallery:
        classes, num_classes = stored_classes(signatures), len(self.snapshot.encoder.for_queries.metadata.class_names)
        try:
            if classes is None or classes.max(initial=0) < num_classes:  # the kernels check no bounds
                return Gallery(signatures, self.rule, among=among)
        except LookalikeError:
            pass
        raise damaged(self.snapshot.index, FOREIGN_SIGNATURES)


class Views:
    """The latest view for each of the filters that were used last. Threads may share it."""

    def __init__(self) -> None:
        self._latest: dict[Filter, View] = {}
        self._lock = threading.Lock()

    def get(self, snapshot: Snapshot, wanted: Filter) -> View:
        if (view := self._latest.get(wanted)) is None or view.snapshot is not snapshot:
            view = View(snapshot, wanted, view)
        with self._lock:
            others = [(key, other) for key, other in self._latest.items() if key != wanted]
            kept = [(key, other) for key, other in others if other.snapshot.journal is snapshot.journal]
            self._latest = dict([*(pair for pair in kept if not pair[0]), *kept[-_FILTERS_KEPT:], (wanted, view)])
        return view


def _is_shortly_after(then: Snapshot, now: Snapshot) -> bool:
    changes = now.num_rows - then.num_rows, now.num_left - then.num_left
    return now.journal is then.journal and min(changes) >= 0 and max(changes) <= MOST_CHANGES
