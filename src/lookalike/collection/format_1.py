"""Reading an index of format 1, whose catalogue and signatures are one .npz file. Nothing is written."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lookalike.collection.catalogue import DIGEST_LENGTH, Catalogue, Entry
from lookalike.collection.change import changing
from lookalike.collection.signature_file import SignatureFile, from_arrays, pack
from lookalike.collection.snapshot import DATA_FILE, Header, Snapshot
from lookalike.collection.stored_encoder import EncoderFiles, StoredEncoder
from lookalike.errors import first_line
from lookalike.search import Descriptors

UNRECORDED = "unrecorded"  # as a precision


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
