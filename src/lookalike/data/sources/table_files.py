"""Parquet, JSON Lines or WebDataset files as one Arrow table, which is read a part at a time."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from lookalike.data.sources import layout
from lookalike.data.sources.cells import as_type, common_type, from_json, is_hugging_face_image, typed_if_exact
from lookalike.data.sources.containers import SHARD_SUFFIXES
from lookalike.data.sources.manifest import image_columns, split_column_beside
from lookalike.data.sources.pictures import Pictures
from lookalike.data.sources.spelling import plain
from lookalike.data.sources.table import Table
from lookalike.errors import LookalikeError
from lookalike.spool import Spool
from lookalike.terminal import counted, some_of
from lookalike.threads import batches, map_lazily

_ROWS_AT_ONCE = 16_384
_SHARDS_AT_ONCE = 4
_MOST_BYTES_OF_A_VALUE = 256  # on average. A column of more holds files, and one of fewer a digest or the like.

Batch = tuple[str, int, dict[str, pa.Array]]  # a file, a number of its rows, and their columns


class TableFiles:
    """Files of one kind. A row's number counts through all of them.

    Attributes:
        types: of the columns, those in the files' names too. Where Parquet holds the images, `path` is their place.
        remarks: on what was passed over or renamed.
    """

    def __init__(self, title: str, files: Sequence[str], pictures: Pictures) -> None:
        self._title, self._files, self._pictures = title, files, pictures
        self._parsed: Spool[Batch] | None = None  # JSON is parsed once, and waits on disk
        if files[0].lower().endswith(".parquet"):
            schemas, self.remarks = _parquet_schemas(files, pictures)
        else:
            are_shards = files[0].lower().endswith(SHARD_SUFFIXES)
            rows, self.remarks = _shard_rows(files, pictures) if are_shards else (_json_lines(files, pictures), [])
            self._parsed = Spool()
            for name, some in rows:
                header = dict.fromkeys(column for row in some for column in row)
                columns = {column: from_json([row.get(column) for row in some]) for column in header}
                self._parsed.extend([(name, len(some), columns)])
            schemas = [{name: column.type for name, column in columns.items()} for *_, columns in self._parsed]
        self.types: dict[str, pa.DataType] = {}
        for name, kind in (pair for schema in schemas for pair in schema.items()):
            self.types[name] = common_type(self.types.get(name, kind), kind)
        self._in_names = _columns_in_names(files, self.types)
        self.types |= {name: column.type for name, column in self._in_names.items()}

    def parts(self, wanted: Collection[str] | None = None) -> Iterator[Table]:
        """With all columns, or the `wanted` ones."""
        kinds = {name: kind for name, kind in self.types.items() if wanted is None or name in wanted}
        first, places = 1, {file: place for place, file in enumerate(self._files)}
        for file, count, own in self._parquet_batches(kinds) if self._parsed is None else self._parsed:
            named = {name: pa.repeat(column[places[file]], count) for name, column in self._in_names.items()}
            columns = [as_type((own | named).get(name, pa.nulls(count)), kind) for name, kind in kinds.items()]
            yield Table(self._title, list(kinds), columns, range(first, first := first + count))

    def whole(self) -> Table:
        parts = list(self.parts())
        columns = [
            pa.concat_arrays([pa.nulls(0, kind), *(part.columns[place] for part in parts)])
            for place, kind in enumerate(self.types.values())
        ]
        return Table(self._title, list(self.types), columns, range(1, 1 + sum(len(part.rows) for part in parts)))

    def _parquet_batches(self, wanted: Collection[str]) -> Iterator[Batch]:
        for name in self._files:
            with self._pictures.open_parquet(name) as file:
                own = [each for each in file.schema_arrow.names if _renamed(each, self._pictures) in wanted]
                start = 0
                for batch in file.iter_batches(_ROWS_AT_ONCE, columns=own):
                    columns = {_renamed(each, self._pictures): batch[each] for each in own}
                    if self._pictures.column:
                        columns["path"] = pa.array([f"{name}#{start + row:09}" for row in range(len(batch))])
                    start += len(batch)
                    yield name, len(batch), columns


def bytes_column(file: Any, name: str) -> str | None:
    """The column of a ParquetFile that holds the images themselves, if there is one."""
    binary = [field.name for field in file.schema_arrow if _is_binary(field.type) and not _has_only_paths(file, field)]
    has_paths = image_columns([column for column in file.schema_arrow.names if column not in binary])
    found = image_columns(binary) or _columns_of_files(file) or ([] if has_paths else binary)
    if len(found) > 1 and not has_paths:
        raise LookalikeError(f"In {name}, each of {some_of(found)} could be the picture. Call the right one image.")
    return found[0] if len(found) == 1 else None


def _parquet_schemas(files: Sequence[str], pictures: Pictures) -> tuple[list[dict[str, pa.DataType]], list[str]]:
    """Each file's types, without the columns that hold files. And remarks on those."""
    schemas, left_out = [], set[str]()
    for name in files:
        with pictures.open_parquet(name) as file:
            left_out.update(_columns_of_files(file))
            schemas.append(file.schema_arrow)
    remarks = [f"Passed over the column {name}, which holds files." for name in sorted(left_out - {pictures.column})]
    kept = [
        {
            _renamed(field.name, pictures): field.type.value_type if pa.types.is_dictionary(field.type) else field.type
            for field in schema
            if field.name not in (*left_out, pictures.column) and not field.name.startswith("__index_level_")
        }
        for schema in schemas
    ]
    return [*kept, *([{"path": pa.string()}] if pictures.column else [])], remarks


def _renamed(column: str, pictures: Pictures) -> str:
    return f"source_{column}" if pictures.column and plain(column) == "path" else column


def _is_binary(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind)


def _columns_of_files(file: Any) -> list[str]:
    limit = _MOST_BYTES_OF_A_VALUE * (file.metadata.num_rows + file.num_row_groups)
    binary = (field.name for field in file.schema_arrow if _is_binary(field.type))
    return [name for name in binary if sum(chunk.total_uncompressed_size for chunk in _chunks(file, name)) > limit]


def _has_only_paths(file: Any, field: pa.Field) -> bool:
    """Whether it is a Hugging Face image whose `bytes` are all null, as for images that stay files."""
    if not is_hugging_face_image(field.type):
        return False
    return pa.types.is_null(field.type["bytes"].type) or all(
        chunk.statistics and chunk.statistics.null_count == chunk.num_values for chunk in _chunks(file, field.name)
    )


def _chunks(file: Any, column: str) -> Iterator[Any]:
    """The metadata of a binary column's bytes, in each row group."""
    for group in map(file.metadata.row_group, range(file.num_row_groups)):
        chunks = map(group.column, range(group.num_columns))
        yield from (chunk for chunk in chunks if chunk.path_in_schema in (column, f"{column}.bytes"))


JsonRows = Iterable[tuple[str, list[dict[str, Any]]]]  # some rows at a time, with their file


def _json_lines(files: Sequence[str], pictures: Pictures) -> JsonRows:
    for name in files:
        with pictures.open_file(name) as stream:
            rows = (_json_row(name, number, line) for number, line in enumerate(stream, 1) if line.strip())
            yield from ((name, some) for some in batches(rows, _ROWS_AT_ONCE))


def _json_row(name: str, number: int, line: bytes) -> dict[str, Any]:
    try:
        if isinstance(row := json.loads(line), dict):
            return row
    except (ValueError, RecursionError):
        pass
    raise LookalikeError(
        f'{name}, line {number} is not a JSON object in UTF-8. Give one a line, as in {{"path": "a.jpg"}}.'
    )


def _shard_rows(files: Sequence[str], pictures: Pictures) -> tuple[JsonRows, list[str]]:
    """The samples, and remarks. Where a shard repeats a key of an earlier one, its ids start with its name."""
    hashes, num_passed_over, example = [], 0, ""
    for name, shard in zip(files, map_lazily(pictures.shard_list, files, _SHARDS_AT_ONCE), strict=True):
        hashes.append(np.array([hash(row["id"]) for row in shard["rows"]], np.int64))
        if others := shard["passed_over"]:
            num_passed_over, example = num_passed_over + len(others), example or f"{others[0]} in {name}"
    is_repeat = np.ones(sum(map(len, hashes)), bool)
    is_repeat[np.unique(np.concatenate(hashes), return_index=True)[1]] = False
    by_shard = np.split(is_repeat, np.cumsum([len(each) for each in hashes])[:-1])
    prefixes = {name: f"{name}#" for name, repeats in zip(files, by_shard, strict=True) if repeats.any()}
    remarks = []
    if prefixes:
        names = some_of(list(prefixes), most=3)
        remarks.append(f"The keys in {names} repeat earlier ones, so their ids start with the shard's name.")
    if num_passed_over:
        count = counted(num_passed_over, "picture")
        remarks.append(f"Passed over {count}, such as {example}: only a sample's first is read.")
    rows = (
        (name, [row | {"id": prefixes.get(name, "") + row["id"]} for row in pictures.shard_list(name)["rows"]])
        for name in files
    )
    return rows, remarks


def _columns_in_names(files: Sequence[str], header: Mapping[str, object]) -> dict[str, pa.Array]:
    """The columns that the files' names give, with a value for each file. One that the files hold comes first."""
    cells, taken = list(map(layout.partitions, files)), set(map(plain, header))
    names = [name for name in dict.fromkeys(name for each in cells for name in each) if plain(name) not in taken]
    columns = {name: typed_if_exact(pa.array([each.get(name) for each in cells], pa.string())) for name in names}
    if splits := layout.splits_of_tables(files):
        columns[split_column_beside([*header, *names])] = pa.array(splits)
    return columns
