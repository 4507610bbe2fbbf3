"""Adding, describing and removing items. The work does not grow with the index, and a call is all or nothing."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from lookalike.data.sources.pictures import Pictures
from lookalike.data.sources.table import plain, tidy
from lookalike.errors import LookalikeError
from lookalike.files import as_path, file_digest, path_from, replacing
from lookalike.images.decode import ImageSource, UnreadableImage, check_file_size, why_unreadable
from lookalike.images.preprocess import encode_photos
from lookalike.index.filters import as_text, as_texts, require_columns
from lookalike.index.items import LABEL, Cells, Item, Status, now, short_digest
from lookalike.index.storage.folder import IndexStore
from lookalike.index.storage.journal import Change
from lookalike.index.storage.snapshot import UPLOADS, Snapshot
from lookalike.index.storage.vectors import pack

MOST_ID_LETTERS = 1024


class UnknownItem(LookalikeError):
    pass


@dataclass(frozen=True)
class Addition:
    """With an `id`, the picture's bytes go into the index. Without, its file stays where it is."""

    source: ImageSource
    told: Cells
    id: str | None = None

    @classmethod
    def of(cls, path: object, label: object = None, fields: Any = None, id: object = None) -> "Addition":
        told = as_told(label, fields)
        if id is None and isinstance(path, bytes):
            raise LookalikeError("A picture that is given as bytes has no name. Give it an id=.")
        if id is None:
            return cls(ImageSource(as_path("The photo", path)), told)
        if isinstance(path, bytes):
            return cls(ImageSource(path, name="The picture"), told, as_id(id))
        try:
            check_file_size(file := as_path("The photo", path), file.stat().st_size)
            return cls(ImageSource(file.read_bytes(), name=str(file)), told, as_id(id))
        except OSError as error:
            raise UnreadableImage(path, why_unreadable(error)) from error


def as_id(value: object) -> str:
    text = (
        Path(value).as_posix()
        if isinstance(value, os.PathLike)
        else value
        if isinstance(value, str)
        else as_text("The id", value)
    )
    with suppress(UnicodeError):
        if 0 < len(text) <= MOST_ID_LETTERS and b"\0" not in os.fsencode(text):
            return text
    raise LookalikeError(f"The id {text[:50]!r} does not work: give 1 to {MOST_ID_LETTERS:,} letters.")


def as_told(label: object, fields: Mapping[str, object] | None) -> Cells:
    """No values clear a column."""
    require_columns("fields", fields := {} if fields is None else fields)
    if LABEL in map(plain, fields):
        raise LookalikeError("fields has a column called label. Give that as label= instead.")
    told = {
        name: () if value is None else tuple(dict.fromkeys(filter(None, as_texts(f"The field {name}", value))))
        for name, value in fields.items()
    }
    return told if label is None else told | {LABEL: tuple(sorted(set(map(tidy, as_texts("label", label))) - {""}))}


class _Draft:
    """An index with the changes of one call so far. Its own rows are numbered -2, -3 and so on."""

    def __init__(self, index: Snapshot) -> None:
        self.index = index
        self._rows: dict[int, tuple[Item, bytes] | None] = {}
        self._new_under: dict[object, list[int]] = {}

    def with_id(self, id: str) -> list[Item]:
        return [item for item in self._current(self.index.with_ids([id]), id) if item.id == id]

    def named(self, name: str) -> list[Item]:
        return [item for item in self._current(self.index.named([name]), name) if item.name == name and item.digest]

    def showing(self, digest: bytes) -> list[Item]:
        return [item for item in self._current(self.index.showing([digest]), digest) if item.picture == digest]

    def put(self, item: Item, record: bytes | None = None) -> None:
        if item.number == -1:
            item = item._replace(number=-2 - len(self._rows))
        if not item.has_record:
            record = bytes(self.index.header.layout.record_size)
        elif record is None:
            record = row[1] if (row := self._rows.get(item.number)) else self.index.records.read([item.number])[0]
        self._rows[item.number] = item, record
        for key in {item.id, item.name, item.picture}:
            self._new_under.setdefault(key, []).append(item.number)

    def drop(self, item: Item) -> None:
        self._rows[item.number] = None

    def change(self) -> Change:
        rows = [row for row in self._rows.values() if row]
        dropped = [number for number, row in self._rows.items() if row is None and number >= 0]
        return Change(
            [item._replace(number=max(item.number, -1)) for item, _ in rows], [row[1] for row in rows], dropped
        )

    def _current(self, stored: Iterable[Item], key: object) -> list[Item]:
        changed = (self._rows[number] for number in dict.fromkeys(self._new_under.get(key, ())))
        return [*(item for item in stored if item.number not in self._rows), *(row[0] for row in changed if row)]


class _Encoded(NamedTuple):
    stamp: int
    digest: bytes
    record: bytes


def edit(
    store: IndexStore,
    additions: Sequence[Addition] = (),
    told: Sequence[tuple[str, Cells]] = (),
    removals: Sequence[str] = (),
    *,
    by_id_alone: bool = False,
) -> list[str]:
    """Returns the additions' names or ids. Their pictures are encoded before other writers are kept out."""
    at = time.time()
    while True:
        before = store.read_finished()
        names = [each.id or _name(before, Path(str(each.source))) for each in additions]
        pictures, precisions = _encode(before, additions, names) if additions else ([], [])
        with store.writing():
            store.migrated()
            index = (draft := _Draft(store.read_finished())).index
            if additions and (index.header.encoder.fit != before.header.encoder.fit):
                continue  # an update has brought another encoder meanwhile
            for each, name, picture in zip(additions, names, pictures, strict=True):
                (_add_upload if each.id else _add_file)(draft, each, name, picture, at)
            for id, cells in told:
                for item in _meant(draft, id, by_id_alone):
                    draft.put(item.telling(cells, at))
            for item in [item for id in removals for item in _meant(draft, id, by_id_alone)]:
                draft.put(item.removed()) if item.digest else draft.drop(item)
            has_removed, precisions = index.state.has_removed or bool(removals), [*index.state.precisions, *precisions]
            store.commit(store.append(index, draft.change(), has_removed=has_removed, precisions=sorted({*precisions})))
            return names


def _meant(draft: _Draft, id: str, by_id_alone: bool) -> list[Item]:
    """The items of this id, name or path. One that is away is meant only where none is there."""
    searches = [draft.with_id, draft.named, lambda path: draft.named(_name(draft.index, as_path("The id", path)))]
    for status in (Status.PRESENT, Status.AWAY):
        for search in searches[: 1 if by_id_alone else None]:
            if items := [item for item in search(id) if item.status == status]:
                return items
    raise UnknownItem(
        f"The index holds no photo called {id}. Give a hit's id{'' if by_id_alone else ', name or path'}."
    )


def _add_upload(draft: _Draft, addition: Addition, id: str, picture: _Encoded, at: float) -> None:
    assert isinstance(addition.source.content, bytes)
    (folder := draft.index.index / UPLOADS).mkdir(exist_ok=True)
    with replacing(folder / picture.digest.hex()) as file:
        file.write(addition.source.content)
    known = draft.with_id(id)
    for item in [item for item in known if not item.missing_since] or known[:1] or [Item(id, id, b"", born=now())]:
        draft.put(_added(item._replace(upload=picture.digest), addition, at), picture.record)


def _add_file(draft: _Draft, addition: Addition, name: str, picture: _Encoded, at: float) -> None:
    """As in an update, an item goes with its picture first, and with its name second."""
    namesakes = draft.named(name)
    items = [item for item in namesakes if item.digest == picture.digest]
    if not items:
        moved = [item for item in draft.showing(picture.digest) if item.key is None and _has_lost_its_file(draft, item)]
        items = moved if len(moved) == 1 else []
    for item in namesakes:
        if item.digest != picture.digest and not item.missing_since and (items or item.status == Status.REMOVED):
            draft.put(item.missing(int(at)))
    items = items or [item for item in namesakes if not item.missing_since and item.status != Status.REMOVED]
    for item in (items := items or [Item(None, name, b"", born=now())]):
        here = item._replace(name=name, digest=picture.digest, stamp=picture.stamp, upload=b"")
        draft.put(_added(here, addition, at), picture.record)


def _added(item: Item, addition: Addition, at: float) -> Item:
    item = item._replace(status=Status.PRESENT, is_added=True, has_record=True, missing_since=0, seen=0)
    return item.telling(addition.told, at)


def _has_lost_its_file(draft: _Draft, item: Item) -> bool:
    try:
        return not item.upload and short_digest(file_digest(draft.index.path_of(item))) != item.digest
    except OSError:
        return True


def _encode(index: Snapshot, additions: Sequence[Addition], names: Sequence[str]) -> tuple[list[_Encoded], list[str]]:
    """And the precision that it was done in."""
    stamps = []
    for each, name in zip(additions, names, strict=True):
        stamp = 0 if each.id else Pictures(index.photos).stamps([name])[0]
        if isinstance(stamp, UnreadableImage):
            raise UnreadableImage(each.source, stamp.reason)
        stamps.append(stamp)
    step, precision = _step(index)
    batches = encode_photos(
        step, ([each.source] for each in additions), index.encoder.for_queries.metadata.preprocessing
    )
    rows: Iterator[tuple[bytes, str]] = (
        row for batch in batches for row in zip(batch.whole(), batch.digests, strict=True)
    )
    return [
        _Encoded(stamp, short_digest(digest), record) for stamp, (record, digest) in zip(stamps, rows, strict=True)
    ], [precision]


def _step(index: Snapshot) -> tuple[Callable[[Any], list[bytes]], str]:
    """From images to records. Only a quantiser's search for a code needs torch."""
    keeps_features, onnx = index.header.layout.feature_bytes > 0, index.encoder.for_queries
    if index.header.encoder.has_graphs and "codes" not in index.header.layout.fields:

        def by_onnx(images: Any) -> list[bytes]:
            features = onnx.features(images)  # type: ignore[attr-defined]
            return pack(onnx.signatures(features), features if keeps_features else None)  # type: ignore[attr-defined]

        return by_onnx, "float32"
    encoder = index.encoder.on_best_device
    import torch

    device = encoder.blank_image().device

    @torch.no_grad()
    def by_torch(images: Any) -> list[bytes]:
        features = encoder.extractor(torch.from_numpy(images).to(device))
        return pack(encoder.signatures(features), features.cpu().numpy() if keeps_features else None)

    return by_torch, encoder.extractor.precision_on(device)


def _name(index: Snapshot, path: Path) -> str:
    """What an update calls this file, which may be reached through a link. Outside the folder, its whole path."""
    path, root = Path(os.path.abspath(path)), index.photos.resolve()  # noqa: PTH100 - `resolve` would follow links
    if inside := next((parent for parent in path.parents if parent.resolve() == root), None):
        return path.relative_to(inside).as_posix()
    relative, whole = path_from(root, path), (path.parent.resolve() / path.name).as_posix()
    return relative if not relative.startswith("../") or index.named([relative]) else whole
