"""Files and folders that hold many images: how to know them, and reading Parquet with a column of bytes."""

import json
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from lookalike.errors import LookalikeError, first_line

EMBEDDED = "_lookalike.json"  # marks a folder that `lookalike embed` wrote
ENCODER = "_encoder.ckpt"  # lies beside it
SHARD_SUFFIXES = (".tar", ".tar.gz", ".tgz")
INDEX_HEADER, INDEX_FORMAT = "index.json", "lookalike index"


def is_index(folder: Path) -> bool:
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        return json.loads((folder / INDEX_HEADER).read_bytes())["format"] == INDEX_FORMAT
    return False


@contextmanager
def reading_container(name: str) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, EOFError, zlib.error, ValueError, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise LookalikeError(f"{name} is cut off or damaged ({first_line(error)}). Write or copy it again.") from error


class ColumnReader:
    """It holds one row group of the column at a time."""

    def __init__(self, file: BinaryIO, column: str) -> None:
        import numpy as np
        import pyarrow.parquet as parquet

        self._table, self._column = parquet.ParquetFile(file, page_checksum_verification=True), column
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
