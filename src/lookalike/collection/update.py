"""Bringing an index in line with its photos."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lookalike.collection.catalogue import Catalogue
from lookalike.collection.encoding import SETTLED_AT, Encoding
from lookalike.collection.journal import Journal
from lookalike.collection.rows import Rows
from lookalike.collection.scan import Scan, list_photos, scan
from lookalike.collection.store import IndexStore, Snapshot, as_path
from lookalike.data.photo_list import PhotoList
from lookalike.data.phrases import counted, some_of
from lookalike.errors import LookalikeError
from lookalike.search import Descriptors

DAYS_KEPT = 30
_ALARMING_LOSS = 0.25


@dataclass(frozen=True)
class Update:
    """What `update_index` did. `encoded` counts pictures that went through the network: a moved file does not."""

    total: int
    added: int
    changed: int
    removed: int
    encoded: int
    skipped: Mapping[str, str]  # the reason, by path
    notes: Sequence[str]


def update_index(
    photos: str | os.PathLike[str],
    index: str | os.PathLike[str],
    *,
    checkpoint: str | os.PathLike[str] | None = None,
    force: bool = False,
    label_separator: str | None = None,
) -> Update:
    """Make or update the index of a folder or a manifest.

    Args:
        checkpoint: a trained model. Without one, an index keeps its encoder, and a new index gets the default.
        force: drop photos that are out of reach, and go on even if that leaves none of those indexed.
        label_separator: what stands between several labels in one cell of a manifest.

    Example:
        >>> update_index("photos", "photos.index").total
        48
    """
    source, store = as_path("photos", photos), IndexStore(as_path("index", index))
    model = None if checkpoint is None else as_path("checkpoint", checkpoint)
    listed = list_photos(source, label_separator)
    with store.writing():
        before = store.read()
        store.remove_leftovers(keep_work=True)
        encoding = Encoding.choose(model, before)
        found = scan(listed, before.catalogue if before else None, is_folder=source.is_dir(), force=force)
        if before and not force and not _has_any_of(found, before.catalogue):
            raise LookalikeError(
                f"None of the {len(before.catalogue):,} photos in {index} is in {photos}. Check the path, "
                "and that its drive is mounted. To replace them all, use --force."
            )
        update = _update(store, before, found, encoding)
    return replace(update, notes=[*update.notes, *_remarks(listed, found)])


def _update(store: IndexStore, before: Snapshot | None, found: Scan, encoding: Encoding) -> Update:
    kept = before.catalogue if before and before.header.checkpoint_digest == encoding.checkpoint_digest else None
    if found.out_of_reach and not kept:
        raise LookalikeError(
            f"Every photo has to be encoded again, and {some_of(sorted(found.out_of_reach))} cannot be reached. "
            "Bring it back, or drop its photos with --force."
        )
    notes = ["The checkpoint is a new one, so every photo was encoded again."] if before and not kept else []
    journal = Journal(store.path, encoding.key)
    known = [*journal.earlier_work(), *([kept.dropped, kept.encoded] if kept else [])]
    fresh = _encode_the_rest(found, known, encoding, journal)
    try:
        catalogue = _catalogue(found, [*known, *fresh], kept)
    except ValueError as error:
        raise store.damaged("its signatures are not its encoder's") from error

    encoder_file = before.header.encoder_file if before and kept else None
    if kept and np.array_equal(kept.digests, catalogue.digests):
        catalogue = replace(catalogue, rows=kept.rows, features=kept.features)
    elif encoding.fits_whitening:
        features = catalogue.signatures
        assert isinstance(features, Descriptors)
        note, encoder_file = encoding.whiten(features), None
        catalogue = _with_signatures(catalogue, encoding, keep_features=len(catalogue) < SETTLED_AT)
        notes += [note] if note else []
    encoder_file = encoder_file or store.write_encoder(encoding.checkpoint)
    store.commit(found.records.root, catalogue, encoder_file, encoding.checkpoint_digest)

    old, new = _contents(before.catalogue) if before else {}, _contents(catalogue)
    contents = set(new.values())
    if kept and (lost := sum(name not in new and old[name] not in contents for name in old)) > _ALARMING_LOSS * len(
        old
    ):
        notes.append(
            f"Warning: {lost:,} of the index's {len(old):,} photos were dropped. If that is a mistake, index the right "
            f"folder or table within {DAYS_KEPT} days: they come back without being encoded again."
        )
    return Update(
        total=len(new),
        added=len(new.keys() - old.keys()),
        changed=sum(old[name] != new[name] for name in old.keys() & new.keys()),
        removed=len(old.keys() - new.keys()),
        encoded=sum(map(len, fresh)),
        skipped=dict(sorted(found.skipped.items())),
        notes=notes,
    )


def _encode_the_rest(found: Scan, known: Sequence[Rows], encoding: Encoding, journal: Journal) -> list[Rows]:
    """Encodes each content that has no row yet, once. `found` learns what the files held when they were decoded."""
    fresh: list[Rows] = []
    try:
        for one_of_each in (True, False):  # a copy stands in where the first file has changed or failed meanwhile
            done = {b"", *(digest for rows in (*known, *fresh) for digest in rows.digests.tolist())}
            ids = np.flatnonzero([digest not in done for digest in found.digests.tolist()])
            if one_of_each:
                ids = np.sort(ids[np.unique(found.digests[ids], return_index=True)[1]])
            for batch, rows in encoding.rows(found.records, ids):
                for photo, error in batch.unreadable.items():
                    found.skip(photo, error.reason)
                if rows is not None:
                    found.digests[batch.ids] = rows.digests
                    fresh.append(rows)
                    journal.add(rows)
    finally:
        journal.flush()
    return fresh


def _catalogue(found: Scan, known: Sequence[Rows], kept: Catalogue | None) -> Catalogue:
    ids = found.records.shuffled(np.flatnonzero(found.digests != b""))
    if not len(ids):
        name, reason = next(reversed(found.skipped.items()))
        raise LookalikeError(f"None of the photos can be read, so nothing was changed. For example, {name}: {reason}.")
    rows, now, times = Rows.join(known), int(time.time()), {}
    if kept:
        times = dict(zip(kept.dropped.digests.tolist(), kept.dropped_at.tolist(), strict=True))
        times |= dict.fromkeys(kept.digests.tolist(), now)
    present = set(found.digests.tolist())
    times = {digest: at for digest, at in times.items() if digest not in present and now - at < DAYS_KEPT * 86_400}
    dropped = rows.of(np.array(list(times), "S")), np.array(list(times.values()), np.int64)
    columns = found.records.names[ids], found.labels[ids], found.stamps[ids]
    return Catalogue(*columns, rows.of(found.digests[ids]), None, *dropped)


def _with_signatures(catalogue: Catalogue, encoding: Encoding, *, keep_features: bool) -> Catalogue:
    """Of a catalogue whose rows are still features."""
    features, rows = catalogue.signatures, encoding.finish(catalogue.rows)
    assert isinstance(features, Descriptors)
    if keep_features:
        return replace(catalogue, rows=rows, features=features)
    return replace(catalogue, rows=rows, dropped=encoding.finish(catalogue.dropped))


def _remarks(listed: PhotoList, found: Scan) -> list[str]:
    remarks = [
        f"{place} cannot be reached. The index keeps its {counted(count, 'photo')}, unless you give --force."
        for place, count in sorted(found.out_of_reach.items())
    ]
    if any(photo.box for photo in listed.entries):
        remarks.append("The table's boxes were not used: an index holds whole photos.")
    return [*remarks, *listed.remarks, *(f"Training would refuse this: {problem}" for problem in listed.problems[:1])]


def _has_any_of(found: Scan, catalogue: Catalogue) -> bool:
    present = found.digests != b""
    return bool(
        np.isin(found.digests, catalogue.digests).any() or np.isin(found.records.names[present], catalogue.names).any()
    )


def _contents(catalogue: Catalogue) -> dict[bytes, bytes]:
    return dict(zip(catalogue.names.tolist(), catalogue.digests.tolist(), strict=True))
