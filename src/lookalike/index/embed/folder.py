"""Writing a folder of embeddings, on disk or behind an address. A file is whole, or not there."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet

from lookalike.data.sources.addresses import place_of
from lookalike.data.sources.cells import as_type, from_texts
from lookalike.data.sources.containers import EMBEDDED
from lookalike.data.sources.embedded import OWN_COLUMNS, About, part_names
from lookalike.data.sources.pictures import Pictures
from lookalike.data.sources.remote import Remote
from lookalike.files import as_path, replacing
from lookalike.index.items import LABEL, Cells, cell

_NAMES_TAKEN = tuple(name for name in OWN_COLUMNS if name != "id")


@dataclass(frozen=True)
class Output:
    place: Pictures

    @classmethod
    def at(cls, given: object) -> Self:
        if address := place_of(given):
            return cls(Pictures(address.rstrip("/"), Remote((address,))))
        return cls(Pictures(as_path("The folder", given).absolute()))

    def names(self) -> list[str]:
        if isinstance(root := self.place.root, str):
            return [name for name, _ in self.place.remote.walk(root)]
        return [path.name for path in root.glob("*")] if not root.is_file() else [root.name]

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
    rows: Sequence[tuple[str, str, bytes, int, Cells]],
    embeddings: np.ndarray,
    signatures: Sequence[bytes] | None,
    types: Mapping[str, Any],
    fit: str,
    values: pa.Table | None = None,
) -> pa.Table:
    """Each row is an id, a path, a picture's digest, a stamp and cells.

    Args:
        types: of the user's columns. None is text.
        values: those columns as the source holds them, if it is typed. Labels and joined rows come from the cells.
    """
    ids, paths, pictures, stamps, cells = zip(*rows, strict=True)
    columns = {
        "id": from_texts([(id,) for id in ids], pa.string()),
        "embedding": pa.FixedSizeListArray.from_arrays(embeddings.astype(np.float32).ravel(), embeddings.shape[1]),
        "path": from_texts([(path,) for path in paths], pa.string()),
    }
    for name, kind in types.items():
        texts = [each.get(name) or cell(each, name) if each else () for each in cells]
        is_joined = name == LABEL or (kind == pa.string() and any(len(each) > 1 for each in texts))
        is_typed = values is not None and name in values.column_names and not is_joined
        columns[_stored_name(name)] = values[name] if is_typed else from_texts(texts, kind or pa.string())  # type: ignore[index]
    columns |= {"picture": pa.array([picture.hex() for picture in pictures]), "stamp": pa.array(stamps, pa.int64())}
    if signatures is not None:
        columns["signature"] = pa.array(signatures, pa.binary())
    return pa.table(columns, metadata={"fit": fit})


def schema_with(schema: pa.Schema, types: Mapping[str, Any]) -> pa.Schema:
    """A part's schema, with these as the user's columns."""
    own = [field for field in schema if field.name in OWN_COLUMNS]
    users = [pa.field(_stored_name(name), kind or pa.string()) for name, kind in types.items()]
    after_path = [field.name for field in own].index("path") + 1
    return pa.schema([*own[:after_path], *users, *own[after_path:]], schema.metadata)


def in_schema(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """An earlier run's rows under the source's present columns. A value that no longer fits its column is null."""

    def column(field: pa.Field) -> Any:
        try:
            return as_type(table[field.name], field.type)
        except (KeyError, pa.ArrowException):
            return pa.nulls(len(table), field.type)

    return pa.Table.from_arrays(list(map(column, schema)), schema=schema)


def _stored_name(column: str) -> str:
    return f"source_{column}" if column in _NAMES_TAKEN else column
