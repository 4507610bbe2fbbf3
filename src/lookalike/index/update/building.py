"""Carrying out what a scan has found: rows that are known are used again, and the rest are encoded."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from lookalike.cache.store import Store
from lookalike.errors import LookalikeError
from lookalike.files import path_from
from lookalike.index.storage.catalogue import Entry
from lookalike.index.storage.change import Change, changing
from lookalike.index.storage.encoder import EncoderFiles, new_name, write_encoder, write_graphs
from lookalike.index.storage.folder import Header, IndexStore, Snapshot
from lookalike.index.storage.migrations import compact, kept_since, migrated
from lookalike.index.storage.vectors import SignatureFile, pack
from lookalike.index.update.encoding import Encoding, fit, rows_at_once, sample_size
from lookalike.index.update.scan import Scan
from lookalike.search import Signatures
from lookalike.threads import chunks

_SEGMENT_BYTES = 2**28


class EmbeddingCache:
    """Records by the digest of a file's content. They are features while `encoding` is fitting.

    Args:
        kept: the index so far, if its rows are of this encoding.
    """

    def __init__(self, index: Path, encoding: Encoding, kept: Snapshot | None) -> None:
        self.encoding = encoding
        self.has_new_rows = False
        self.kept_since = kept_since()  # fixed, so that no row expires in the middle of an update
        self._index = index
        self._kept = kept

    @cached_property
    def _work(self) -> Store:
        """Named by the encoding, so that another model's work is never mixed in."""
        return Store(self._index / f"work-{self.encoding.key}", _SEGMENT_BYTES)

    def get(self, digests: Sequence[bytes]) -> list[bytes | None]:
        records: list[bytes | None] = [None] * len(digests)
        if kept := self._kept:
            rows = kept.catalogue.rows_of(digests, self.kept_since)
            records = [None if row is None else kept.records[-1][row].tobytes() for row in rows]
        if missing := [place for place, record in enumerate(records) if record is None]:
            for place, record in zip(missing, self._work.get([digests[at].decode() for at in missing]), strict=True):
                records[place] = record
                self.has_new_rows |= record is not None
        return records

    def joined(self, digests: Sequence[bytes]) -> bytes:
        return b"".join(record or b"" for record in self.get(digests))

    def put(self, digests: Sequence[bytes], values: Signatures) -> None:
        self._work.put([digest.decode() for digest in digests], [record.tobytes() for record in pack(values)])


class Builder:
    """`found` learns what files held when they were decoded."""

    def __init__(self, store: IndexStore, before: Snapshot | None, found: Scan, encoding: Encoding) -> None:
        self._store = store
        self._before = before
        self._found = found
        self._encoding = encoding
        self.kept = before if before and encoding.can_use_rows_of(before) else None
        self._known = EmbeddingCache(store.path, encoding, self.kept)
        self.encoded = 0
        self.notes: list[str] = []

    def build(self, settled_at: int) -> None:
        """Below `settled_at` photos, what is fitted is provisional, and the features are kept for the next fit."""
        found, kept = self._found, self.kept
        if kept and not self._encoding.is_changed:
            self._encode(self._known, found.arriving)
            is_fit_stale = len(found.arriving) or found.leaving or kept.catalogue.state.revision
            if not (self._encoding.is_fitting and is_fit_stale and len(found.readable)):
                self._change_in_place(kept)
                return
        if not len(found.readable) and not found.skipped:
            raise LookalikeError("Every photo has been removed, so none is left to index. Give --forget-edits.")
        if self._encoding.is_fitting:
            self._write_anew(*self._fit(settled_at))
        else:
            self._encode(self._known, found.readable)
            self._write_anew(self._known)

    def _encode(self, known: EmbeddingCache, wanted: np.ndarray) -> None:
        """Encodes each content that has no row yet, once."""
        found, ids = self._found, np.sort(wanted)
        for one_of_each in (True, False):  # a copy stands in where the first file has changed or failed meanwhile
            ids = ids[found.digests[ids] != b""]
            ids = ids[[record is None for part in chunks(found.digests[ids].tolist()) for record in known.get(part)]]
            now = np.sort(ids[np.unique(found.digests[ids], return_index=True)[1]]) if one_of_each else ids
            for batch, digests, values, unreadable in known.encoding.rows(found.records, now):
                for photo, reason in unreadable.items():
                    found.skip(photo, reason)
                if values is not None:
                    found.digests[batch] = digests
                    known.put(digests, values)
                    self.encoded += len(batch)
            ids = np.setdiff1d(ids, now, assume_unique=True)
        if found.skipped:
            self._require_any(found.readable)

    def _require_any(self, photos: np.ndarray) -> None:
        if not len(photos):
            name, reason = next(reversed(self._found.skipped.items()))
            raise LookalikeError(f"None of the photos can be read, so nothing was changed. One, {name}: {reason}.")

    def _fit(self, settled_at: int) -> list[EmbeddingCache]:
        """The signatures and, if they are still to be kept, the features."""
        found, encoding, features = self._found, self._encoding, self._known
        sample = found.records.shuffled(found.readable)[: sample_size(encoding)]
        self._encode(features, sample)
        if not (is_settled := len(found.readable) >= settled_at):
            self._encode(features, found.readable)
        self._require_any(sample := sample[found.digests[sample] != b""])
        self.notes += fit(encoding, encoding.features(features.joined(found.digests[sample].tolist())))

        signatures = EmbeddingCache(self._store.path, replace(encoding, is_fitting=False), None)
        contents = [*found.digests[found.readable].tolist(), *(entry.digest for entry in self._dropped())]
        for digests in chunks(contents, rows_at_once(encoding)):
            if records := {digest: row for digest, row in zip(digests, features.get(digests), strict=True) if row}:
                signatures.put(list(records), encoding.finish(b"".join(records.values())))
        self._encode(signatures, found.readable)
        return [signatures] if is_settled else [signatures, features]

    def _change_in_place(self, before: Snapshot) -> None:
        found = self._found
        snapshot, notes = migrated(self._store, before)
        self.notes += notes
        arriving, leaving = found.arriving.tolist(), found.leaving
        with changing(snapshot.catalogue, snapshot.header.record_files) as change:
            for entries in map(found.entries, chunks(arriving)):
                change.append(change.arriving(entries), self._known.joined([entry.digest for entry in entries]))
            change.retire(leaving)
            change.restamp(found.new_stamps())
            change.forget(found.forgotten)
            change.remember(found.edits.moved)
            self._describe(change)
        if (arriving or leaving) and not snapshot.header.features:
            compact(self._store, self._store.read_finished(snapshot))

    def _write_anew(self, signatures: EmbeddingCache, features: EmbeddingCache | None = None) -> None:
        found, encoding = self._found, self._encoding
        example, flat = encoding.examples()
        header = Header(
            encoding.checkpoint_digest,
            encoding.num_bytes,
            self._write_encoder(),
            new_name("photos", ".sqlite"),
            SignatureFile.like(example, new_name("signatures", ".bin")),
            SignatureFile.like(flat, new_name("features", ".bin")) if features else None,
        )

        def append(entries: Sequence[Entry]) -> None:
            digests = [entry.digest for entry in entries]
            change.append(entries, *(known.joined(digests) for known in (signatures, features) if known))

        with self._store.rewriting(header) as change:
            for photos in chunks(found.readable.tolist()):
                append(found.entries(photos))
            for entries in chunks(self._dropped()):
                append(entries)
            change.remember(found.edits.holding)
            change.set(fitted_on=len(found.readable) if encoding.num_bytes and not features else 0)
            self._describe(change)

    def _write_encoder(self) -> EncoderFiles:
        index, checkpoint, before = self._store.path, self._encoding.checkpoint, self._before
        is_same_network = before and before.header.checkpoint_digest == self._encoding.checkpoint_digest
        name = write_encoder(index, checkpoint)
        earlier = before.header.encoder.graphs if before and is_same_network else ()
        graphs, notes = write_graphs(index, checkpoint.encoder, earlier)
        self.notes += notes
        return EncoderFiles.measured(index, name, graphs)

    def _dropped(self) -> list[Entry]:
        """The rows of contents that have left lately, or leave now. They may come back."""
        if not self.kept:
            return []
        catalogue, present = self.kept.catalogue, set(self._found.digests.tolist())
        entries = catalogue.entries([*catalogue.dropped(self._known.kept_since), *self._found.leaving])
        by_content = {entry.digest: entry for entry in entries if entry.digest not in present}
        return [
            entry._replace(left_at=entry.left_at or self._found.started_at, is_later=True)
            for entry in by_content.values()
        ]

    def _describe(self, change: Change) -> None:
        root = self._found.records.root
        precisions = {*(self.kept.catalogue.state.precisions if self.kept else ())}
        if self._known.has_new_rows:
            precisions.add(self._encoding.precision)
        change.set(
            photos=str(root.resolve()),
            photos_from_index=path_from(self._store.path, root),
            precisions=sorted(precisions),
        )
