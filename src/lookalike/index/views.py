"""The items that a filter leaves, ready to be ranked: those of the catalogue, and beside them the journal's few."""

import copy
import threading
from typing import NamedTuple

import numpy as np

from lookalike.errors import LookalikeError
from lookalike.index.filters import Filter
from lookalike.index.storage.catalogue import tie
from lookalike.index.storage.damage import FOREIGN_SIGNATURES, damaged, reading
from lookalike.index.storage.snapshot import Snapshot
from lookalike.index.storage.vectors import stored_classes
from lookalike.search import Codes, Gallery, Rule, Signatures, TopK

MOST_GONE = 200  # a search asks for so many more hits at most, before its gallery is made again without them
NARROW = 10_000  # a filter that leaves fewer items gets a gallery of its own, which is searched exactly

_FILTERS_KEPT = 8


class _Base(NamedTuple):
    """The catalogue's rows that matched and held when the journal's first `num_left` had gone."""

    gallery: Gallery
    has: np.ndarray  # for each row, whether it is among them
    num_left: int


class View:
    """Ranks as a `Gallery` of the matching items would. Its positions are their numbers."""

    def __init__(self, snapshot: Snapshot, wanted: Filter, earlier: "View | None") -> None:
        self.snapshot, self.signatures = snapshot, snapshot.signatures
        self.rule: Rule = snapshot.encoder.metadata.rule
        base = earlier._base if earlier and earlier.snapshot.journal is snapshot.journal else None
        with reading(snapshot.index):
            if base is None or base.num_left > snapshot.num_left or len(self._gone_from(base)) > MOST_GONE:
                base = self._new_base(wanted)
        self._base: _Base = base
        self._is_exact = False
        self._gone, self._added = self._gone_from(base), snapshot.present(wanted, start=snapshot.catalogue.count)
        self._recent = self._gallery(self.signatures[self._added]) if len(self._added) else None

    def __len__(self) -> int:
        return len(self._base.gallery) - len(self._gone) + len(self._added)

    def __contains__(self, number: int) -> bool:
        has = self._base.has
        return bool(has[number] and number not in self._gone if number < len(has) else number in self._added)

    @property
    def positions(self) -> np.ndarray:
        older = self._base.gallery.positions
        return np.append(older[~np.isin(older, self._gone)] if len(self._gone) else older, self._added)

    def exactly(self) -> "View":
        """The same view, which reads all of the index's cells."""
        view = copy.copy(self)
        view._is_exact = True
        return view

    def search(self, queries: Signatures, k: int) -> TopK:
        try:
            hits = self._base.gallery.search(queries, k + len(self._gone), exact=self._is_exact)
        except ValueError as error:
            raise damaged(self.snapshot.index, str(error)) from error
        if self._recent is None and not len(self._gone):
            return hits
        positions, scores = hits.positions, np.where(np.isin(hits.positions, self._gone), -np.inf, hits.scores)
        ties = np.zeros_like(positions)
        if self._recent is not None:
            places, recent = self._recent.search(queries, k)
            shared = np.intersect1d(scores, recent)
            positions, scores = np.hstack([positions, self._added[places]]), np.hstack([scores, recent])
            ties, is_tied = np.zeros_like(positions), np.isin(scores, shared)
            ties[is_tied] = (
                [tie(item.name) for item in self.snapshot.numbered(positions[is_tied])] if len(shared) else 0
            )
        best = np.lexsort((ties, -scores))[:, : min(k, len(self))]
        scores = np.take_along_axis(scores, best, 1).astype(hits.scores.dtype)
        return TopK(np.take_along_axis(positions, best, 1), scores)

    def _gone_from(self, base: _Base) -> np.ndarray:
        left = np.array(self.snapshot.journal.left[base.num_left : self.snapshot.num_left], np.int64)
        left = left[left < len(base.has)]
        return left[base.has[left]]

    def _new_base(self, wanted: Filter) -> _Base:
        snapshot, records = self.snapshot, self.snapshot.records
        order, has = snapshot.order, np.zeros(snapshot.catalogue.count, bool)
        has[order] = True
        arrays, stored = records.gallery_arrays, snapshot.header.layout.unpack(records.stored)
        whole = _Base(Gallery(stored, self.rule, among=order, arrays=arrays), has, 0) if arrays else None
        if whole and not wanted and len(self._gone_from(whole)) <= MOST_GONE:
            return whole
        has &= snapshot.holding(wanted)[: len(has)]
        is_allowed = has[order]
        if whole and not isinstance(stored, Codes) and np.count_nonzero(is_allowed) >= NARROW:
            return _Base(whole.gallery.only(is_allowed), has, snapshot.num_left)
        records.verify(np.flatnonzero(has))
        return _Base(self._gallery(stored, order[is_allowed].astype(np.int64)), has, snapshot.num_left)

    def _gallery(self, signatures: Signatures, among: np.ndarray | None = None) -> Gallery:
        classes, num_classes = stored_classes(signatures), len(self.snapshot.encoder.metadata.class_names)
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
        if (view := self._latest.get(wanted)) is not None and view.snapshot is snapshot and not wanted:
            return view
        if view is None or view.snapshot is not snapshot:
            view = View(snapshot, wanted, view)
        with self._lock:
            others = [(key, other) for key, other in self._latest.items() if key != wanted]
            kept = [(key, other) for key, other in others if other.snapshot.journal is snapshot.journal]
            self._latest = dict([*(pair for pair in kept if not pair[0]), *kept[-_FILTERS_KEPT:], (wanted, view)])
        return view
