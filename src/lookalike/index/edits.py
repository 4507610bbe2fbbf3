"""Adding, describing and removing items. The work does not grow with the index, and a call is all or nothing."""

import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from lookalike.errors import LookalikeError
from lookalike.files import as_path, file_digest, path_from, replacing
from lookalike.index.additions import Addition, Encoded, encode_additions
from lookalike.index.filters import Where, make_filter
from lookalike.index.items import Cells, Item, Status, now, short_digest
from lookalike.index.storage.folder import Busy, IndexStore
from lookalike.index.storage.journal import Change
from lookalike.index.storage.set_aside import erase
from lookalike.index.storage.snapshot import UPLOADS, Snapshot
from lookalike.terminal import counted

ERASED_AT_ONCE = 5000  # an index of so many rows is written anew in a moment


@dataclass(frozen=True)
class Removal:
    """What a removal did. A picture that was given under an id is deleted in any case.

    Attributes:
        count: of the items that were taken out.
        is_erased: whether their labels, fields and signatures have left the disk too.
        note: says when they will, if they have not.
    """

    count: int
    is_erased: bool

    @property
    def note(self) -> str:
        later = "Their labels, fields and signatures leave the disk with the next update, or `lookalike compact`."
        return "" if self.is_erased else later

    def __repr__(self) -> str:
        return f"Removed {counted(self.count, 'item')}. {self.note}".strip()


class UnknownItem(LookalikeError):
    pass


class _Draft:
    """An index with the changes of one call so far. Its own rows are numbered -2, -3 and so on."""

    def __init__(self, index: Snapshot) -> None:
        self.index = index
        self._rows: dict[int, tuple[Item, bytes]] = {}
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
        elif record is None and item.number in self._rows:
            record = self._rows[item.number][1]
        elif record is None:
            (record,) = self.index.signatures.as_records([item.number])
        self._rows[item.number] = item, record
        for key in {item.id, item.name, item.picture}:
            self._new_under.setdefault(key, []).append(item.number)

    def change(self) -> Change:
        rows = self._rows.values()
        return Change([item._replace(number=max(item.number, -1)) for item, _ in rows], [record for _, record in rows])

    def _current(self, stored: Iterable[Item], key: object) -> list[Item]:
        changed = (self._rows[number] for number in dict.fromkeys(self._new_under.get(key, ())))
        return [*(item for item in stored if item.number not in self._rows), *(row[0] for row in changed)]


class Edited(NamedTuple):
    """The additions' names or ids, and the number of items that were removed."""

    names: list[str]
    num_removed: int


def edit(
    store: IndexStore,
    additions: Sequence[Addition] = (),
    changes: Sequence[tuple[str, Cells]] = (),
    removals: Sequence[str] = (),
    *,
    removing_where: Where | None = None,
    by_id_alone: bool = False,
) -> Edited:
    """The additions' images are encoded before other writers are kept out."""
    if both := {*removals} & {*(each.id for each in additions), *(id for id, _ in changes)}:
        raise LookalikeError(f"{min(both)} is both removed and given in one change. Make that two changes.")
    while True:
        before = store.read_finished()
        names = [each.id or _name(before, Path(str(each.source))) for each in additions]
        pictures, precisions = encode_additions(before, additions, names) if additions else ([], [])
        with store.writing():
            store.migrated()
            index = (draft := _Draft(store.read_finished())).index
            if additions and (index.header.encoder.fit != before.header.encoder.fit):
                continue  # an update has brought another encoder meanwhile
            for each, name, picture in zip(additions, names, pictures, strict=True):
                (_add_upload if each.id else _add_file)(draft, each, name, picture)
            for id, cells in changes:
                for item in _meant(draft, id, by_id_alone):
                    draft.put(item.edited(cells))
            leaving = {item.number: item for id in removals for item in _meant(draft, id, by_id_alone)}
            if removing_where is not None:
                leaving |= {item.number: item for item in index.each(_matching(index, removing_where))}
            for item in leaving.values():
                draft.put(item.removed())
            for each, picture in zip(additions, pictures, strict=True):
                if each.id:
                    _keep_upload(index.index, each, picture.digest)
            state = {"has_removed": index.state.has_removed or bool(leaving)}
            change, precisions = draft.change(), sorted({*index.state.precisions, *precisions})
            store.commit(store.append(index, change, **state, precisions=precisions))
            replaced = index.numbered(item.number for item in change.items if item.number >= 0)
            _delete_unused(store.read_finished(), replaced)
            erase(store.path, [item.id for item in leaving.values()])
            return Edited(names, len(leaving))


def tidy_up(store: IndexStore) -> None:
    """Folds a long journal in, and erases what was removed from a small index."""
    index = store.read_finished()
    if index.has_long_journal() or (index.state.has_removed and index.num_rows <= ERASED_AT_ONCE):
        from lookalike.index.update.apply import compact

        with suppress(Busy):  # an update is under way
            compact(store, seconds_to_wait=0)


def _matching(index: Snapshot, where: Where) -> Any:
    if not (wanted := make_filter(where, index.columns)):
        raise LookalikeError("The filter is empty, and would remove every item. Name a column and a value.")
    return index.present(wanted)


def _keep_upload(index: Path, addition: Addition, digest: bytes) -> None:
    assert isinstance(addition.source.content, bytes)
    (index / UPLOADS).mkdir(exist_ok=True)
    with replacing(index / UPLOADS / digest.hex()) as file:
        file.write(addition.source.content)


def _delete_unused(index: Snapshot, replaced: Sequence[Item]) -> None:
    for item in replaced:
        if item.upload and not any(other.upload for other in index.showing([item.upload])):
            index.path_of(item).unlink(missing_ok=True)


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


def _add_upload(draft: _Draft, addition: Addition, id: str, picture: Encoded) -> None:
    known = draft.with_id(id)
    new = Item(id, id, b"", born=now(), number=known[0].number if known else -1)
    waiting = [item for item in known if item.is_edited][:1]
    for item in [item for item in known if not item.missing_since] or waiting or [new]:
        draft.put(_added(item._replace(upload=picture.digest, is_upload_seen=False), addition), picture.record)


def _add_file(draft: _Draft, addition: Addition, name: str, picture: Encoded) -> None:
    """As in an update, an item goes with its picture first, and with its name second."""
    namesakes = draft.named(name)
    items = [item for item in namesakes if item.digest == picture.digest]
    if not items:
        moved = [item for item in draft.showing(picture.digest) if item.key is None and _has_lost_its_file(draft, item)]
        items = moved if len(moved) == 1 else []
    for item in namesakes:
        if item.digest != picture.digest and not item.missing_since and (items or item.status == Status.REMOVED):
            draft.put(item.missing(int(time.time())))
    items = items or [item for item in namesakes if not item.missing_since and item.status != Status.REMOVED]
    for item in (items := items or [Item(None, name, b"", born=now())]):
        here = item._replace(name=name, digest=picture.digest, stamp=picture.stamp, upload=b"")
        draft.put(_added(here, addition), picture.record)


def _added(item: Item, addition: Addition) -> Item:
    item = item._replace(status=Status.PRESENT, is_added=True, has_record=True, missing_since=0)
    return item.edited(addition.cells)


def _has_lost_its_file(draft: _Draft, item: Item) -> bool:
    try:
        return not item.upload and short_digest(file_digest(draft.index.path_of(item))) != item.digest
    except OSError:
        return True


def _name(index: Snapshot, path: Path) -> str:
    """What an update calls this file, which may be reached through a link. Outside the folder, its whole path."""
    path, root = Path(os.path.abspath(path)), index.photos.resolve()  # noqa: PTH100 - `resolve` would follow links
    if inside := next((parent for parent in path.parents if parent.resolve() == root), None):
        return path.relative_to(inside).as_posix()
    relative, whole = path_from(root, path), (path.parent.resolve() / path.name).as_posix()
    return relative if not relative.startswith("../") or index.named([relative]) else whole
