"""Making the next catalogue: rows that are known are used again, and the rest are encoded."""

import time
from dataclasses import replace

import numpy as np

from lookalike.collection import fitting
from lookalike.collection.catalogue import Catalogue, short_digests
from lookalike.collection.encoding import Encoding
from lookalike.collection.journal import Journal
from lookalike.collection.rows import Rows
from lookalike.collection.scan import Scan
from lookalike.collection.store import IndexStore
from lookalike.errors import LookalikeError
from lookalike.search import Descriptors

DAYS_KEPT = 30


class Builder:
    """`kept` is the catalogue so far, if its rows are still good. `found` learns what files held when decoded."""

    def __init__(self, store: IndexStore, found: Scan, kept: Catalogue | None) -> None:
        self._store = store
        self._found = found
        self._kept = kept
        self._known = [kept.dropped, kept.encoded] if kept else []
        self._order = found.records.shuffled(np.arange(len(found.records)))
        self.encoded = 0
        self.notes: list[str] = []
        self.has_fitted = self.has_new_rows = False

    def build(self, encoding: Encoding, settled_at: int) -> Catalogue:
        """Below `settled_at` photos, what is fitted is provisional, and the features are kept for the next fit."""
        if not encoding.is_fitting:
            self._encode(encoding, self._readable())
            return self._catalogue()
        sample = self._readable()[: fitting.sample_size(encoding)]
        self._encode(encoding, sample)
        digests, kept = self._found.digests[self._readable()], self._kept
        if kept and not encoding.is_changed and np.array_equal(kept.digests, digests):
            return replace(self._catalogue(), rows=kept.rows, features=kept.features)

        self.notes += fitting.fit(encoding, self._features_of(sample))
        self.has_fitted = True
        if len(digests) < settled_at:
            self._encode(encoding, self._readable())
            catalogue = self._catalogue()
            return replace(catalogue, rows=encoding.finish(catalogue.rows), features=self._features_of(self._order))
        self._known = [encoding.finish(self._all_rows())]
        catalogue = self.build(replace(encoding, is_fitting=False), settled_at)
        return replace(catalogue, fitted_on=short_digests(catalogue.digests)) if encoding.num_bytes else catalogue

    def _readable(self) -> np.ndarray:
        """In tie-breaking order, so that the first ones are a random sample."""
        return self._order[self._found.digests[self._order] != b""]

    def _encode(self, encoding: Encoding, wanted: np.ndarray) -> None:
        """Encodes each content that has no row yet, once."""
        found, journal = self._found, Journal(self._store.path, encoding.key)
        known_before = sum(map(len, self._known))
        self._known += journal.earlier_work()
        try:
            for one_of_each in (True, False):  # a copy stands in where the first file has changed or failed meanwhile
                done = {b"", *(digest for rows in self._known for digest in rows.digests.tolist())}
                ids = np.sort(wanted[[digest not in done for digest in found.digests[wanted].tolist()]])
                if one_of_each:
                    ids = np.sort(ids[np.unique(found.digests[ids], return_index=True)[1]])
                for batch, rows, unreadable in encoding.rows(found.records, ids):
                    for photo, reason in unreadable.items():
                        found.skip(photo, reason)
                    if rows is not None:
                        found.digests[batch] = rows.digests
                        self._known.append(rows)
                        self.encoded += len(rows)
                        journal.add(rows)
        finally:
            journal.flush()
        self.has_new_rows |= sum(map(len, self._known)) > known_before
        if not (found.digests[wanted] != b"").any():
            name, reason = next(reversed(found.skipped.items()))
            raise LookalikeError(f"None of the photos can be read, so nothing was changed. One, {name}: {reason}.")

    def _all_rows(self) -> Rows:
        try:
            self._known = [Rows.join(self._known)]
        except ValueError as error:
            raise self._store.damaged("its signatures are not its encoder's") from error
        return self._known[0]

    def _features_of(self, ids: np.ndarray) -> Descriptors:
        digests = self._found.digests[ids]
        features = self._all_rows().of(digests[digests != b""]).values
        assert isinstance(features, Descriptors)
        return features

    def _catalogue(self) -> Catalogue:
        found, kept, ids, rows = self._found, self._kept, self._readable(), self._all_rows()
        now, left_at, present = int(time.time()), {}, set(found.digests.tolist())
        if kept:
            left_at = dict(zip(kept.dropped.digests.tolist(), kept.dropped_at.tolist(), strict=True))
            left_at |= dict.fromkeys(kept.digests.tolist(), now)
        left_at = {
            digest: at for digest, at in left_at.items() if digest not in present and now - at < DAYS_KEPT * 86_400
        }
        return Catalogue(
            names=found.records.names[ids],
            labels=found.labels[ids],
            stamps=found.stamps[ids],
            rows=rows.of(found.digests[ids]),
            features=None,
            dropped=rows.of(np.array(list(left_at), "S")),
            dropped_at=np.array(list(left_at.values()), np.int64),
            fitted_on=kept.fitted_on if kept else short_digests(found.digests[:0]),
        )
