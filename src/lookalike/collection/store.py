"""An index's folder.

index.json names the current encoder and catalogue. An update writes new files beside the old ones
and then replaces index.json, so a reader or a crash sees either the old index or the new one.
"""

import json
import operator
import os
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from lookalike.collection.catalogue import Catalogue
from lookalike.collection.rows import read_arrays, stored_classes
from lookalike.encoders.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from lookalike.encoders.quantisers import LEAST_BYTES, MOST_BYTES
from lookalike.errors import LookalikeError, first_line
from lookalike.files import path_from, remove_partial_files, replacing, write_json
from lookalike.search import Signatures

FORMAT, FORMAT_VERSION = "lookalike index", 2
UNRECORDED = "unrecorded"
DAMAGE = (ValueError, LookupError, TypeError, OverflowError, RecursionError)

_HEADER, _LOCK = "index.json", "index.lock"
_DATA_FILE = re.compile(r"(encoder|photos|work)-[0-9a-f-]+\.(ckpt|npz)")
_PARTIAL_FILE = re.compile(rf"({_DATA_FILE.pattern}|index\.json)\.\d+\.partial")


class _NoIndex(LookalikeError):
    pass


@dataclass(frozen=True)
class Header:
    photos: str  # the photos' folder
    photos_from_index: str  # the same as a relative path, for when both move together
    checkpoint_digest: str | None  # of the checkpoint that was given; None for the default encoder
    encoder_file: str
    catalogue_file: str
    num_bytes: int | None = None  # of a quantiser that is fitted on the photos
    precisions: Sequence[str] = (UNRECORDED,)  # in which the backbone has encoded photos
    format_version: int = FORMAT_VERSION

    def __post_init__(self) -> None:
        texts = self.photos, self.photos_from_index, self.checkpoint_digest or "", *self.precisions
        if any(b"\0" in os.fsencode(text) for text in texts):
            raise ValueError("no path")
        if not all(map(_DATA_FILE.fullmatch, (self.encoder_file, self.catalogue_file))):
            raise ValueError("no file of an index")
        if self.num_bytes is not None and not LEAST_BYTES <= operator.index(self.num_bytes) <= MOST_BYTES:
            raise ValueError("no size of a signature")


@dataclass(frozen=True)
class Snapshot:
    header: Header
    catalogue: Catalogue
    checkpoint: Checkpoint
    photos: Path  # where the photos' folder is now

    def path(self, position: int) -> Path:
        return self.photos / os.fsdecode(self.catalogue.names[position])


def as_path(name: str, value: object) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise LookalikeError(f"{name} must be one path, not a {type(value).__name__}.")
    return Path(os.path.expanduser(value))  # noqa: PTH111 - Path's own fails on a file named ~draft.jpg


class IndexStore:
    def __init__(self, path: Path) -> None:
        self.path = path

    def exists(self) -> bool:
        """Whether the path is an index, be it unfinished or damaged."""
        try:
            self._read_header()
        except _NoIndex:
            return False
        return True

    def read(self) -> Snapshot | None:
        """None for an index whose first run has not finished."""
        while (header := self._read_header()) is not None:
            try:
                catalogue = Catalogue.from_arrays(read_arrays(self.path / header.catalogue_file))
                checkpoint = self._read_encoder(self.path / header.encoder_file)
                _require_known_classes(catalogue.signatures, len(checkpoint.encoder.head.class_names))
                return Snapshot(header, catalogue, checkpoint, self._photos_folder(header))
            except MemoryError:
                raise LookalikeError(f"The index {self.path} does not fit into the free memory.") from None
            except DAMAGE as error:
                if header == self._read_header():  # otherwise an update has just replaced these files
                    raise self.damaged(first_line(error).split(". ")[0]) from error
        return None

    def _read_encoder(self, file: Path) -> Checkpoint:
        try:
            return read_checkpoint(file)
        except LookalikeError as error:
            if file.is_file() and "is damaged" not in str(error):
                raise  # such as a package that is missing, which a new index would not mend
            raise ValueError(f"{file.name} cannot be read") from error

    def read_finished(self) -> Snapshot:
        if (snapshot := self.read()) is None:
            raise LookalikeError(
                f"{self.path} is not finished. Run `lookalike index` again: it goes on from the work done."
            )
        return snapshot

    def _photos_folder(self, header: Header) -> Path:
        beside = os.path.realpath(self.path.resolve() / header.photos_from_index)
        return Path(beside if os.path.isdir(beside) and not os.path.isdir(header.photos) else header.photos)  # noqa: PTH112

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Makes the index if its place is free, and keeps other writers out."""
        if self.path.exists() and not self._is_blank() and not self.exists():
            raise LookalikeError(
                f"{self.path} is not a Lookalike index, and is left as it is. Give an index, or a new name for one."
            )
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / _LOCK).acquire(blocking=False)
        except Timeout:
            raise LookalikeError(f"Another process is updating {self.path}. Wait for it to finish.") from None
        with lock:
            if not (self.path / _HEADER).exists():
                self._write_header(None)
            yield

    def commit(
        self,
        photos: Path,
        catalogue: Catalogue,
        encoder_file: str,
        checkpoint_digest: str | None,
        num_bytes: int | None,
        precisions: Sequence[str],
    ) -> None:
        catalogue_file = f"photos-{secrets.token_hex(4)}.npz"
        with replacing(self.path / catalogue_file) as file:
            np.savez(file, allow_pickle=False, **catalogue.arrays())
        places = str(photos.resolve()), path_from(self.path, photos)
        self._write_header(Header(*places, checkpoint_digest, encoder_file, catalogue_file, num_bytes, precisions))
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
        current = header and {name: value for name, value in asdict(header).items() if name != "format_version"}
        write_json(self.path / _HEADER, {"format": FORMAT, "format_version": FORMAT_VERSION, "current": current})

    def _read_header(self) -> Header | None:
        if not self.path.exists():
            raise _NoIndex(f"There is no index at {self.path}. Make one with: lookalike index PHOTOS {self.path}")
        try:
            content = json.loads((self.path / _HEADER).read_bytes())
            if content["format"] != FORMAT:
                raise ValueError("another program's index.json")
            if (version := operator.index(content["format_version"])) > FORMAT_VERSION:
                raise LookalikeError(
                    f"{self.path} has format {version}, newer than this Lookalike's "
                    f"{FORMAT_VERSION}. Upgrade Lookalike."
                )
            return None if content["current"] is None else Header(**content["current"], format_version=version)
        except (*DAMAGE, FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
            if self.path.is_dir() and any(_DATA_FILE.fullmatch(file.name) for file in self.path.iterdir()):
                raise self.damaged(f"its {_HEADER} cannot be read") from error
            raise _NoIndex(
                f"{self.path} is not a Lookalike index. Give the folder that `lookalike index PHOTOS INDEX` made."
            ) from error

    def damaged(self, cause: str) -> LookalikeError:
        return LookalikeError(f"The index {self.path} is damaged ({cause}). Restore it, or delete it and index again.")


def _require_known_classes(signatures: Signatures, num_classes: int) -> None:
    """The search kernels check no bounds."""
    if (classes := stored_classes(signatures)) is not None and not (classes.size and classes.max() < num_classes):
        raise ValueError("its signatures are not its encoder's")
