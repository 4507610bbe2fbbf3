"""Parquet, JSON Lines and the samples of WebDataset shards as one table, which is read a part at a time."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from lookalike.data.sources import layout
from lookalike.data.sources.cells import as_text, texts
from lookalike.data.sources.containers import SHARD_SUFFIXES
from lookalike.data.sources.manifest import picture_columns, split_column_beside
from lookalike.data.sources.parquet_files import ParquetFiles
from lookalike.data.sources.pictures import Pictures
from lookalike.data.sources.table import Table, plain
from lookalike.errors import LookalikeError
from lookalike.terminal import counted, some_of
from lookalike.threads import batches, map_lazily

_ROWS_AT_ONCE = 16_384
_SHARDS_AT_ONCE = 4
_TYPES = {frozenset([bool]): pa.bool_(), frozenset([int]): pa.int64(), frozenset([float]): pa.float64()}
_TYPES[frozenset([int, float])] = pa.float64()


class TypedTable:
    """Files of one kind, as one table. Its cells are text, for labels, splits and an index's fields.

    Attributes:
        types: of its columns, those in its files' names too.
        parquet: gives the values of Parquet files as they are.
        remarks: on what was passed over or renamed.
    """

    def __init__(self, title: str, files: Sequence[str], pictures: Pictures) -> None:
        self._title, self._files, self._pictures = title, files, pictures
        self.parquet = ParquetFiles(files, pictures) if files[0].lower().endswith(".parquet") else None
        self.remarks = list(self.parquet.remarks) if self.parquet else []
        self._keys_restart: set[str] = set()
        if files[0].lower().endswith(SHARD_SUFFIXES):
            self._look_through_shards()
        own = self.parquet.types if self.parquet else _types_of(row for _, rows in self._json_rows() for row in rows)
        self._in_names = _columns_in_names(files, list(own))
        named = _types_of(
            {column: _number_or_text(cell) for column, cell in cells.items()} for cells in self._in_names.values()
        )
        self.types = own | named | ({"path": pa.string()} if pictures.column else {})  # the place of a row's bytes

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
            for number, row in list(numbered.items()) if repeated else ():
                if hash(tuple(row[place] for place in places)) in repeated:
                    held[number] = numbered.pop(number)
            yield self._table(numbered)
        yield self._table(held)

    def _table(self, rows: dict[int, list[str]]) -> Table:
        return Table(self._title, list(self.types), rows)

    def _rows(self, columns: list[str]) -> Iterator[list[list[str]]]:
        if self.parquet is None:
            for name, rows in self._json_rows():
                named = self._in_names[name]
                yield [[as_text(row.get(column, named.get(column))) for column in columns] for row in rows]
            return
        for name, start, part in self.parquet.batches(columns, _ROWS_AT_ONCE):
            cells = {column: [cell] * len(part) for column, cell in self._in_names[name].items()}
            cells |= {column: texts(part[column]) for column in part.column_names}
            if self._pictures.column:
                cells["path"] = [f"{name}#{row:09}" for row in range(start, start + len(part))]
            yield list(map(list, zip(*(cells.get(column, [""] * len(part)) for column in columns), strict=True)))

    def _json_rows(self) -> Iterator[tuple[str, list[dict[str, Any]]]]:
        """Some rows at a time, with their file."""
        if self._files[0].lower().endswith(SHARD_SUFFIXES):
            for name, shard in self._shards():
                prefix = f"{name}#" if name in self._keys_restart else ""
                yield name, [row | {"id": prefix + row["id"]} for row in shard["rows"]]
            return
        for name in self._files:
            with self._pictures.open_file(name) as stream:
                lines = ((number, line) for number, line in enumerate(stream, 1) if line.strip())
                yield from ((name, rows) for rows in batches((_json_row(name, *line) for line in lines), _ROWS_AT_ONCE))

    def _shards(self) -> Iterator[tuple[str, Any]]:
        return zip(self._files, map_lazily(self._pictures.shard_list, self._files, _SHARDS_AT_ONCE), strict=True)

    def _look_through_shards(self) -> None:
        """Finds the shards that repeat a key of an earlier one, and the pictures that no sample takes."""
        hashes, num_passed_over, example = [], 0, ""
        for name, shard in self._shards():
            hashes.append(np.array([hash(row["id"]) for row in shard["rows"]], np.int64))
            if others := shard["passed_over"]:
                num_passed_over, example = num_passed_over + len(others), example or f"{others[0]} in {name}"
        is_repeat = np.ones(sum(map(len, hashes)), bool)
        is_repeat[np.unique(np.concatenate(hashes), return_index=True)[1]] = False
        by_shard = np.split(is_repeat, np.cumsum([len(each) for each in hashes])[:-1])
        self._keys_restart = {name for name, repeats in zip(self._files, by_shard, strict=True) if repeats.any()}
        if self._keys_restart:
            names = some_of(sorted(self._keys_restart), most=3)
            self.remarks.append(f"The keys in {names} repeat earlier ones, so their ids start with the shard's name.")
        if num_passed_over:
            pictures = counted(num_passed_over, "picture")
            self.remarks.append(f"Passed over {pictures}, such as {example}: only a sample's first is read.")


def _columns_in_names(files: Sequence[str], header: Sequence[str]) -> dict[str, dict[str, str]]:
    """The cells that each file's name gives its rows. A column that the files hold themselves comes first."""
    taken = set(map(plain, header))
    cells = {
        file: {name: cell for name, cell in layout.partitions(file).items() if plain(name) not in taken}
        for file in files
    }
    column = split_column_beside([*header, *(name for each in cells.values() for name in each)])
    splits = layout.splits(files)
    return {file: cells[file] | ({column: splits[file]} if splits else {}) for file in files}


def _number_or_text(cell: str) -> int | str | None:
    return int(cell) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", cell) else cell or None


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
    return {column: _TYPES.get(frozenset(found - {type(None)}), pa.string()) for column, found in kinds.items()}
