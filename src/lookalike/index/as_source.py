"""An index's items as a typed table: for an export, and as the source of a training or of another index."""

import base64
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from lookalike.data.sources.cells import CSV_TYPES, cell_values, from_values, text_column
from lookalike.data.sources.embedded import as_root
from lookalike.data.sources.manifest import read_rows
from lookalike.data.sources.pictures import Pictures
from lookalike.data.sources.remote import Remote
from lookalike.data.sources.rows import Roles, Rows
from lookalike.data.sources.source import Source
from lookalike.data.sources.spelling import plain
from lookalike.data.sources.table import Table
from lookalike.files import replacing
from lookalike.index.items import ID, LABEL, Item, Status, Values
from lookalike.index.storage.folder import IndexStore
from lookalike.index.storage.snapshot import UPLOADS, Snapshot
from lookalike.spool import Spool
from lookalike.threads import batches

_ROWS_AT_ONCE = 16_384
_ANY_TEXT = (pa.string(), pa.list_(pa.string()))


def index_source(path: Path, remote: Remote) -> Source:
    """Where its source had a split, an item that was added without one trains."""
    index = IndexStore(path.resolve()).read_finished()

    def read(how: str) -> Iterator[Rows]:
        first = 1
        for items, columns in typed_parts(index, whole=how == "whole"):
            numbers, names = range(first, first := first + len(items)), [image_name(index, item) for item in items]
            ids = text_column([None if item.id == name else item.id for item, name in zip(items, names, strict=True)])
            table = Table(path, ["path", ID, *columns], [pa.array(numbers), ids, *columns.values()], numbers)
            rows = read_rows(table, None, lambda _: names)  # noqa: B023 - it is called at once
            roles = [own or Roles({"train"}) for own in rows.roles]
            yield replace(rows, roles=roles) if rows.notes.split_source else rows

    pictures = Pictures(as_root(str(index.address or index.photos)), remote)
    return Source(str(path), pictures, read, may_repeat=False, uploads=index.index / UPLOADS)


def with_own_copies(items: Iterable[Item], uploads: Path, index: Path) -> Spool[Item]:
    """An index that is made from another gets copies of its `uploads`, and so outlasts it."""
    kept = Spool[Item](index)
    for part in batches(items):
        for place, item in enumerate(part):
            if item.status == Status.PRESENT and not item.upload and Path(item.name).parent == uploads:
                (index / UPLOADS).mkdir(exist_ok=True)
                with Path(item.name).open("rb") as content, replacing(index / UPLOADS / item.digest.hex()) as file:
                    shutil.copyfileobj(content, file)
                part[place] = item._replace(upload=item.digest, is_upload_seen=True)
        kept.extend(part)
    return kept


def image_name(index: Snapshot, item: Item) -> str:
    """Relative to the index's photos. An upload's is its whole path."""
    return os.fspath(index.path_of(item).resolve()) if item.upload else item.name


def typed_parts(index: Snapshot, *, whole: bool = False) -> Iterator[tuple[list[Item], dict[str, pa.Array]]]:
    """The searched items, some at a time, with their columns but for the ids.

    A column has its source's type. Where an edit does not fit that, or there is none, it is typed as a CSV file's is.
    """
    numbers = np.sort(index.present())
    stored = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(index.state.schema))) if index.state.schema else []
    own = {plain(field.name): field for field in stored}
    names = {key: field.name for key, field in own.items()}
    names |= {key: column.name for key, column in index.columns.items() if key not in own}
    names.pop(ID, None)
    choices = {
        key: [*([own[key].type] if key in own else []), *(CSV_TYPES * (key != LABEL)), *_ANY_TEXT] for key in names
    }
    for items in batches(index.each(numbers), _ROWS_AT_ONCE):
        for key, cells in _cells(items, names).items():
            is_own = own[key].type.equals if key in own else lambda _: False
            choices[key] = [kind for kind in choices[key] if _fits(cells, kind, exactly=not is_own(kind))]
    for items in batches(index.each(numbers), len(numbers) if whole else _ROWS_AT_ONCE):
        yield items, {names[key]: from_values(cells, choices[key][0]) for key, cells in _cells(items, names).items()}


def _cells(items: Sequence[Item], keys: Mapping[str, str]) -> dict[str, list[Values | None]]:
    rows = [{plain(name): values for name, values in item.exact_values.items()} for item in items]
    return {key: [row.get(key) for row in rows] for key in keys}


def _fits(cells: Sequence[Values | None], kind: pa.DataType, *, exactly: bool) -> bool:
    with suppress(ValueError):
        column = from_values(cells, kind)
        return not exactly or kind in _ANY_TEXT or cell_values(column) == cells
    return False
