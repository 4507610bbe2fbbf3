"""Writing a folder of embeddings, on disk or behind an address. A file is whole, or not there."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet
from filelock import FileLock, Timeout

from lookalike.data.sources.addresses import place_of
from lookalike.data.sources.cells import as_type, text_column
from lookalike.data.sources.containers import EMBEDDED, ENCODER
from lookalike.data.sources.embedded import OWN_COLUMNS, About, part_names
from lookalike.data.sources.pictures import Pictures
from lookalike.data.sources.remote import Remote
from lookalike.data.sources.spelling import plain
from lookalike.errors import LookalikeError
from lookalike.files import as_path, replacing
from lookalike.index.encoding.records import Found
from lookalike.index.items import ID

_LOCK = "_lock"


@dataclass(frozen=True)
class Output:
    place: Pictures

    @classmethod
    def at(cls, given: object) -> Self:
        if address := place_of(given):
            return cls(Pictures(address.rstrip("/"), Remote((address,))))
        return cls(Pictures(as_path("The folder", given).absolute()))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Behind an address there is no lock. Two runs there do work twice, and the next one drops the doubles."""
        names = [name for name in self.place.names() if name != _LOCK and not name.startswith(".")]
        if names and EMBEDDED not in names and names != [ENCODER]:
            raise LookalikeError(f"{self.place.root} holds other files, and is left as it is. Give a new folder.")
        if isinstance(root := self.place.root, Path):
            root.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(root / _LOCK).acquire(1) if isinstance(root, Path) else nullcontext()
        except Timeout:
            raise LookalikeError(f"Another process is writing {root}. Wait for it to finish.") from None
        with lock:
            for name in self.place.names():
                if name.startswith((".part-", f".{ENCODER}", f".{EMBEDDED}")):  # what a kill has left
                    self.remove(name)
            yield

    def write(self, name: str, content: bytes) -> None:
        if isinstance(target := self.place.locate(name), str):
            self.place.remote.files(target).pipe_file(target, content)
            return
        # Readers of Parquet folders pass over a name that starts with a dot.
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(hidden := target.with_name(f".{name}")) as file:
            file.write(content)
        hidden.replace(target)

    def write_table(self, name: str, table: pa.Table) -> None:
        parquet.write_table(
            table,
            content := io.BytesIO(),
            use_dictionary=[name for name in table.column_names if name not in OWN_COLUMNS],
            write_page_checksum=True,
        )
        self.write(name, content.getvalue())

    def finish(self, about: About) -> None:
        self.write(EMBEDDED, replace(about, is_finished=True, parts=part_names(self.place)).to_json())

    def remove(self, name: str) -> None:
        target = self.place.locate(name)
        target.unlink(missing_ok=True) if isinstance(target, Path) else self.place.remote.files(target).rm_file(target)


def as_table(
    files: Sequence[Found],
    columns: Mapping[str, pa.Array],
    embeddings: np.ndarray,
    codes: Sequence[bytes] | None,
    about: Mapping[str, Any],
) -> pa.Table:
    """A row for each file, with the user's `columns` as they are. `about` is the table's metadata."""
    first = {
        "id": text_column([file.id for file in files]),
        "embedding": pa.FixedSizeListArray.from_arrays(embeddings.ravel(), embeddings.shape[1]),
        "path": text_column([file.name for file in files]),
    }
    last = {
        "picture": pa.array([file.digest.hex() for file in files]),
        "stamp": pa.array([file.seen for file in files], pa.int64()),
        "file_stamp": pa.array([file.stamp for file in files], pa.int64()),
        **({} if codes is None else {"signature": pa.array(codes, pa.binary())}),
    }
    return pa.table(first | _renamed(columns) | last, metadata=about)


def with_columns(table: pa.Table, types: Mapping[str, Any]) -> pa.Table:
    """An earlier run's rows under the source's present columns. A column that no longer fits its type is null."""

    def column(name: str, kind: pa.DataType) -> pa.Array:
        with suppress(KeyError, pa.ArrowException):
            return as_type(table[name].combine_chunks(), kind)
        return pa.nulls(len(table), kind)

    own = {name: table.schema.field(name).type for name in OWN_COLUMNS if name in table.column_names}
    kinds = {name: own.pop(name) for name in OWN_COLUMNS[:3]} | _renamed(types)
    kinds |= {"picture": pa.string(), "stamp": pa.int64(), "file_stamp": pa.int64()} | own
    return pa.table({name: column(name, kind) for name, kind in kinds.items()}, metadata=table.schema.metadata)


def _renamed(by_column: Mapping[str, Any]) -> dict[str, Any]:
    """The user's columns under names that are not ours. Their ids are our `id`."""
    kept = ((name, value) for name, value in by_column.items() if plain(name) != ID)
    return {f"source_{name}" if name in OWN_COLUMNS else name: value for name, value in kept}
