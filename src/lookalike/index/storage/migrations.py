"""Reading format 1, and copying an index into new files: to bring it up to date, or to compact it."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lookalike.errors import first_line
from lookalike.index.storage.catalogue import DIGEST_LENGTH, Catalogue, Entry
from lookalike.index.storage.change import changing
from lookalike.index.storage.encoder import EncoderFiles, StoredEncoder, new_name, write_graphs
from lookalike.index.storage.folder import DATA_FILE, FORMAT_VERSION, Header, IndexStore, Snapshot
from lookalike.index.storage.vectors import SignatureFile, from_arrays, pack
from lookalike.search import Descriptors
from lookalike.threads import chunks

UNRECORDED = "unrecorded"  # as a precision

DAYS_KEPT = 30

_MOST_UNUSED_ROWS = 0.5  # rows that nothing needs, for each photo


def read_format_1(index: Path, current: Mapping[str, Any]) -> Snapshot:
    if not DATA_FILE.fullmatch(name := current["catalogue_file"]):
        raise ValueError("no file of an index")
    arrays = _read_arrays(index / name)
    signatures = from_arrays(arrays, arrays["num_bits"].item() if "bits" in arrays else None)
    features = Descriptors(arrays["features"]) if "features" in arrays else None
    _require_columns(arrays, len(signatures))
    header = Header(
        current["checkpoint_digest"],
        None,
        EncoderFiles(current["encoder_file"]),
        name,
        SignatureFile.like(signatures, name),
        SignatureFile.like(features, name) if features else None,
    )
    columns = (arrays[column].tolist() for column in ("names", "digests", "labels", "stamps"))
    entries = [
        Entry(os.fsdecode(photo), digest, (os.fsdecode(label),) if label else (), {}, stamp)
        for photo, digest, label, stamp in zip(*columns, strict=True)
    ]
    with changing(catalogue := Catalogue(index, None, create=True), []) as change:
        change.set(photos=current["photos"], photos_from_index=current["photos_from_index"], precisions=[UNRECORDED])
        change.append(entries)
    records = [pack(part) for part in (signatures, features) if part]
    return Snapshot(header, catalogue, records, StoredEncoder(index, header.encoder), format_version=1)


def _require_columns(arrays: Mapping[str, np.ndarray], count: int) -> None:
    shapes = {"names": ("S", count), "labels": ("S", count), "digests": ("S", count), "stamps": ("i", count, 3)}
    if any((arrays[name].dtype.kind, *arrays[name].shape) != shape for name, shape in shapes.items()):
        raise ValueError("its columns do not fit together")
    if not count or len(arrays.get("features", arrays["names"])) != count:
        raise ValueError("rows are missing")
    if (np.strings.str_len(arrays["digests"]) != DIGEST_LENGTH).any():
        raise ValueError("a digest is missing")


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(path) as arrays:
            return {name: np.asarray(array) for name, array in arrays.items()}
    except (PermissionError, MemoryError):
        raise
    except Exception as error:  # from zipfile, zlib and NumPy's parser of headers
        raise ValueError(first_line(error)) from error


def kept_since() -> float:
    """A photo that left after this comes back without being encoded."""
    return time.time() - DAYS_KEPT * 86_400


def migrated(store: IndexStore, snapshot: Snapshot) -> tuple[Snapshot, list[str]]:
    """The index in today's format, with the same ids, and notes for the user. The old files go last."""
    if snapshot.format_version == FORMAT_VERSION:
        return snapshot, []
    graphs, notes = write_graphs(store.path, snapshot.encoder.checkpoint.encoder, ())
    encoder = EncoderFiles.measured(store.path, snapshot.header.encoder.checkpoint, graphs)
    _copy(store, snapshot, replace(snapshot.header, encoder=encoder), range(len(snapshot.catalogue)))
    return store.read_finished(), notes


def compact(store: IndexStore, snapshot: Snapshot) -> None:
    catalogue = snapshot.catalogue
    spare = catalogue.state.num_rows - (1 + _MOST_UNUSED_ROWS) * len(catalogue)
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
