"""Tables that lie among a folder's images and describe them, as Hugging Face and img2dataset write them."""

import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from lookalike.data.sources.cells import as_type, common_type
from lookalike.data.sources.manifest import local_name, read_rows
from lookalike.data.sources.rows import Rows
from lookalike.data.sources.spelling import plain
from lookalike.data.sources.table import Table
from lookalike.terminal import counted, some_of

_HUGGING_FACE = re.compile(r"(^|/)metadata\.(csv|jsonl|parquet)$", re.IGNORECASE)
_IMG2DATASET = re.compile(r"(^|/)\d{5,}\.parquet$")  # beside a folder of the same name


def tables_beside(others: Sequence[str], images: Sequence[str]) -> list[str]:
    """Those of a folder's other files that describe its images."""
    folders = set(map(posixpath.dirname, images)) if others else set()
    return [
        name
        for name in others
        if _HUGGING_FACE.search(name) or (_IMG2DATASET.search(name) and name.removesuffix(".parquet") in folders)
    ]


def described(images: Rows, files: Sequence[str], read: Callable[[str], Table], root: object, sign: str | None) -> Rows:
    """The folder's images with the tables' columns. A table's label and split win over the folder's.

    Args:
        sign: stands between several labels in one cell.
    """
    places = {name: place for place, name in enumerate(images.names)}
    by_stem = {name.rpartition(".")[0]: name for name in images.names}
    tables = {file: read(file) for file in files}
    names = [name for file, table in tables.items() for name in _image_names(file, table, by_stem, root)]
    found = [row for row, name in enumerate(names) if name in places]
    undescribed = sorted(places.keys() - set(names))
    remarks = []
    if lost := [name or "one with no file_name" for name in names if name not in places]:
        remarks.append(f"Passed over {counted(len(lost), 'row')} with no photo, such as {lost[0]}.")
    if undescribed:
        remarks.append(f"{some_of(files, most=2)} say nothing of {some_of(undescribed, most=3)}.")
    images = images.take([places[name] for name in (*map(names.__getitem__, found), *undescribed)])
    if any(map(_IMG2DATASET.search, files)):  # its folders are numbers, and no labels
        images = replace(images, labels=[()] * len(images), columns={})

    chosen = pa.array([*found, *[None] * len(undescribed)], pa.int64())
    columns = {name: column.take(chosen) for name, column in _stacked(list(tables.values())).items()}
    numbers = range(1, len(images) + 1)
    table = Table(some_of(files, most=2), ["path", *columns], [pa.array(numbers), *columns.values()], numbers)
    told = read_rows(table, sign, lambda *_: images.names)
    notes = told.notes if told.notes.split_source else replace(told.notes, split_source=images.notes.split_source)
    notes = replace(notes, problems=[*images.notes.problems, *notes.problems]).remarking(*remarks)
    own = {name: column for name, column in images.columns.items() if name not in map(plain, told.columns)}
    return replace(
        told,
        labels=told.labels if any(told.labels) else images.labels,
        roles=told.roles if told.notes.split_source else images.roles,
        columns=own | told.columns,
        notes=notes,
    )


def _image_names(file: str, table: Table, by_stem: Mapping[str, str], root: object) -> list[str]:
    if _IMG2DATASET.search(file):
        stems = (f"{file.removesuffix('.parquet')}/{key}" for key in table.cells(table.column("key")))
        return [by_stem.get(stem, stem) for stem in stems]
    cells = table.cells(next(iter(table.find("filename", "imagefilename", "path")), None))
    return [cell and local_name(str(root), posixpath.join(posixpath.dirname(file), cell)) for cell in cells]


def _stacked(tables: Sequence[Table]) -> dict[str, pa.Array]:
    """The columns of all these tables, but for those that name the images."""
    kinds: dict[str, pa.DataType] = {}
    by_name = [dict(zip(table.header, table.columns, strict=True)) for table in tables]
    for name, column in (pair for columns in by_name for pair in columns.items()):
        if plain(name) not in ("", "filename", "imagefilename", "path"):
            kinds[name] = common_type(kinds.get(name, column.type), column.type)
    sized = [(columns, pa.nulls(len(table.rows))) for columns, table in zip(by_name, tables, strict=True)]
    return {
        name: pa.concat_arrays([as_type(columns.get(name, nulls), kind) for columns, nulls in sized])
        for name, kind in kinds.items()
    }
