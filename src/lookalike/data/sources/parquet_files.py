"""Parquet files under one schema: which column holds the pictures, and the other columns' values as they are."""

import functools
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from lookalike.data.sources.cells import as_type, is_hugging_face_picture
from lookalike.data.sources.manifest import picture_columns
from lookalike.data.sources.pictures import Pictures
from lookalike.data.sources.table import plain
from lookalike.errors import LookalikeError
from lookalike.terminal import some_of

_MOST_BYTES_OF_A_VALUE = 256  # on average. A column of more holds files, and one of fewer a digest or the like.


def bytes_column(file: Any, name: str) -> str | None:
    """The column of a ParquetFile that holds the pictures themselves, if there is one."""
    binary = [field.name for field in file.schema_arrow if _is_binary(field.type) and not _has_only_paths(file, field)]
    has_paths = picture_columns([column for column in file.schema_arrow.names if column not in binary])
    found = picture_columns(binary) or _columns_of_files(file) or ([] if has_paths else binary)
    if len(found) > 1 and not has_paths:
        raise LookalikeError(f"In {name}, each of {some_of(found)} could be the picture. Call the right one image.")
    return found[0] if len(found) == 1 else None


class ParquetFiles:
    """
    Attributes:
        types: of the columns, but for those that hold files. Where the pictures are in one, `path` is `source_path`.
        remarks: on the columns that are left out.
    """

    def __init__(self, files: Sequence[str], pictures: Pictures) -> None:
        self._files, self._pictures = files, pictures
        self.types: dict[str, pa.DataType] = {}
        self._groups: list[tuple[str, int]] = []  # each row group's file, and its number there
        sizes, left_out = [0], {pictures.column}
        for name in files:
            with pictures.open_parquet(name) as file:
                left_out.update(_columns_of_files(file))
                for field in file.schema_arrow:
                    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
                    column = self._renamed(field.name)
                    self.types[column] = _joined_type(self.types.get(column, kind), kind)
                self._groups += [(name, group) for group in range(file.num_row_groups)]
                sizes += [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        self._starts = np.cumsum(sizes)
        self.types = {
            column: kind
            for column, kind in self.types.items()
            if column not in map(self._renamed, left_out) and not column.startswith("__index_level_")
        }
        others = sorted(left_out - {pictures.column})
        self.remarks = [f"Passed over the column {column}, which holds files." for column in others]
        self._group = functools.lru_cache(1)(self._read_group)

    def batches(self, columns: Sequence[str], size: int) -> Iterator[tuple[str, int, Any]]:
        """Those of the columns that a file has, some rows at a time, with the file and the first row's place in it."""
        for name in self._files:
            with self._pictures.open_parquet(name) as file:
                start, wanted = 0, self._own_names(file, columns)
                for batch in file.iter_batches(size, columns=wanted):
                    yield (
                        name,
                        start,
                        batch.rename_columns(list(map(self._renamed, batch.column_names))) if wanted else batch,
                    )
                    start += len(batch)

    def take(self, rows: Sequence[int]) -> pa.Table:
        """These rows, numbered from 1 through all files. It is fastest in their own order."""
        places = np.asarray(rows) - 1
        pairs = zip((self._starts.searchsorted(places, "right") - 1).tolist(), places.tolist(), strict=True)
        return pa.concat_tables(
            self._group(group).take([place - int(self._starts[group]) for _, place in members])
            for group, members in groupby(pairs, key=lambda pair: pair[0])
        )

    def _read_group(self, group: int) -> pa.Table:
        name, number = self._groups[group]
        with self._pictures.open_parquet(name) as file:
            table = file.read_row_group(number, self._own_names(file, list(self.types)))
        own = {self._renamed(column): table[column] for column in table.column_names}
        size = int(self._starts[group + 1] - self._starts[group])
        return pa.table(
            {
                column: as_type(own[column], kind) if column in own else pa.nulls(size, kind)
                for column, kind in self.types.items()
            }
        )

    def _own_names(self, file: Any, columns: Sequence[str]) -> list[str]:
        return [name for name in file.schema_arrow.names if self._renamed(name) in self.types.keys() & columns]

    def _renamed(self, column: str) -> str:
        return f"source_{column}" if self._pictures.column and plain(column) == "path" else column


def _joined_type(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    """A type that holds the values of both, such as floats for whole numbers and floats, or else text."""
    try:
        return pa.unify_schemas([pa.schema({"": one}), pa.schema({"": other})], promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.string()


def _is_binary(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind)


def _columns_of_files(file: Any) -> list[str]:
    def size(column: str) -> int:
        return sum(chunk.total_uncompressed_size for chunk in _chunks(file, column))

    headers = _MOST_BYTES_OF_A_VALUE * file.num_row_groups
    limit = _MOST_BYTES_OF_A_VALUE * file.metadata.num_rows + headers
    return [field.name for field in file.schema_arrow if _is_binary(field.type) and size(field.name) > limit]


def _has_only_paths(file: Any, field: pa.Field) -> bool:
    """Whether it is a Hugging Face picture whose `bytes` are all null, as for pictures that stay files."""
    if not is_hugging_face_picture(field.type):
        return False
    return pa.types.is_null(field.type["bytes"].type) or all(
        chunk.statistics and chunk.statistics.null_count == chunk.num_values for chunk in _chunks(file, field.name)
    )


def _chunks(file: Any, column: str) -> Iterator[Any]:
    """The metadata of a binary column's bytes, in each row group."""
    for group in map(file.metadata.row_group, range(file.num_row_groups)):
        chunks = map(group.column, range(group.num_columns))
        yield from (chunk for chunk in chunks if chunk.path_in_schema in (column, f"{column}.bytes"))
