"""Parquet, JSON Lines and the samples of WebDataset shards, a part at a time, as tables of text."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet

from lookalike.data.sources.containers import PLACE, SHARD_SUFFIXES, reading_container
from lookalike.data.sources.manifest import picture_columns
from lookalike.data.sources.pictures import Pictures
from lookalike.data.sources.table import SEVERAL, Table, plain
from lookalike.errors import LookalikeError
from lookalike.terminal import some_of
from lookalike.threads import batches, map_lazily

_ROWS_AT_ONCE = 16_384
_SHARDS_AT_ONCE = 4
_TYPES = {frozenset([bool]): pa.bool_(), frozenset([int]): pa.int64(), frozenset([float]): pa.float64()}
_TYPES[frozenset([int, float])] = pa.float64()


def bytes_column(schema: pa.Schema, name: str) -> str | None:
    """The column that holds the pictures themselves, unless there is none."""
    found = [field.name for field in schema if _holds_bytes(field.type)]
    named = picture_columns(found)
    if len(found) > 1 and len(named) != 1 and not picture_columns([each for each in schema.names if each not in found]):
        raise LookalikeError(f"In {name}, each of {some_of(found)} could be the picture. Call the right one image.")
    return next(iter(named or (found if len(found) == 1 else ())), None)


class TypedTable:
    """Files of one kind, as one table.

    Attributes:
        types: of its columns. Those of bytes are left out.
    """

    def __init__(self, title: str, files: Sequence[str], pictures: Pictures) -> None:
        self._title, self._files, self._pictures = title, files, pictures
        self._is_parquet = files[0].lower().endswith(".parquet")
        self.types = self._parquet_types() if self._is_parquet else _types_of(chain.from_iterable(self._json_rows()))
        if pictures.column:  # the place of its bytes is its path
            self.types = {_not_path(name): kind for name, kind in self.types.items()} | {"path": pa.string()}

    def whole(self) -> Table:
        return self._table(dict(enumerate(chain.from_iterable(self._rows(list(self.types))), 1)))

    def parts(self) -> Iterator[Table]:
        """Rows that repeat an id and a picture come last, and together."""
        header = list(self.types)
        keys = [name for name in header if plain(name) == "id" or name in picture_columns(header)]
        places, count, held = [header.index(key) for key in keys], 0, {}
        hashes = np.fromiter((hash(tuple(row)) for rows in self._rows(keys) for row in rows), np.int64)
        hashes.sort()
        repeated = set(hashes[1:][hashes[1:] == hashes[:-1]].tolist())
        del hashes
        for rows in self._rows(header):
            numbered, count = dict(enumerate(rows, count + 1)), count + len(rows)
            for number in (
                [at for at, row in numbered.items() if hash(tuple(row[place] for place in places)) in repeated]
                if repeated
                else ()
            ):
                held[number] = numbered.pop(number)
            yield self._table(numbered)
        yield self._table(held)

    def _table(self, rows: dict[int, list[str]]) -> Table:
        return Table(self._title, list(self.types), rows)

    def _rows(self, columns: list[str]) -> Iterator[list[list[str]]]:
        if not self._is_parquet:
            for rows in self._json_rows():
                yield [[as_text(row.get(column)) for column in columns] for row in rows]
            return
        for name in self._files:
            with reading_container(name), self._pictures.open_file(name) as stream:
                file, start = parquet.ParquetFile(stream), 0
                own = {_not_path(each) if self._pictures.column else each: each for each in file.schema_arrow.names}
                wanted = [own[column] for column in columns if column in own and column in self.types]
                sizes = (min(_ROWS_AT_ONCE, left) for left in range(file.metadata.num_rows, 0, -_ROWS_AT_ONCE))
                parts = (
                    file.iter_batches(_ROWS_AT_ONCE, columns=wanted)
                    if wanted
                    else (pa.table({"": pa.nulls(size)}) for size in sizes)
                )
                for part in parts:
                    cells = {column: texts(part[own[column]]) for column in columns if column in own}
                    if self._pictures.column:
                        cells["path"] = [f"{name}#{row:09}" for row in range(start, start + len(part))]
                        start += len(part)
                    yield list(
                        map(list, zip(*(cells.get(column, [""] * len(part)) for column in columns), strict=True))
                    )

    def _parquet_types(self) -> dict[str, pa.DataType]:
        types: dict[str, pa.DataType] = {}
        for name in self._files:
            with reading_container(name), self._pictures.open_file(name) as stream:
                for field in parquet.read_schema(stream):
                    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
                    if not _holds_bytes(kind) and not field.name.startswith("__index_level_"):
                        types[field.name] = kind if types.get(field.name, kind) == kind else pa.string()
        return types

    def _json_rows(self) -> Iterator[list[dict[str, Any]]]:
        if self._files[0].lower().endswith(SHARD_SUFFIXES):
            yield from map_lazily(self._pictures.shard_rows, self._files, _SHARDS_AT_ONCE)
            return
        for name in self._files:
            with self._pictures.open_file(name) as stream:
                lines = ((number, line) for number, line in enumerate(stream, 1) if line.strip())
                yield from batches((_json_row(name, *line) for line in lines), _ROWS_AT_ONCE)


def texts(column: Any) -> list[str]:
    """Of an Arrow column."""
    kind = column.type
    if pa.types.is_string(kind) or pa.types.is_integer(kind) or pa.types.is_temporal(kind) or pa.types.is_decimal(kind):
        return [text.strip() for text in column.cast(pa.string()).fill_null("").to_pylist()]
    if pa.types.is_floating(kind):
        return ["" if text in (None, "nan") else text for text in column.cast(pa.string()).to_pylist()]
    return list(map(as_text, column.to_pylist()))


def as_text(value: object) -> str:
    """A list of words or whole numbers is several values."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, list) and all(isinstance(each, str | int) for each in value):
        return SEVERAL.join(map(as_text, value))
    return json.dumps(value, default=str) if isinstance(value, list | dict) else str(value).strip()


def from_texts(cells: Sequence[tuple[str, ...]], kind: pa.DataType) -> pa.Array:
    """Back to an Arrow column. Where repeated rows gave a number several values, the first stands."""
    if kind == pa.string():
        return pa.array([SEVERAL.join(values).encode(errors="replace") or None for values in cells], kind)
    if is_listed(kind):
        return pa.array([list(values) for values in cells], pa.list_(pa.string())).cast(kind)
    firsts = [values[0] if values else None for values in cells]
    if pa.types.is_nested(kind):
        return pa.array([text and json.loads(text) for text in firsts], kind)
    return pa.array(firsts, pa.string()).cast(kind)


def is_listed(kind: pa.DataType) -> bool:
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind)
    return is_list and any(
        test(kind.value_type)
        for test in (pa.types.is_string, pa.types.is_large_string, pa.types.is_integer, pa.types.is_boolean)
    )


def _not_path(name: str) -> str:
    return f"source_{name}" if plain(name) == "path" else name


def _holds_bytes(kind: pa.DataType) -> bool:
    """Hugging Face keeps a picture as a struct of `bytes` and `path`."""
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind)


def _json_row(name: str, number: int, line: bytes) -> dict[str, Any]:
    try:
        if isinstance(row := json.loads(line), dict):
            return row
    except (ValueError, RecursionError):
        pass
    raise LookalikeError(
        f'{name}, line {number} is not a JSON object in UTF-8. Give one a line, as in {{"path": "a.jpg"}}.'
    )


def _types_of(rows: Iterable[Mapping[str, Any]]) -> dict[str, pa.DataType]:
    kinds: dict[str, set[type]] = {}
    for row in rows:
        for column, value in row.items():
            is_too_large = type(value) is int and abs(value) >= 2**63
            kinds.setdefault(column, set()).add(str if is_too_large else type(value))
    return {
        column: _TYPES.get(frozenset(found - {type(None)}), pa.string())
        for column, found in kinds.items()
        if column != PLACE
    }
