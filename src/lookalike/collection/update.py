"""Bringing an index in line with its photos."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lookalike.collection.catalogue import Catalogue
from lookalike.collection.encoding import SETTLED_AT, Encoding
from lookalike.collection.journal import Journal, Work
from lookalike.collection.scan import Scan, list_photos, scan
from lookalike.collection.store import IndexStore, Snapshot
from lookalike.data.records import name_array
from lookalike.errors import LookalikeError
from lookalike.search import Descriptors, concatenate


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
) -> Update:
    """Make or update the index of a folder or a manifest.

    Args:
        checkpoint: a trained model. Without one, an index keeps its encoder, and a new index gets the default.
        force: go on even if that drops every photo that the index holds.
    """
    records, store = list_photos(Path(photos).expanduser()), IndexStore(Path(index).expanduser())
    if not len(records):
        raise LookalikeError(f"{photos} holds no photos. Check the path, and that its drive is mounted.")
    with store.writing():
        before = store.read()
        store.remove_leftovers(keep_work=True)
        found = scan(records, before.catalogue if before else None)
        if before and not force and not _has_any_of(found, before.catalogue):
            raise LookalikeError(
                f"None of the {len(before.catalogue):,} photos in {index} is in {photos}. Check the path, "
                "and that its drive is mounted. To replace them all, use --force."
            )
        encoding = Encoding.choose(None if checkpoint is None else Path(checkpoint).expanduser(), before)
        return _update(store, before, found, encoding)


def _update(store: IndexStore, before: Snapshot | None, found: Scan, encoding: Encoding) -> Update:
    kept = before if before and before.header.checkpoint_digest == encoding.checkpoint_digest else None
    notes = ["The checkpoint is a new one, so every photo was encoded again."] if before and not kept else []
    journal = Journal(store.path, encoding.key)
    work = list(journal.earlier_work())
    if kept:
        work.append((kept.catalogue.digests, kept.catalogue.features or kept.catalogue.signatures))
    fresh, skipped = _encode_the_rest(found, work, encoding, journal)
    catalogue = _catalogue(found, [*work, *fresh], skipped)

    encoder_file = kept.header.encoder_file if kept else None
    if kept and np.array_equal(kept.catalogue.digests, catalogue.digests):
        catalogue = replace(catalogue, signatures=kept.catalogue.signatures, features=kept.catalogue.features)
    elif encoding.fits_whitening:
        assert isinstance(catalogue.signatures, Descriptors)
        signatures, note = encoding.whiten(catalogue.signatures)
        features = catalogue.signatures if len(catalogue) < SETTLED_AT else None
        catalogue, encoder_file = replace(catalogue, signatures=signatures, features=features), None
        notes += [note] if note else []
    encoder_file = encoder_file or store.write_encoder(encoding.checkpoint)
    store.commit(found.records.root, catalogue, encoder_file, encoding.checkpoint_digest)

    old, new = _contents(before.catalogue) if before else {}, _contents(catalogue)
    return Update(
        total=len(new),
        added=len(new.keys() - old.keys()),
        changed=sum(old[name] != new[name] for name in old.keys() & new.keys()),
        removed=len(old.keys() - new.keys()),
        encoded=sum(len(digests) for digests, _ in fresh),
        skipped=dict(sorted(skipped.items())),
        notes=notes,
    )


def _encode_the_rest(
    found: Scan, done: Iterable[Work], encoding: Encoding, journal: Journal
) -> tuple[list[Work], dict[str, str]]:
    """Encodes each content that has no row yet, once. Also returns every skipped file, with the reason."""
    known = {b"", *(digest for digests, _ in done for digest in digests.tolist())}
    digests, first_ids = np.unique(found.digests, return_index=True)
    ids = np.sort(first_ids[[digest not in known for digest in digests.tolist()]])
    fresh: list[Work] = []
    reasons: dict[bytes, str] = {}
    try:
        for batch, rows in encoding.rows(found.records, ids):
            reasons |= {found.digests[photo]: error.reason for photo, error in batch.unreadable.items()}
            if rows is not None:
                fresh.append((found.digests[batch.ids], rows))
                journal.add(fresh[-1])
    finally:
        journal.flush()
    undecodable = [photo for photo, digest in enumerate(found.digests.tolist()) if digest in reasons]
    return fresh, found.skipped | {found.records.name(photo): reasons[found.digests[photo]] for photo in undecodable}


def _catalogue(found: Scan, work: Sequence[Work], skipped: Mapping[str, str]) -> Catalogue:
    records = found.records
    ids = records.shuffled(np.flatnonzero(~np.isin(records.names, name_array(skipped))))
    if not len(ids):
        name, reason = next(iter(skipped.items()))
        raise LookalikeError(f"None of the photos can be read, so nothing was changed. The first, {name}: {reason}.")
    row_of = {digest: row for row, digest in enumerate(np.concatenate([digests for digests, _ in work]).tolist())}
    rows = concatenate([part for _, part in work])[[row_of[digest] for digest in found.digests[ids].tolist()]]
    labels = name_array([*records.class_names, ""])[records.labels[ids]]
    return Catalogue(records.names[ids], labels, found.stamps[ids], found.digests[ids], rows)


def _has_any_of(found: Scan, catalogue: Catalogue) -> bool:
    present = found.digests != b""
    return bool(
        np.isin(found.digests, catalogue.digests).any() or np.isin(found.records.names[present], catalogue.names).any()
    )


def _contents(catalogue: Catalogue) -> dict[bytes, bytes]:
    return dict(zip(catalogue.names.tolist(), catalogue.digests.tolist(), strict=True))
