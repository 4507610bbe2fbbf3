"""Checking and copying an index while others read and write it. A backup is an index too."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from lookalike.errors import LookalikeError
from lookalike.files import file_digest, replacing
from lookalike.index.items import short_digest
from lookalike.index.storage.damage import Damaged, StoredFile, new_name, reading
from lookalike.index.storage.folder import IndexStore, uploads_of
from lookalike.index.storage.snapshot import FORMAT_VERSION, UPLOADS, Header, Snapshot

Result = TypeVar("Result")


def check(index: Path) -> Snapshot:
    """Reads every file against its checksum."""

    def read_all(snapshot: Snapshot) -> Snapshot:
        for file in snapshot.header.encoder.files.values():  # opening has read the others
            file.verify(index)
        for upload in uploads_of(snapshot):
            _require_whole(upload)
        snapshot.present()
        return snapshot

    return _at_one_moment(IndexStore(index), read_all)


def backup(index: Path, folder: Path) -> int:
    """Returns the number of items."""
    if folder.resolve().is_relative_to(index.resolve()):
        raise LookalikeError(f"{folder} lies inside the index. Give a folder outside it.")
    if folder.exists() and not _is_free(folder):
        raise LookalikeError(f"{folder} exists, and is left as it is. Give a new name for the backup.")
    return _copy(index, folder)


def restore(folder: Path, index: Path) -> int:
    """The index is replaced only once all of the backup has been read and found whole."""
    if folder.resolve() == index.resolve():
        raise LookalikeError(f"{folder} is the index itself. Give the backup's folder first, and then the index.")
    return _copy(folder, index)


def _is_free(folder: Path) -> bool:
    """Empty, or a backup that was stopped."""
    store = IndexStore(folder)
    return store.read() is None if store.exists() else folder.is_dir() and not any(folder.iterdir())


def _copy(source: Path, target: Path) -> int:
    (original := IndexStore(source)).read_finished()
    copy = IndexStore(target)

    def copy_files(snapshot: Snapshot) -> Header:
        header, is_current = snapshot.header, snapshot.format_version == FORMAT_VERSION
        for file in [*header.encoder.files.values(), *([header.catalogue, header.signatures] if is_current else [])]:
            _copy_file(file, source, target / file.name)
        if not is_current:
            return copy.copy_rows(snapshot)
        journal = replace(header.journal, name=new_name("journal", ".bin"))  # writers still append to the target's
        _copy_file(header.journal, source, target / journal.name)
        for upload in uploads_of(snapshot):
            (target / UPLOADS).mkdir(exist_ok=True)
            with upload.open("rb") as content, replacing(target / UPLOADS / upload.name) as written:
                _require_whole(upload)
                shutil.copyfileobj(content, written)
        return replace(header, journal=journal)

    with copy.updating():
        header = _at_one_moment(original, copy_files)
        with copy.writing():
            copy.commit(header)
            copy.remove_leftovers(keep_work=False)
    return header.state.num_present


def _at_one_moment(store: IndexStore, work: Callable[[Snapshot], Result]) -> Result:
    """Begins again if an update has taken the files away meanwhile."""
    while True:
        snapshot = store.read_finished()
        try:
            with reading(store.path):
                return work(snapshot)
        except Damaged:
            if store.read_finished().header.catalogue == snapshot.header.catalogue:
                raise


def _copy_file(file: StoredFile, folder: Path, target: Path) -> None:
    with (folder / file.name).open("rb") as original, replacing(target) as copy:
        copy.writelines(file.parts(original))


def _require_whole(upload: Path) -> None:
    if short_digest(file_digest(upload)).hex() != upload.name:
        raise ValueError(f"the picture {upload.name} has been changed")
