"""A folder that `lookalike embed` or `lookalike export` wrote: Parquet files, and their encoder."""

import functools
import json
import threading
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from lookalike.data.sources.cells import texts
from lookalike.data.sources.containers import EMBEDDED
from lookalike.data.sources.photo_list import Photo, PhotoList
from lookalike.data.sources.pictures import Pictures
from lookalike.data.sources.table import SEVERAL, plain
from lookalike.errors import LookalikeError

FORMAT_VERSION = 2
OWN_COLUMNS = ("id", "embedding", "path", "picture", "signature", "stamp")


@dataclass(frozen=True)
class About:
    """What `_lookalike.json` holds.

    Attributes:
        encoder: the SHA-256 of the checkpoint, whose first 8 digits are the `fit`.
        photos: the folder or address that each `path` is relative to.
        is_exact: False where the embeddings were decoded from short signatures.
        is_finished: False from the start of a run to its end.
        parts: the Parquet files of a finished folder. Format 1 does not list them.
    """

    source: str
    photos: str
    encoder: str
    fit: str
    precision: str
    is_exact: bool = True
    is_finished: bool = False
    parts: Sequence[str] = ()
    format_version: int = FORMAT_VERSION

    @classmethod
    def read(cls, folder: Pictures) -> Self:
        try:
            with folder.open_file(EMBEDDED) as file:
                content = json.load(file)
            if content["format_version"] > FORMAT_VERSION:
                raise LookalikeError(f"{folder.root} was written by a later Lookalike. Upgrade it.")
            return cls(**content)
        except (ValueError, LookupError, TypeError) as error:
            raise LookalikeError(f"The {EMBEDDED} of {folder.root} is damaged. Restore it, or embed again.") from error

    def to_json(self) -> bytes:
        return json.dumps(asdict(self) | {"format_version": FORMAT_VERSION}, indent=2).encode()


def part_names(folder: Pictures) -> list[str]:
    root = folder.root
    names = (
        (path.name for path in root.glob("*"))
        if isinstance(root, Path)
        else (name for name, _ in folder.remote.walk(root))
    )
    return sorted(name for name in names if name.endswith(".parquet") and not name.startswith(("_", ".")))


class Embedded:
    """Its rows by their pictures' digests. It holds one row group at a time, and is fastest in the rows' own order."""

    def __init__(self, folder: Pictures, files: Sequence[str] | None = None) -> None:
        self.folder, self.about, self.files = folder, About.read(folder), files or part_names(folder)
        self._lock = threading.Lock()
        self._held: tuple[tuple[int, str], np.ndarray] | None = None

    def groups(self, wanted: Any) -> Iterator[tuple[str, int, pa.Table]]:
        """Each row group with its file and number. `wanted` says which columns."""
        for name in self.files:
            with self.folder.open_parquet(name) as file:
                if (fit := (file.schema_arrow.metadata or {}).get(b"fit", b"").decode()) != self.about.fit:
                    raise LookalikeError(
                        f"{name} is of the fit {fit or 'of another program'}, and the rest of {self.folder.root} "
                        f"of {self.about.fit}. Move it out."
                    )
                columns = list(filter(wanted, file.schema_arrow.names))
                yield from ((name, group, file.read_row_group(group, columns)) for group in range(file.num_row_groups))

    def lists(self) -> Iterator[PhotoList]:
        for _, _, table in self.groups(lambda column: column not in ("embedding", "signature")):
            others = {name: texts(table[name]) for name in table.column_names if name not in OWN_COLUMNS}
            labels = others.pop("label", [""] * len(table))
            fields: Any = [{}] * len(table)
            if others:
                rows = zip(*others.values(), strict=True)
                fields = [
                    {name: tuple(cell.split(SEVERAL)) for name, cell in zip(others, row, strict=True) if cell}
                    for row in rows
                ]
            own = (table[name].to_pylist() for name in ("id", "path", "picture"))
            photos = [
                Photo(
                    name,
                    tuple(label.split(SEVERAL)) if label else (),
                    fields=cells,
                    key=None if id == name else id,
                    stamp=int(picture[:15], 16),
                    digest=bytes.fromhex(picture),
                )
                for id, name, picture, label, cells in zip(*own, labels, fields, strict=True)
            ]
            columns = frozenset(plain(name) for name in table.column_names if name not in OWN_COLUMNS)
            yield PhotoList(Path(), photos, columns=columns)

    def __len__(self) -> int:
        return int(self._places[2][-1])

    def find(self, digests: Sequence[bytes]) -> np.ndarray:
        """Each one's row, or -1."""
        keys, rows, *_ = self._places
        wanted = np.frombuffer(b"".join(digest[:8] for digest in digests), ">u8").astype(np.uint64)
        places = keys.searchsorted(wanted).clip(max=len(keys) - 1)
        return np.where(keys[places] == wanted, rows[places], -1)

    def read(self, rows: np.ndarray, column: str) -> np.ndarray:
        """(rows, size): their float32 `embedding`, or the bytes of their `signature`."""
        starts = self._places[2]
        groups, found = starts.searchsorted(rows, "right") - 1, None
        with self._lock:
            for group in np.unique(groups).tolist():
                values = self._group(group, column)
                found = np.empty((len(rows), values.shape[1]), values.dtype) if found is None else found
                found[groups == group] = values[rows[groups == group] - starts[group]]
        assert found is not None
        return found

    @functools.cached_property
    def has_signatures(self) -> bool:
        return "signature" in next(self.groups(lambda column: column == "signature"))[2].column_names

    @functools.cached_property
    def _places(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[tuple[str, int]]]:
        """The sorted beginnings of the digests and their rows; each group's first row, and its file and number."""
        keys, groups = [], []
        for name, group, table in self.groups(lambda column: column == "picture"):
            keys.append(np.frombuffer(bytes.fromhex("".join(table[0].to_pylist())), ">u8")[::2].astype(np.uint64))
            groups.append((name, group))
        starts, joined = np.cumsum([0, *map(len, keys)]), np.concatenate(keys)
        del keys
        rows = joined.argsort(kind="stable")
        return joined[rows], rows, starts, groups

    def _group(self, group: int, column: str) -> np.ndarray:
        if self._held is None or self._held[0] != (group, column):
            name, number = self._places[3][group]
            with self.folder.open_parquet(name) as file:
                cells = file.read_row_group(number, [column])[0].combine_chunks()
                is_bytes = column == "signature"
                flat = np.frombuffer(b"".join(cells.to_pylist()), np.uint8) if is_bytes else cells.flatten().to_numpy()
                if not np.isfinite(flat).all():
                    raise ValueError("an embedding is not finite")
                self._held = (group, column), flat.reshape(len(cells), -1)
        return self._held[1]
