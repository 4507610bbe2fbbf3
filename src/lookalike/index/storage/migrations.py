"""Reading formats 1 and 2 into today's values. The first change writes those as today's format."""

import json
import os
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from lookalike.data.sources.pictures import stamp_of
from lookalike.data.sources.spelling import plain
from lookalike.errors import first_line
from lookalike.index.items import DIGEST_BYTES, ID, LABEL, Edit, Item, Status
from lookalike.index.storage.catalogue import Catalogue, sqlite_uri, translating
from lookalike.index.storage.damage import StoredFile
from lookalike.index.storage.encoder import EncoderFiles, StoredEncoder
from lookalike.index.storage.journal import Journal
from lookalike.index.storage.snapshot import Header, Snapshot, State
from lookalike.index.storage.vectors import Layout, Records, from_arrays, pack
from lookalike.threads import batches

UNRECORDED = "unrecorded"  # as a precision

_STAYS = 2**62  # as format 2's `left_in`
_LATER = 1  # as a moment: after the first run
_PHOTOS = "SELECT id, name, digest, labels, fields, size, modified, changed, is_later, left_at, left_in FROM photos"

Row = tuple[Item, bytes]  # with its record


def read_earlier_format(index: Path, version: int, current: Mapping[str, Any], last: Snapshot | None) -> Snapshot:
    """`last` is given again if nothing has changed."""
    if version == 1:
        return _read_format_1(index, current)
    (file := index / StoredFile(current["catalogue"]).name).stat()  # SQLite would not say that it is missing
    with translating(index), closing(sqlite3.connect(f"{sqlite_uri(file.absolute())}?mode=rw", 600, uri=True)) as old:
        old.execute("BEGIN")
        stored = json.loads(old.execute("SELECT json FROM state").fetchone()[0])
        revision = StoredFile(file.name, stored["revision"])
        return last if last and last.header.catalogue == revision else _read_format_2(index, current, old, stored)


def _read_format_2(
    index: Path, current: Mapping[str, Any], old: sqlite3.Connection, stored: dict[str, Any]
) -> Snapshot:
    files, tables = current["encoder"], []
    names = dict(zip(("checkpoint", "extractor", "head"), [files["checkpoint"], *files["graphs"]], strict=False))
    encoder = EncoderFiles.measured(index, names, current["checkpoint_digest"], current["num_bytes"])
    if any(file.size != files["sizes"][file.name] for file in encoder.files.values()):
        raise ValueError("its encoder is cut off, or has been changed")
    for file in filter(None, (current["signatures"], current["features"])):
        shape = stored["num_rows"], Layout(file["fields"], file["num_bits"]).record_size
        tables.append(np.memmap(index / StoredFile(file["name"]).name, np.uint8, "r", shape=shape))
    feature_bytes = sum(table.shape[1] for table in tables[1:])
    layout = Layout(current["signatures"]["fields"], current["signatures"]["num_bits"], feature_bytes)
    edits = {os.fsdecode(name): edit for name, *edit in old.execute("SELECT * FROM edits")}

    def rows() -> Iterator[Row]:
        # Of the rows that have left, those whose picture no photo has are kept, as it may come back.
        left = f"SELECT max(id) FROM photos GROUP BY digest HAVING max(left_in) < {_STAYS}"
        removed = {digest for is_removed, digest, *_ in edits.values() if is_removed}
        for row in old.execute(f"{_PHOTOS} WHERE left_in = {_STAYS} OR id IN ({left}) ORDER BY id"):
            number, name, digest, labels, fields, *stamp, is_later, left_at, left_in = row
            item = _item(os.fsdecode(name), digest, json.loads(labels), json.loads(fields), stamp)
            if left_in != _STAYS:
                item = item.missing(left_at)
            elif item.name in edits:
                item = _edited(item, *edits.pop(item.name)[2:])
            if item.status == Status.PRESENT or digest not in removed:
                yield item._replace(born=_LATER * is_later), b"".join(table[number].tobytes() for table in tables)
        for name, (is_removed, digest, labels, fields) in edits.items():
            item = _item(name, digest, (), {}, (0, 0, 0))._replace(has_record=False)
            yield item.removed() if is_removed else _edited(item, labels, fields).missing(0), bytes(layout.record_size)

    fitted_on = stored["num_photos"] if feature_bytes else stored["fitted_on"]
    state = State(
        stored["photos"], stored["photos_from_index"], stored["precisions"], fitted_on, 0, stored["num_photos"]
    )
    return _snapshot(index, 2, StoredFile(current["catalogue"], stored["revision"]), rows(), encoder, layout, state)


def _read_format_1(index: Path, current: Mapping[str, Any]) -> Snapshot:
    arrays = _read_arrays(index / (file := StoredFile(current["catalogue_file"])).name)
    signatures = from_arrays(arrays, arrays["num_bits"].item() if "bits" in arrays else None)
    shapes = {"names": ("S",), "labels": ("S",), "digests": ("S",), "stamps": ("i", 3)}
    if not (count := len(signatures)) or len(features := arrays.get("features", arrays["names"])) != count:
        raise ValueError("rows are missing")
    if any((arrays[name].dtype.kind, *arrays[name].shape[1:]) != shape for name, shape in shapes.items()):
        raise ValueError("its columns do not fit together")
    items = (
        _item(os.fsdecode(name), digest, [os.fsdecode(label)] if label else [], {}, stamp)
        for name, label, digest, stamp in zip(*(arrays[column].tolist() for column in shapes), strict=True)
    )
    kept = features if "features" in arrays else None
    encoder = EncoderFiles.measured(index, {"checkpoint": current["encoder_file"]}, current["checkpoint_digest"], None)
    layout = Layout.like(signatures, 0 if kept is None else kept[0].nbytes)
    state = State(current["photos"], current["photos_from_index"], [UNRECORDED], count * (kept is not None), 0, count)
    return _snapshot(index, 1, file, zip(items, pack(signatures, kept), strict=True), encoder, layout, state)


def _item(name: str, digest: bytes, labels: Iterable[str], fields: Mapping[str, str], stamp: Iterable[int]) -> Item:
    if len(content := bytes.fromhex(digest.decode())) != DIGEST_BYTES:
        raise ValueError("a digest is missing")
    cells = {LABEL: tuple(labels)} | {column: (value,) for column, value in fields.items()}
    key = next((value for column, value in fields.items() if plain(column) == ID), None)
    return Item(
        key, name, content, {column: values for column, values in cells.items() if values}, stamp_of(name, *stamp)
    )


def _edited(item: Item, labels: str, fields: str) -> Item:
    """What the table had under these values was not kept, so the next update finds it out."""
    given = {column: [value] * bool(value) for column, value in (json.loads(fields) or {}).items()}
    given |= {} if json.loads(labels) is None else {LABEL: json.loads(labels)}
    edits = {column: Edit(tuple(values), None) for column, values in given.items()}
    key = None if ID in map(plain, edits) else item.key
    return item._replace(key=key, edits=edits, is_added=True)


def _snapshot(
    index: Path,
    version: int,
    file: StoredFile,
    rows: Iterable[Row],
    encoder: EncoderFiles,
    layout: Layout,
    state: State,
) -> Snapshot:
    catalogue, scratch, stored = Catalogue(index), tempfile.TemporaryFile(), StoredFile(file.name)  # noqa: SIM115
    for part in batches(rows):
        catalogue.append(catalogue.count, [item for item, _ in part])
        scratch.write(content := b"".join(record for _, record in part))
        stored = stored.extended(content)
    catalogue.finish()
    scratch.flush()
    records, header = Records(scratch, stored, layout.record_size), Header(encoder, layout, file, file, file, state)
    return Snapshot(
        header, StoredEncoder(index, encoder), catalogue, Journal(index, file.name, records), records, version
    )


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(path) as arrays:
            return {name: np.asarray(array) for name, array in arrays.items()}
    except (PermissionError, MemoryError):
        raise
    except Exception as error:  # from zipfile, zlib and NumPy's parser of headers
        raise ValueError(first_line(error)) from error
