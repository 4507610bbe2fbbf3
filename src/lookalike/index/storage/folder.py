"""An index's folder.

index.json names the current files. Most changes are made in those. One that alters every signature writes new files
and then replaces index.json. Either way, a reader or a crash sees the old index or the new one.
"""

import json
import operator
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from lookalike.errors import LookalikeError
from lookalike.files import remove_partial_files, write_json
from lookalike.index.storage.catalogue import Catalogue
from lookalike.index.storage.change import Change, changing
from lookalike.index.storage.damage import DAMAGE, Damaged, damaged, reading
from lookalike.index.storage.encoder import EncoderFiles, StoredEncoder
from lookalike.index.storage.vectors import SignatureFile
from lookalike.search import Signatures

FORMAT_VERSION = 2
DATA_FILE = re.compile(
    r"(encoder|extractor|head|photos|signatures|features|work)-[0-9a-f]{8}(-[0-9a-f]+)?"
    r"(\.(ckpt|onnx|npz|bin|sqlite|sqlite-journal))?"
)

FORMAT = "lookalike index"

_HEADER, _LOCK = "index.json", "index.lock"
_PARTIAL_FILE = re.compile(rf"({DATA_FILE.pattern}|index\.json)\.\d+\.partial")


@dataclass(frozen=True)
class Header:
    """The files that make up an index now, as index.json names them.

    Attributes:
        checkpoint_digest: of the checkpoint that was given. None for the default encoder.
        num_bytes: of a quantiser that is fitted on the photos.
        features: what the signatures are made from, kept while each update still fits them anew.
    """

    checkpoint_digest: str | None
    num_bytes: int | None
    encoder: EncoderFiles
    catalogue: str
    signatures: SignatureFile
    features: SignatureFile | None

    def __post_init__(self) -> None:
        if not all(map(DATA_FILE.fullmatch, self.names)):
            raise ValueError("no file of an index")
        if not isinstance(self.checkpoint_digest, str | None) or not 0 <= operator.index(self.num_bytes or 0) <= 256:
            raise ValueError("no encoder's settings")

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        files = {kind: content[kind] and SignatureFile(**content[kind]) for kind in ("signatures", "features")}
        return cls(**{**content, **files, "encoder": EncoderFiles.from_json(content["encoder"])})

    @property
    def record_files(self) -> list[SignatureFile]:
        return [self.signatures, *([self.features] if self.features else [])]

    @property
    def names(self) -> list[str]:
        records = (file.name for file in self.record_files)
        return [self.encoder.checkpoint, *self.encoder.graphs, self.catalogue, *records]


@dataclass(frozen=True)
class Snapshot:
    """`records` are uint8 (rows, size), for each of the header's `record_files`."""

    header: Header
    catalogue: Catalogue
    records: list[np.ndarray]
    encoder: StoredEncoder
    format_version: int = FORMAT_VERSION

    @cached_property
    def signatures(self) -> Signatures:
        """By id, also of the rows that have left."""
        return self.header.signatures.unpack(self.records[0])

    @cached_property
    def photos(self) -> Path:
        """Where the photos' folder is now."""
        state = self.catalogue.state
        beside = os.path.realpath(self.catalogue.index.resolve() / state.photos_from_index)
        return Path(beside if os.path.isdir(beside) and not os.path.isdir(state.photos) else state.photos)  # noqa: PTH112


class _NoIndex(LookalikeError):
    pass


class IndexStore:
    def __init__(self, path: Path) -> None:
        self.path = path

    def exists(self) -> bool:
        """Whether the path is an index, be it unfinished or damaged."""
        try:
            self._read_json()
        except _NoIndex:
            return False
        return True

    def read(self, earlier: Snapshot | None = None, *, to_search: bool = False) -> Snapshot | None:
        """None for an index whose first run has not finished. What `earlier` has loaded is not loaded again."""
        while (content := self._read_json())["current"] is not None:
            try:
                with reading(self.path):
                    snapshot = self._snapshot(content, earlier)
                if to_search:
                    _ = snapshot.encoder.for_queries
                return snapshot
            except Damaged:
                if content == self._read_json():  # otherwise an update has just replaced these files
                    raise
        return None

    def read_finished(self, earlier: Snapshot | None = None, *, to_search: bool = False) -> Snapshot:
        if (snapshot := self.read(earlier, to_search=to_search)) is None:
            raise LookalikeError(
                f"{self.path} is not finished. Run `lookalike index` again: it goes on from the work done."
            )
        return snapshot

    def _snapshot(self, content: dict[str, Any], earlier: Snapshot | None) -> Snapshot:
        if content["format_version"] == 1:
            from lookalike.index.storage.migrations import read_format_1

            if earlier and earlier.header.catalogue == content["current"]["catalogue_file"]:
                return earlier
            return read_format_1(self.path, content["current"])
        header = Header.from_json(content["current"])
        catalogue = Catalogue(self.path, header.catalogue)
        records = [file.map(self.path, catalogue.state.num_rows) for file in header.record_files]
        encoder = StoredEncoder(self.path, header.encoder)
        if earlier and earlier.header.encoder == header.encoder:
            encoder = earlier.encoder
        return Snapshot(header, catalogue, records, encoder)

    @contextmanager
    def writing(self, seconds_to_wait: float = 1) -> Iterator[None]:
        """Makes the index if its place is free, and keeps other writers out."""
        from filelock import FileLock, Timeout  # a search starts sooner without it

        if self.path.exists() and not self._is_blank() and not self.exists():
            raise LookalikeError(
                f"{self.path} is not a Lookalike index, and is left as it is. Give an index, or a new name for one."
            )
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / _LOCK).acquire(seconds_to_wait, poll_interval=0.01)
        except Timeout:
            raise LookalikeError(f"Another process is updating {self.path}. Wait for it to finish.") from None
        with lock:
            if not (self.path / _HEADER).exists():
                self._write_header(None)
            yield

    @contextmanager
    def rewriting(self, header: Header) -> Iterator[Change]:
        """Fills the new catalogue and files that this header names, which then become the index."""
        for file in header.record_files:
            (self.path / file.name).touch()
        with changing(Catalogue(self.path, header.catalogue, create=True), header.record_files) as change:
            yield change
        self._write_header(header)
        self.remove_leftovers(keep_work=True)

    def remove_leftovers(self, *, keep_work: bool) -> None:
        content = self._read_json()
        current = json.dumps(content["current"])
        remove_partial_files(self.path)
        for file in self.path.iterdir():
            needed = f'"{file.name.removesuffix("-journal")}"' in current
            if DATA_FILE.fullmatch(file.name) and not needed and not (keep_work and file.name.startswith("work-")):
                with suppress(PermissionError):  # Windows keeps what a reader has open, until a later update
                    shutil.rmtree(file) if file.is_dir() else file.unlink()

    def _is_blank(self) -> bool:
        return self.path.is_dir() and all(
            file.name == _LOCK or _PARTIAL_FILE.fullmatch(file.name) for file in self.path.iterdir()
        )

    def _write_header(self, header: Header | None) -> None:
        content = {"format": FORMAT, "format_version": FORMAT_VERSION, "current": header and asdict(header)}
        write_json(self.path / _HEADER, content)

    def _read_json(self) -> dict[str, Any]:
        if not self.path.exists():
            raise _NoIndex(f"There is no index at {self.path}. Make one with: lookalike index PHOTOS {self.path}")
        try:
            content: dict[str, Any] = json.loads((self.path / _HEADER).read_bytes())
            if content["format"] != FORMAT:
                raise ValueError("another program's index.json")
            if (version := operator.index(content["format_version"])) > FORMAT_VERSION:
                raise LookalikeError(
                    f"{self.path} has format {version}, newer than this Lookalike's "
                    f"{FORMAT_VERSION}. Upgrade Lookalike."
                )
            return {"format_version": version, "current": content["current"]}
        except (*DAMAGE, NotADirectoryError, IsADirectoryError) as error:
            if self.path.is_dir() and any(map(_is_surely_ours, self.path.iterdir())):
                raise damaged(self.path, f"its {_HEADER} cannot be read") from error
            raise _NoIndex(
                f"{self.path} is not a Lookalike index. Give the folder that `lookalike index PHOTOS INDEX` made."
            ) from error


def _is_surely_ours(file: Path) -> bool:
    return file.suffix in (".ckpt", ".npz", ".sqlite") and bool(DATA_FILE.fullmatch(file.name))
