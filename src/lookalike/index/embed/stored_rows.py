"""The rows that a folder of embeddings holds already."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from lookalike.data.sources.embedded import digest_bytes, part_names
from lookalike.data.sources.rows import Rows
from lookalike.index.embed.folder import Output, with_columns


@dataclass(frozen=True)
class StoredRows:
    """`is_stale` says, for each file, which of its rows the source no longer has as they are."""

    output: Output
    is_stale: Mapping[str, np.ndarray]

    @staticmethod
    def stamps(output: Output) -> dict[str, np.ndarray]:
        """Each row's `Found.seen`, by its file."""
        return {name: _read(output, name, ["stamp"])["stamp"].to_numpy() for name in part_names(output.place)}

    @classmethod
    def of(cls, output: Output, stamps: Mapping[str, np.ndarray], is_unchanged: np.ndarray) -> Self:
        by_file = np.split(~is_unchanged, np.cumsum([len(own) for own in stamps.values()], dtype=int))
        return cls(output, {name: stale for name, stale in zip(stamps, by_file, strict=False) if stale.any()})

    def stale_paths(self) -> Iterator[str]:
        for name, is_stale in self.is_stale.items():
            yield from _read(self.output, name, ["path"])["path"].filter(is_stale).to_pylist()

    def with_digests(self, rows: Rows) -> Rows:
        """Where only a row's other cells have changed, its image is known without reading it."""
        stamps, digests = self._by_file_stamp
        places = stamps[:-1].searchsorted(wanted := np.array(rows.stamps, np.int64))
        known = zip(digests[places].tolist(), (stamps[places] == wanted).tolist(), strict=True)
        return replace(rows, digests=[digest if is_known else b"" for digest, is_known in known])

    def prune(self, out_of_reach: Collection[str], types: Mapping[str, Any]) -> int:
        """Drops and counts the stale rows. Those of these images stay, under the source's present columns."""
        count = 0
        for name, is_stale in self.is_stale.items():
            table = _read(self.output, name, None)
            stays = ~is_stale | np.array([path in out_of_reach for path in table["path"].to_pylist()], bool)
            if stays.any():
                self.output.write_table(name, with_columns(table.filter(stays), types))
            else:
                self.output.remove(name)
            count += int((~stays).sum())
        return count

    @cached_property
    def _by_file_stamp(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted stamps, and their digests. One more at the end matches no file. Format 1 has none."""
        tables = (_read(self.output, name, ["file_stamp", "picture"]) for name in self.is_stale)
        pairs = [
            (table[0].fill_null(0).to_numpy(), digest_bytes(table[1]).view("V16"))
            for table in tables
            if table.num_columns == 2
        ]
        stamps, digests = (
            np.concatenate(parts) for parts in zip(*pairs, (np.zeros(1, np.int64), np.zeros(1, "V16")), strict=True)
        )
        order = np.append(stamps[:-1].argsort(), len(stamps) - 1)
        return stamps[order], digests[order]


def _read(output: Output, name: str, columns: list[str] | None) -> pa.Table:
    with output.place.open_parquet(name) as file:
        return file.read(columns)
