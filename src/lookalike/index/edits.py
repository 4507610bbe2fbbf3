"""Adding and removing one photo. The work does not grow with the index."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from lookalike.data.sources.table import plain, tidy
from lookalike.errors import LookalikeError
from lookalike.files import path_from
from lookalike.images.decode import ImageSource, UnreadableImage, why_unreadable
from lookalike.index.filters import as_text, as_texts, require_columns
from lookalike.index.storage.catalogue import DIGEST_LENGTH, LABEL, Edit, Entry, Stamp, overruled, with_fields
from lookalike.index.storage.change import changing
from lookalike.index.storage.folder import IndexStore, Snapshot
from lookalike.index.storage.migrations import migrated
from lookalike.index.storage.vectors import pack
from lookalike.index.update.scan import stamp_of

SECONDS_TO_WAIT = 30


@contextmanager
def editing(store: IndexStore, earlier: Snapshot) -> Iterator[Snapshot]:
    """The index as it is now, in today's format, with other writers kept out."""
    earlier = store.read_finished(earlier)  # writing would make an index where there is none
    with store.writing(SECONDS_TO_WAIT):
        yield migrated(store, store.read_finished(earlier))[0]


def as_edit(label: object, fields: Mapping[str, object] | None) -> Edit:
    labels = None if label is None else sorted(set(map(tidy, as_texts("label", label))) - {""})
    require_columns("fields", fields := {} if fields is None else fields)
    if LABEL in map(plain, fields):
        raise LookalikeError("fields has a column called label. Give that as label= instead.")
    texts = {name: "" if value is None else as_text(f"The field {name}", value) for name, value in fields.items()}
    return Edit(False, labels=labels, fields=texts)


def add(index: Snapshot, path: Path, given: Edit) -> str:
    stamp, digest, records, precision = _encode(index, path)
    catalogue, name = index.catalogue, _name(index, path)
    old, earlier = catalogue.named(name), catalogue.edits(name).get(name, Edit(False))
    labels = earlier.labels if given.labels is None else given.labels
    fields = dict(given.fields or {})
    entry = Entry(
        name,
        digest,
        tuple(labels) if labels is not None else old.labels if old else (),
        with_fields(old.fields if old else {}, fields),
        stamp,
    )
    with changing(catalogue, index.header.record_files) as change:
        change.append(change.arriving([entry]), *records[: len(index.records)])
        change.retire([old.id] if old else [])
        change.remember({name: Edit(False, digest, labels, overruled(earlier.fields or {}, fields))})
        change.set(precisions=sorted({*change.state.precisions, precision}))
    return name


def remove(index: Snapshot, name: Path) -> None:
    catalogue = index.catalogue
    if (entry := catalogue.named(name.as_posix()) or catalogue.named(_name(index, name))) is None:
        raise LookalikeError(f"{catalogue.index} holds no photo called {name}. Give a hit's name, or its path.")
    with changing(catalogue, []) as change:
        change.retire([entry.id])
        change.remember({entry.name: Edit(True, entry.digest)})


def _encode(index: Snapshot, path: Path) -> tuple[Stamp, bytes, list[bytes], str]:
    """The file's stamp and digest, the records of its signature and its features, and their precision."""
    from lookalike.index.update.devices import Devices  # it brings torch, which `remove` does without

    try:
        stamp = stamp_of(path)
    except OSError as error:
        raise UnreadableImage(path, why_unreadable(error)) from error
    encoder, devices = index.encoder.on_best_device, Devices()
    (encoded,) = devices.features(encoder, [[ImageSource(path)]])
    features = encoded.whole()
    records = [pack(encoder.signatures(features)).tobytes(), features.cpu().numpy().tobytes()]
    return stamp, encoded.digests[0][:DIGEST_LENGTH].encode(), records, encoder.extractor.precision_on(devices.device)


def _name(index: Snapshot, path: Path) -> str:
    """What an update calls this file, which may be reached through a link. Outside the folder, its whole path."""
    path, root = Path(os.path.abspath(path)), index.photos.resolve()  # noqa: PTH100 - `resolve` would follow links
    if inside := next((parent for parent in path.parents if parent.resolve() == root), None):
        return path.relative_to(inside).as_posix()
    relative, whole = path_from(root, path), (path.parent.resolve() / path.name).as_posix()
    is_listed = not relative.startswith("../") or index.catalogue.named(relative) or index.catalogue.edits(relative)
    return relative if is_listed else whole
