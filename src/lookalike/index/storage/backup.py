"""Checking and copying an index while others read and write it. A backup is an index too."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from lookalike.errors import LookalikeError
from lookalike.files import file_digest, replacing
from lookalike.index.items import Item, short_digest
from lookalike.index.storage.catalogue import Catalogue
from lookalike.index.storage.damage import Damaged, StoredFile, new_name, reading
from lookalike.index.storage.folder import IndexStore
from lookalike.index.storage.set_aside import SET_ASIDE, keep_picture, losses, set_aside
from lookalike.index.storage.snapshot import FIRST_CHECKED_FORMAT, UPLOADS, Header, Snapshot
from lookalike.terminal import some_of

Result = TypeVar("Result")


class Copied(NamedTuple):
    num_photos: int
    notes: Sequence[str]


def check(index: Path) -> Snapshot:
    """Reads every file against its checksum."""

    def read_all(snapshot: Snapshot) -> tuple[Snapshot, list[str]]:
        for file in snapshot.header.files if snapshot.format_version >= FIRST_CHECKED_FORMAT else ():
            file.verify(index)
        snapshot.present()
        return snapshot, [item.id for item in snapshot.uploads() if not _is_whole(snapshot.path_of(item))]

    snapshot, ids = _at_one_moment(IndexStore(index), read_all)
    if ids:
        raise Damaged(_on_damaged_uploads(index, ids))
    return snapshot


def backup(index: Path, folder: Path) -> Copied:
    if folder.resolve().is_relative_to(index.resolve()):
        raise LookalikeError(f"{folder} lies inside the index. Give a folder outside it.")
    if not IndexStore(folder).is_free():
        raise LookalikeError(f"{folder} exists, and is left as it is. Give a new name for the backup.")
    return _copy(index, folder, as_backup=True)


def restore(folder: Path, index: Path) -> Copied:
    """The index is replaced only once all of the backup has been read. Its later edits are set aside."""
    now = _readable(IndexStore(index))
    if folder.resolve() == index.resolve() or (now and now.state.is_backup):
        kind = "the index itself" if folder.resolve() == index.resolve() else "a backup, and is left as it is"
        raise LookalikeError(f"{index} is {kind}. Give the backup's folder first, and then the index.")
    return _copy(folder, index, as_backup=False)


def _readable(store: IndexStore) -> Snapshot | None:
    with suppress(Damaged):
        return store.read() if store.exists() else None
    return None


def _copy(source: Path, target: Path, *, as_backup: bool) -> Copied:
    (original := IndexStore(source)).read_finished()
    copy = IndexStore(target)

    def copy_files(snapshot: Snapshot) -> tuple[Header, list[str]]:
        header, has_checksums = snapshot.header, snapshot.format_version >= FIRST_CHECKED_FORMAT
        for file in header.files if has_checksums else header.encoder.files.values():
            if file != header.journal:
                _copy_file(file, source, target / file.name)
        if not has_checksums:
            return copy.copy_rows(snapshot), []
        journal = replace(header.journal, name=new_name("journal", ".bin"))  # writers still append to the target's
        _copy_file(header.journal, source, target / journal.name)
        lost = [item.id for item in snapshot.uploads() if not _copy_upload(snapshot.path_of(item), target)]
        return replace(header, journal=journal), lost

    with copy.updating():
        header, lost = _at_one_moment(original, copy_files)
        with copy.writing():
            before = _readable(copy)
            state = replace(header.state, is_backup=as_backup)
            if before and before.header.encoder.given != header.encoder.given:
                state = replace(state, has_had_another_model=True)
            notes = _set_later_edits_aside(before, copy.open(header := replace(header, state=state)))
            copy.commit(header)
            copy.remove_leftovers(keep_work=False)
    return Copied(header.state.num_present, [*notes, *([_on_damaged_uploads(source, lost)] if lost else [])])


def _set_later_edits_aside(before: Snapshot | None, after: Snapshot) -> list[str]:
    folder = after.index / SET_ASIDE
    if before is None:  # it is new, or too damaged to say whose its uploads are
        kept = [keep_picture(after.index, file, file.name) for file in after.unused_uploads()]
        return [f"{len(kept):,} pictures that the backup lacks are in {folder}."] if kept else []

    def lost(item: Item) -> Item | None:
        return losses(item, min(after.with_ids([item.id]), key=lambda now: now.name != item.name, default=None))

    later = list(filter(None, map(lost, before.each(before.rows(Catalogue.edited)))))
    set_aside(after.index, later)
    ids = [item.id for item in later]
    return [f"The backup lacks your edits of {some_of(ids)}. They are in {folder}."] if ids else []


def _at_one_moment(store: IndexStore, work: Callable[[Snapshot], tuple[Result, list[str]]]) -> tuple[Result, list[str]]:
    """`work` also gives the ids whose uploads are damaged. It begins again if a change has taken files away."""
    while True:
        snapshot = store.read_finished()
        try:
            with reading(store.path):
                result, ids = work(snapshot)
        except Damaged:
            if store.read_finished().header.files == snapshot.header.files:
                raise
        else:
            uploads = [
                {(item.id, item.upload) for item in each.with_ids(ids)} for each in (snapshot, store.read_finished())
            ]
            if uploads[0] == uploads[1]:
                return result, ids


def _copy_file(file: StoredFile, folder: Path, target: Path) -> None:
    with (folder / file.name).open("rb") as original, replacing(target) as copy:
        copy.writelines(file.parts(original))


def _copy_upload(upload: Path, target: Path) -> bool:
    """Whether it was whole, and so was copied."""
    if not _is_whole(upload):
        return False
    (target / UPLOADS).mkdir(exist_ok=True)
    with upload.open("rb") as content, replacing(target / UPLOADS / upload.name) as written:
        shutil.copyfileobj(content, written)
    return True


def _is_whole(upload: Path) -> bool:
    return upload.is_file() and short_digest(file_digest(upload)).hex() == upload.name


def _on_damaged_uploads(index: Path, ids: Sequence[str]) -> str:
    return f"In {index}, the picture that was given for {some_of(ids)} is damaged or gone. Give it again, or remove it."
