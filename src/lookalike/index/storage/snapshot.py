"""An index as it was at one moment: its catalogue, and its journal up to there."""

import operator
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from lookalike.data.sources.addresses import is_address
from lookalike.data.sources.pictures import Pictures
from lookalike.data.sources.spelling import tidy
from lookalike.index.filters import NONE_OF, Column, Condition, Filter
from lookalike.index.items import Item, Status
from lookalike.index.storage.catalogue import Catalogue
from lookalike.index.storage.damage import StoredFile, damaged, reading
from lookalike.index.storage.encoder import EncoderFiles, StoredEncoder
from lookalike.index.storage.journal import Journal
from lookalike.index.storage.mapping import StoredArrays
from lookalike.index.storage.vectors import Layout, Records, as_records
from lookalike.search import Signatures
from lookalike.threads import batches

FORMAT_VERSION = 4
FIRST_CHECKED_FORMAT = 3  # from this one on, files have checksums, and are read as they are
UPLOADS = "pictures"  # the folder of those that the index keeps itself, each named by its digest

# Each opening reads the journal row by row. Past this share of the index, within these bounds, it is folded in.
_JOURNAL_SHARE, _JOURNAL_ROWS = 0.05, (1000, 10_000)
_UPLOAD = re.compile(r"[0-9a-f]{32}")


@dataclass(frozen=True)
class State:
    photos: str = ""  # the photos' folder, or their address
    photos_from_index: str = ""  # the same as a relative path, for when both move together
    precisions: Sequence[str] = ()  # in which the backbone has encoded photos
    fitted_on: int = 0  # the number of photos when its own whitening or quantiser was fitted
    fitted_at: int = 0  # items that are born after this came later
    num_present: int = 0
    has_removed: bool = False  # whether its files still hold something of an item that was removed
    schema: str = ""  # the types of the source's columns: an Arrow schema, in Base64
    recall: float | None = None  # that its cells are to reach
    is_backup: bool = False
    has_had_another_model: bool = False

    def __post_init__(self) -> None:
        if any(b"\0" in os.fsencode(text) for text in (self.photos, self.photos_from_index, *self.precisions)):
            raise ValueError("no path")
        if min(map(operator.index, (self.fitted_on, self.fitted_at, self.num_present))) < 0:
            raise ValueError("no count")


@dataclass(frozen=True)
class Header:
    """What index.json holds. None of the files that it names ever changes, but for the journal, which grows."""

    encoder: EncoderFiles
    layout: Layout
    catalogue: StoredFile
    signatures: StoredFile
    journal: StoredFile
    state: State
    gallery: StoredArrays | None = None  # what searches need of the catalogue's rows. Format 3 has none.
    calibration: StoredFile | None = None

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        catalogue, signatures, journal = (
            StoredFile(**content[kind]) for kind in ("catalogue", "signatures", "journal")
        )
        encoder, layout = EncoderFiles.from_json(content["encoder"]), Layout(**content["layout"])
        gallery = content.get("gallery") and StoredArrays.from_json(content["gallery"])
        calibration = content.get("calibration") and StoredFile(**content["calibration"])
        return cls(encoder, layout, catalogue, signatures, journal, State(**content["state"]), gallery, calibration)

    @property
    def files(self) -> list[StoredFile]:
        built = filter(None, [self.gallery.file if self.gallery else None, self.calibration])
        return [*self.encoder.files.values(), self.catalogue, self.signatures, self.journal, *built]


@dataclass(frozen=True)
class StoredSignatures:
    """By number, also of the rows that no longer hold. Each is checked as it is read."""

    index: Path
    layout: Layout
    records: Records

    def __getitem__(self, numbers: Sequence[int] | np.ndarray) -> Signatures:
        return self.layout.unpack(self.table(numbers))

    def table(self, numbers: Sequence[int] | np.ndarray) -> np.ndarray:
        with reading(self.index):
            if not self.records.is_intact():
                raise ValueError("its signatures were written over while they were open")
            return self.records.table(np.asarray(numbers, np.int64))

    def as_records(self, numbers: Sequence[int] | np.ndarray) -> list[bytes]:
        return as_records(self.table(numbers))


class Snapshot:
    """Later changes do not show in it. Threads may share it. Rows that no longer hold are never given."""

    def __init__(
        self,
        header: Header,
        encoder: StoredEncoder,
        catalogue: Catalogue,
        journal: Journal,
        records: Records,
        format_version: int = FORMAT_VERSION,
    ) -> None:
        self.header, self.encoder, self.format_version = header, encoder, format_version
        self.catalogue, self.journal, self.records = catalogue, journal, records
        self.index, self.state = catalogue.index, header.state
        self.num_rows, self.num_left = records.count, len(journal.left)
        self.signatures = StoredSignatures(self.index, header.layout, records)
        self._recent_columns = journal.catalogue.columns

    def __len__(self) -> int:
        return self.state.num_present

    def __bool__(self) -> bool:
        return True  # also where it is empty

    def is_intact(self) -> bool:
        """False once one of its open files has been written over."""
        return self.catalogue.is_intact() and self.records.is_intact()

    def has_long_journal(self, more: int = 0) -> bool:
        """Also with so many more rows."""
        rows = max(self.num_rows - self.catalogue.count, self.num_left) + more
        return bool(rows > np.clip(_JOURNAL_SHARE * self.catalogue.count, *_JOURNAL_ROWS))

    @property
    def order(self) -> np.ndarray:
        """The catalogue's rows that were searched when it was written, in tie-breaking order."""
        return self.catalogue.all_present[:, 0] if self.records.order is None else self.records.order

    @property
    def address(self) -> str | None:
        return self.state.photos if is_address(self.state.photos) else None

    @cached_property
    def photos(self) -> Path:
        """Where the photos' folder is now. For photos behind an address, it is a place that holds nothing."""
        if self.address:
            return self.index / "no folder"
        beside = os.path.realpath(self.index.resolve() / self.state.photos_from_index)
        has_moved = os.path.isdir(beside) and not os.path.isdir(self.state.photos)  # noqa: PTH112
        return Path(beside if has_moved else self.state.photos)

    def path_of(self, item: Item) -> Path:
        return self.index / UPLOADS / item.upload.hex() if item.upload else self.photos / item.name

    def uploads(self) -> Iterator[Item]:
        """The items whose images the index itself keeps."""
        return (item for item in self.each(self.rows(Catalogue.edited)) if item.upload)

    def unused_uploads(self) -> list[Path]:
        files = [file for file in (self.index / UPLOADS).glob("*") if _UPLOAD.fullmatch(file.name) and file.is_file()]
        wanted = {item.upload.hex() for item in self.uploads()} if files else set()
        return [file for file in files if file.name not in wanted]

    def place_of(self, item: Item) -> Path | str:
        """Its picture's path, or its address."""
        if item.upload or not (self.address or is_address(item.name)):
            return self.path_of(item)
        return Pictures(self.address or self.photos).locate(item.name)

    @cached_property
    def columns(self) -> dict[str, Column]:
        """By their names in `plain` spelling."""
        columns = dict(self.catalogue.columns)
        for column, recent in self._recent_columns.items():
            name, *counts = columns.get(column, Column(recent.name))
            columns[column] = Column(name, *map(operator.add, counts, recent[1:]))
        return columns

    def numbered(self, numbers: Iterable[int]) -> list[Item]:
        """In this order. These may be rows that no longer hold."""
        wanted, edge = list(map(int, numbers)), self.catalogue.count
        found = self.catalogue.numbered(number for number in wanted if number < edge)
        if max(wanted, default=-1) >= edge:
            found += self.journal.catalogue.numbered(number for number in wanted if number >= edge)
        with reading(self.index):
            return list(map({item.number: item for item in found}.__getitem__, wanted))

    def each(self, numbers: np.ndarray) -> Iterator[Item]:
        return (item for part in batches(numbers) for item in self.numbered(part))

    def named(self, names: Sequence[str]) -> list[Item]:
        return self._that_hold(lambda part: part.named(names))

    def with_ids(self, ids: Sequence[str]) -> list[Item]:
        return self._that_hold(lambda part: part.keyed(ids)) + [item for item in self.named(ids) if item.key is None]

    def showing(self, pictures: Sequence[bytes]) -> list[Item]:
        return self._that_hold(lambda part: part.showing(pictures))

    def rows(self, question: Callable[[Catalogue], np.ndarray]) -> np.ndarray:
        """The numbers that both catalogues answer with, for the rows that hold."""
        rows = np.concatenate([question(self.catalogue), question(self.journal.catalogue)])
        return rows[np.append(self.holding(), False).take(rows, mode="clip")]

    def holding(self, wanted: Filter = (), start: int = 0) -> np.ndarray:
        """For each row from `start` on, whether it holds and matches."""
        holds = np.ones(self.num_rows - start, bool)
        left = np.array(self.journal.left[: self.num_left], np.int64)
        holds[left[left >= start] - start] = False
        for condition in wanted if len(holds) else ():
            matches, rows = np.zeros(len(holds), bool), self.matching(condition, start)
            matches[rows[(start <= rows) & (rows < self.num_rows)] - start] = True
            holds &= ~matches if condition.operator == NONE_OF else matches
        return holds

    def present(self, wanted: Filter = (), start: int = 0) -> np.ndarray:
        """The numbers, from `start` on, of the items that are searched and match. In tie-breaking order."""
        rows = self.journal.catalogue.present(start)
        if start < self.catalogue.count:
            older = self.catalogue.all_present
            rows = np.insert(older, older[:, 1].searchsorted(rows[:, 1], "right"), rows, axis=0) if len(rows) else older
        numbers = rows[(start <= rows[:, 0]) & (rows[:, 0] < self.num_rows), 0]
        numbers = numbers[self.holding(wanted, start)[numbers - start]]
        if not start and not wanted and len(numbers) != len(self):
            raise damaged(self.index, "its items are miscounted")
        return numbers

    def sample(self, count: int) -> np.ndarray:
        """The numbers of so many searched items at most. The tie-breaking order is as good as a random one."""
        older, recent = self.order[: count + self.num_left].astype(np.int64), self.present(start=self.catalogue.count)
        share = min(count / max(len(self), 1), 1)
        numbers = np.append(recent[: round(share * len(recent))], older[self.holding()[older]])
        return numbers[:count]

    @cached_property
    def label_counts(self) -> dict[str, int]:
        edge = self.catalogue.count
        left = self.numbered(number for number in self.journal.left[: self.num_left] if number < edge)
        came, went = (
            Counter(tidy(label) for item in items if item.status == Status.PRESENT for label in item.labels)
            for items in (self.each(self.present(start=edge)), left)
        )
        return dict(sorted((self.catalogue.label_counts + came - went).items()))

    def matching(self, condition: Condition, start: int = 0) -> np.ndarray:
        """The rows that have one of its values, whether or not they hold."""
        by_id = [item.number for item in self.with_ids(condition.ids)] if condition.ids else []
        by_cell = (part.matching(condition, start) for part in (self.catalogue, self.journal.catalogue))
        return np.concatenate([*by_cell, np.array(by_id, np.int64)])

    def _that_hold(self, question: Callable[[Catalogue], list[Item]]) -> list[Item]:
        found = question(self.catalogue)
        if self.num_rows > self.catalogue.count:
            found += question(self.journal.catalogue)
        return [item for item in found if self._holds(item.number)]

    def _holds(self, number: int) -> bool:
        return number < self.num_rows and self.journal.places_in_left.get(number, self.num_left) >= self.num_left
