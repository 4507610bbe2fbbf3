"""Copying an index into new files: to bring format 1 up to date, and to shed the rows that have left."""

import time
from collections.abc import Sequence
from dataclasses import replace

from lookalike.collection import stored_encoder
from lookalike.collection.chunks import chunks
from lookalike.collection.snapshot import FORMAT_VERSION, Header, Snapshot
from lookalike.collection.store import IndexStore
from lookalike.collection.stored_encoder import EncoderFiles, new_name

DAYS_KEPT = 30

_MOST_WASTE = 0.5  # rows that nothing needs, for each photo


def kept_since() -> float:
    """A photo that left after this comes back without being encoded."""
    return time.time() - DAYS_KEPT * 86_400


def migrated(store: IndexStore, snapshot: Snapshot) -> tuple[Snapshot, list[str]]:
    """The index in today's format, with the same ids, and notes for the user. The old files go last."""
    if snapshot.format_version == FORMAT_VERSION:
        return snapshot, []
    graphs, notes = stored_encoder.write_graphs(store.path, snapshot.encoder.checkpoint.encoder, ())
    encoder = EncoderFiles.measured(store.path, snapshot.header.encoder.checkpoint, graphs)
    _copy(store, snapshot, replace(snapshot.header, encoder=encoder), range(len(snapshot.catalogue)))
    return store.read_finished(), notes


def shed_waste(store: IndexStore, snapshot: Snapshot) -> None:
    catalogue = snapshot.catalogue
    spare = catalogue.state.num_rows - (1 + _MOST_WASTE) * len(catalogue)
    if spare > 0 and spare > len(dropped := catalogue.dropped(kept_since())):
        _copy(store, snapshot, snapshot.header, sorted([*catalogue.ids().tolist(), *dropped]))


def _copy(store: IndexStore, snapshot: Snapshot, header: Header, ids: Sequence[int]) -> None:
    catalogue = snapshot.catalogue
    header = replace(
        header,
        catalogue=new_name("photos", ".sqlite"),
        signatures=replace(header.signatures, name=new_name("signatures", ".bin")),
        features=header.features and replace(header.features, name=new_name("features", ".bin")),
    )
    with store.rewriting(header) as change:
        change.state = replace(catalogue.state, revision=0, num_rows=0, num_photos=0, columns=[])
        change.remember(catalogue.edits())
        for rows in map(list, chunks(ids)):
            change.append(catalogue.entries(rows), *(records[rows].tobytes() for records in snapshot.records))
