"""A folder that `lookalike embed` or `lookalike export` wrote: Parquet files, and their encoder."""

import functools
import json
import threading
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as compute

from lookalike.data.sources.addresses import is_address
from lookalike.data.sources.cells import texts
from lookalike.data.sources.containers import EMBEDDED
from lookalike.data.sources.manifest import read_rows
from lookalike.data.sources.pictures import Pictures
from lookalike.data.sources.rows import Rows
from lookalike.data.sources.table import Table
from lookalike.errors import LookalikeError
from lookalike.terminal import some_of

FORMAT_VERSION = 2
OWN_COLUMNS = ("id", "embedding", "path", "picture", "signature", "stamp", "file_stamp")

_GROUPS_IN_A_SAMPLE = 256
_FORMAT_1_SEPARATOR = "\x1f"  # stood between several values in a text


@dataclass(frozen=True)
class About:
    """What `_lookalike.json` holds.

    Attributes:
        encoder: the SHA-256 of the checkpoint, whose first 8 digits are the `fit`.
        photos: the folder or address that each `path` is relative to.
        is_exact: False where the embeddings were decoded from short signatures.
        is_finished: False from the start of a run to its end.
        parts: the Parquet files of a finished folder. Format 1 does not list them.
    """

    source: str
    photos: str
    encoder: str
    fit: str
    precision: str
    is_exact: bool = True
    is_finished: bool = False
    parts: Sequence[str] = ()
    format_version: int = FORMAT_VERSION

    @classmethod
    def read(cls, folder: Pictures) -> Self:
        try:
            with folder.open_file(EMBEDDED) as file:
                content = json.load(file)
            if content["format_version"] > FORMAT_VERSION:
                raise LookalikeError(f"{folder.root} was written by a later Lookalike. Upgrade it.")
            return cls(**content)
        except (ValueError, LookupError, TypeError) as error:
            raise LookalikeError(f"The {EMBEDDED} of {folder.root} is damaged. Restore it, or embed again.") from error

    def to_json(self) -> bytes:
        return json.dumps(asdict(self) | {"format_version": FORMAT_VERSION}, indent=2).encode()


def part_names(folder: Pictures) -> list[str]:
    return sorted(name for name in folder.names() if name.endswith(".parquet") and not name.startswith(("_", ".")))


def as_root(photos: str) -> Path | str:
    return photos if is_address(photos) else Path(photos)


def stored_rows(folder: Pictures, files: Sequence[str], how: str, fit: str | None = None) -> Iterator[Rows]:
    """The rows of files that Lookalike wrote, without their embeddings. They must be of this `fit`, if one is given."""
    tables = _tables(folder, files, fit)
    if how == "whole":
        tables = iter([pa.concat_tables(tables, promote_options="permissive")])
    first = 1
    for table in tables:
        columns = {name: _with_lists(table[name].combine_chunks()) for name in table.column_names}
        is_path = compute.equal(columns["id"], columns["path"])
        columns["id"] = compute.if_else(is_path, pa.nulls(len(table), pa.string()), columns["id"])
        digests, numbers = digest_bytes(columns.pop("picture")), range(first, first := first + len(table))
        rows = read_rows(Table(str(folder.root), list(columns), list(columns.values()), numbers), None, list)
        # Without its embeddings, an image is known by its file, as in any table.
        stamps, known = digests.view("<i8")[::2].tolist(), digests.view("V16").tolist()
        yield replace(rows, stamps=stamps, digests=known) if fit and how != "whole" else rows


def _tables(folder: Pictures, files: Sequence[str], fit: str | None) -> Iterator[pa.Table]:
    for name in files:
        with folder.open_parquet(name) as file:
            if fit and (own := (file.schema_arrow.metadata or {}).get(b"fit", b"").decode()) != fit:
                raise LookalikeError(
                    f"{name} is of the fit {own or 'of another program'}, and the rest of {folder.root} of {fit}. "
                    "Move it out."
                )
            left_out = ("embedding", "signature", "stamp", "file_stamp")
            wanted = [column for column in file.schema_arrow.names if column not in left_out]
            yield from (file.read_row_group(group, wanted, use_threads=False) for group in range(file.num_row_groups))


def _with_lists(column: pa.Array) -> pa.Array:
    is_joined = column.type == pa.string() and compute.any(compute.match_substring(column, _FORMAT_1_SEPARATOR)).as_py()
    return compute.split_pattern(column, _FORMAT_1_SEPARATOR) if is_joined else column


def digest_bytes(column: Any) -> np.ndarray:
    """The bytes of a column of hexadecimal digests, one after the other."""
    return np.frombuffer(bytes.fromhex("".join(texts(column))), np.uint8)  # type: ignore[arg-type]


class Embeddings:
    """Its rows by their images' digests. It holds one row group at a time, and is fastest in the rows' own order."""

    def __init__(self, folder: Pictures, files: Sequence[str]) -> None:
        self.folder, self.about, self.files = folder, About.read(folder), files
        self._lock = threading.Lock()
        self._held: tuple[tuple[int, str], np.ndarray] | None = None

    @classmethod
    def finished(cls, folder: Pictures) -> Self:
        stored = cls(folder, part_names(folder))
        if not stored.about.is_finished:
            raise LookalikeError(
                f"{folder.root} is not finished. Run the same `lookalike embed` again: it goes on from there."
            )
        if lost := sorted({*stored.about.parts} - {*stored.files}):
            raise LookalikeError(f"{folder.root} has lost {some_of(lost)}. Restore it, or run `lookalike embed` again.")
        return stored

    def rows(self, how: str) -> Iterator[Rows]:
        return stored_rows(self.folder, self.files, how, self.about.fit)

    @property
    def num_rows(self) -> int:
        return int(self._groups[1][-1])

    def find(self, digests: Sequence[bytes]) -> np.ndarray:
        """Each one's row, or -1."""
        if not digests or not self.files:
            return np.full(len(digests), -1)
        keys, rows = self._rows_by_digest
        wanted = np.frombuffer(b"".join(digests), np.uint64)[::2]
        places = keys.searchsorted(wanted).clip(max=len(keys) - 1)
        return np.where(keys[places] == wanted, rows[places].astype(np.int64), -1)

    def sample(self, count: int) -> np.ndarray:
        """So many embeddings at most, drawn from some hundred row groups, so that not all have to be read."""
        random, starts = np.random.default_rng(0), self._groups[1]
        groups = random.permutation(len(starts) - 1)
        enough = max(np.diff(starts)[groups].cumsum().searchsorted(count) + 1, _GROUPS_IN_A_SAMPLE)
        rows = np.concatenate([np.arange(starts[group], starts[group + 1]) for group in groups[:enough]])
        return self.read(np.sort(random.choice(rows, min(count, len(rows)), replace=False)), "embedding")

    def read(self, rows: np.ndarray, column: str) -> np.ndarray:
        """(rows, size): their float32 `embedding`, or the bytes of their `signature`."""
        starts = self._groups[1]
        groups, found = starts.searchsorted(rows, "right") - 1, None
        with self._lock:
            for group in np.unique(groups).tolist():
                values = self._group(group, column)
                found = np.empty((len(rows), values.shape[1]), values.dtype) if found is None else found
                found[groups == group] = values[rows[groups == group] - starts[group]]
        assert found is not None
        return found

    @functools.cached_property
    def has_signatures(self) -> bool:
        with self.folder.open_parquet(self.files[0]) as file:
            return "signature" in file.schema_arrow.names

    @functools.cached_property
    def _groups(self) -> tuple[list[tuple[str, int]], np.ndarray]:
        """Each row group's file and number, and its first row."""
        sizes: dict[tuple[str, int], int] = {}
        for name in self.files:
            with self.folder.open_parquet(name) as file:
                sizes |= {
                    (name, group): file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)
                }
        return list(sizes), np.cumsum([0, *sizes.values()])

    @functools.cached_property
    def _rows_by_digest(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted beginnings of the digests, and their rows."""
        keys = np.empty(self.num_rows, np.uint64)
        for (name, group), start in zip(*self._groups, strict=False):
            with self.folder.open_parquet(name) as file:
                own = digest_bytes(file.read_row_group(group, ["picture"])[0].combine_chunks()).view(np.uint64)[::2]
            keys[start : start + len(own)] = own
        rows = keys.argsort().astype(np.min_scalar_type(-len(keys)))
        return keys[rows], rows

    def _group(self, group: int, column: str) -> np.ndarray:
        if self._held is None or self._held[0] != (group, column):
            name, number = self._groups[0][group]
            with self.folder.open_parquet(name) as file:
                cells = file.read_row_group(number, [column])[0].combine_chunks()
                is_bytes = column == "signature"
                flat = np.frombuffer(b"".join(cells.to_pylist()), np.uint8) if is_bytes else cells.flatten().to_numpy()
                if not np.isfinite(flat).all():
                    raise ValueError("an embedding is not finite")
                self._held = (group, column), flat.reshape(len(cells), -1)
        return self._held[1]
