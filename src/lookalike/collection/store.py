"""An index's folder.

index.json names the current encoder and catalogue. An update writes new files beside the old ones
and then replaces index.json, so a reader or a crash sees either the old index or the new one.
"""

import json
import os
import re
import secrets
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from lookalike.collection.catalogue import Catalogue
from lookalike.encoders.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from lookalike.errors import LookalikeError, first_line
from lookalike.files import remove_partial_files, replacing, write_json

FORMAT, FORMAT_VERSION = "lookalike index", 1
DAMAGE = (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, NotImplementedError)

_HEADER, _LOCK = "index.json", "index.lock"
_DATA_FILE = re.compile(r"(encoder|photos|work)-[0-9a-f-]+\.(ckpt|npz)")
_PARTIAL_FILE = re.compile(rf"({_DATA_FILE.pattern}|index\.json)\.\d+\.partial")


@dataclass(frozen=True)
class Header:
    photos: str  # the photos' folder
    photos_from_index: str  # the same as a relative path, for when both move together
    checkpoint_digest: str | None  # of the checkpoint that was given; None for the default encoder
    encoder_file: str
    catalogue_file: str


@dataclass(frozen=True)
class Snapshot:
    header: Header
    catalogue: Catalogue
    checkpoint: Checkpoint
    photos: Path  # where the photos' folder is now

    def path(self, position: int) -> Path:
        return self.photos / os.fsdecode(self.catalogue.names[position])


class IndexStore:
    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self) -> Snapshot | None:
        """None for an index whose first run has not finished."""
        while (header := self._read_header()) is not None:
            try:
                with np.load(self.path / header.catalogue_file) as arrays:
                    catalogue = Catalogue.from_arrays(arrays)
                checkpoint = read_checkpoint(self.path / header.encoder_file)
                return Snapshot(header, catalogue, checkpoint, self._photos_folder(header))
            except PermissionError:
                raise
            except (*DAMAGE, OSError, LookalikeError) as error:
                if header == self._read_header():  # otherwise an update has just replaced these files
                    raise self._damaged(first_line(error).split(". ")[0]) from error
        return None

    def read_finished(self) -> Snapshot:
        if (snapshot := self.read()) is None:
            raise LookalikeError(
                f"{self.path} is not finished. Run `lookalike index` again: it goes on from the work done."
            )
        return snapshot

    def _photos_folder(self, header: Header) -> Path:
        beside = (self.path.resolve() / header.photos_from_index).resolve()
        return beside if beside.is_dir() and not Path(header.photos).is_dir() else Path(header.photos)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Makes the index if its place is free, and keeps other writers out."""
        if self.path.exists() and not self._is_blank():
            self._read_header()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / _LOCK).acquire(blocking=False)
        except Timeout:
            raise LookalikeError(f"Another process is updating {self.path}. Wait for it to finish.") from None
        with lock:
            if not (self.path / _HEADER).exists():
                self._write_header(None)
            yield

    def commit(self, photos: Path, catalogue: Catalogue, encoder_file: str, checkpoint_digest: str | None) -> None:
        catalogue_file = f"photos-{secrets.token_hex(4)}.npz"
        with replacing(self.path / catalogue_file) as file:
            np.savez(file, allow_pickle=False, **catalogue.arrays())
        relative = os.path.relpath(photos.resolve(), self.path.resolve())
        self._write_header(Header(str(photos.resolve()), relative, checkpoint_digest, encoder_file, catalogue_file))
        self.remove_leftovers(keep_work=False)

    def write_encoder(self, checkpoint: Checkpoint) -> str:
        name = f"encoder-{secrets.token_hex(4)}.ckpt"
        with replacing(self.path / name) as file:
            write_checkpoint(file, checkpoint.encoder, checkpoint.provenance)
        return name

    def remove_leftovers(self, *, keep_work: bool) -> None:
        header = self._read_header()
        current = (header.encoder_file, header.catalogue_file) if header else ()
        remove_partial_files(self.path)
        for file in self.path.iterdir():
            needed = file.name in current or (keep_work and file.name.startswith("work-"))
            if _DATA_FILE.fullmatch(file.name) and not needed:
                file.unlink()

    def _is_blank(self) -> bool:
        return self.path.is_dir() and all(
            file.name == _LOCK or _PARTIAL_FILE.fullmatch(file.name) for file in self.path.iterdir()
        )

    def _write_header(self, header: Header | None) -> None:
        content = {"format": FORMAT, "format_version": FORMAT_VERSION, "current": header and asdict(header)}
        write_json(self.path / _HEADER, content)

    def _read_header(self) -> Header | None:
        if not self.path.exists():
            raise LookalikeError(f"There is no index at {self.path}. Make one with: lookalike index PHOTOS {self.path}")
        try:
            content = json.loads((self.path / _HEADER).read_bytes())
            if content["format"] != FORMAT:
                raise ValueError("another program's index.json")
            if content["format_version"] > FORMAT_VERSION:
                raise LookalikeError(
                    f"{self.path} has format {content['format_version']}, newer than this Lookalike's "
                    f"{FORMAT_VERSION}. Upgrade Lookalike."
                )
            return content["current"] and Header(**content["current"])
        except (*DAMAGE, FileNotFoundError, NotADirectoryError) as error:
            if self.path.is_dir() and any(_DATA_FILE.fullmatch(file.name) for file in self.path.iterdir()):
                raise self._damaged(f"its {_HEADER} cannot be read") from error
            raise LookalikeError(
                f"{self.path} is not a Lookalike index, and is left as it is. Give an index, or a new name for one."
            ) from error

    def _damaged(self, cause: str) -> LookalikeError:
        return LookalikeError(f"The index {self.path} is damaged ({cause}). Restore it, or delete it and index again.")
