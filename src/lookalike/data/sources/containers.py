"""Files that hold many pictures: Parquet with a column of bytes, and WebDataset shards."""

import json
import posixpath
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

from lookalike.errors import LookalikeError, first_line
from lookalike.images.formats import IMAGE_SUFFIXES

EMBEDDED = "_lookalike.json"  # marks a folder that `lookalike embed` wrote
ENCODER = "_encoder.ckpt"  # lies beside it
SHARD_SUFFIXES = (".tar", ".tar.gz", ".tgz")
PLACE = "lookalike place"  # a column that says where in its shard a picture lies

_MOST_NOTE_BYTES = 1_000_000


@contextmanager
def reading_container(name: str) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, EOFError, zlib.error, ValueError, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise LookalikeError(f"{name} is cut off or damaged ({first_line(error)}). Write or copy it again.") from error


def shard_rows(file: BinaryIO, name: str) -> list[dict[str, Any]]:
    """For each sample with a picture: its key as `id`, its `.cls` as `label`, its `.txt` and its `.json`'s values."""
    samples: dict[str, dict[str, Any]] = {}
    with reading_container(name), tarfile.open(fileobj=file) as shard:
        for member in shard:
            folder, base = posixpath.split(posixpath.normpath(member.name))
            stem, _, kind = base.lower().partition(".")
            if not member.isfile() or not stem:
                continue
            key = posixpath.join(folder, base[: len(stem)])
            sample = samples.setdefault(key, {"id": key})
            if f".{kind}".endswith(IMAGE_SUFFIXES):
                sample.setdefault("path", f"{name}#{posixpath.join(folder, base)}")
                sample.setdefault(PLACE, [member.offset_data, member.size])
            elif kind in ("cls", "txt", "json") and member.size <= _MOST_NOTE_BYTES:
                text = shard.extractfile(member).read().decode(errors="replace").strip()  # type: ignore[union-attr]
                values = json.loads(text) if kind == "json" else {"label" if kind == "cls" else kind: text}
                sample |= {
                    f"source_{column}" if column.lower() == "path" else column: value
                    for column, value in (values if isinstance(values, dict) else {kind: values}).items()
                }
        if shard.fileobj.seek(shard.offset) and shard.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # type: ignore[union-attr]
            raise EOFError("it has no end")  # tarfile takes a broken header for the end
    return [sample for sample in samples.values() if PLACE in sample]


class ShardReader:
    def __init__(self, file: BinaryIO, rows: Sequence[dict[str, Any]]) -> None:
        self._shard = tarfile.open(fileobj=file)  # noqa: SIM115
        self._places = {row["path"].partition("#")[2]: row[PLACE] for row in rows}

    def read(self, members: Sequence[str]) -> dict[str, bytes]:
        found, stream = {}, self._shard.fileobj
        assert stream is not None
        for member in sorted(self._places.keys() & members, key=self._places.__getitem__):
            stream.seek(self._places[member][0])
            found[member] = stream.read(self._places[member][1])
        return found


class ColumnReader:
    """It holds one row group of the column at a time."""

    def __init__(self, file: BinaryIO, column: str) -> None:
        import numpy as np
        import pyarrow.parquet as parquet

        self._table, self._column = parquet.ParquetFile(file), column
        sizes = [self._table.metadata.row_group(group).num_rows for group in range(self._table.num_row_groups)]
        self._starts, self._group = np.cumsum([0, *sizes]), -1

    def read(self, members: Sequence[str]) -> dict[str, bytes]:
        found = {}
        for member in sorted(members, key=int):
            if (group := int(self._starts.searchsorted(int(member), "right")) - 1) != self._group:
                self._cells, self._group = self._table.read_row_group(group, [self._column])[0], group
            cell = self._cells[int(member) - int(self._starts[group])].as_py()
            found[member] = (cell.get("bytes") if isinstance(cell, dict) else cell) or b""
        return found
