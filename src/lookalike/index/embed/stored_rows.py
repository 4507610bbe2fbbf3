"""The rows that a folder of embeddings holds already, known by their stamps."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lookalike.data.sources.embedded import part_names
from lookalike.index.embed.folder import Output, in_schema, schema_with


def stored_stamps(output: Output) -> dict[str, np.ndarray]:
    """Each row's stamp, by its file."""
    stamps = {}
    for name in part_names(output.place):
        with output.place.open_parquet(name) as file:
            stamps[name] = file.read(["stamp"])["stamp"].to_numpy()
    return stamps


def is_among(stamps: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    return ordered.searchsorted(stamps, "right") > ordered.searchsorted(stamps)


def paths_of(output: Output, part: str, stamps: np.ndarray) -> list[str]:
    """The paths of the part's rows that have one of these sorted stamps."""
    with output.place.open_parquet(part) as file:
        table = file.read(["path", "stamp"])
    return table["path"].filter(is_among(table["stamp"].to_numpy(), stamps)).to_pylist()


def prune(output: Output, stale: np.ndarray, out_of_reach: set[str], types: Mapping[str, Any]) -> tuple[int, int]:
    """Drops doubles and `stale` rows, unless their pictures are out of reach, and gives all parts one schema.

    Returns how many rows stay, and how many went.
    """
    parts = stored_stamps(output)
    stamps, start, total = np.concatenate([np.empty(0, np.int64), *parts.values()]), 0, 0
    is_first = np.zeros(len(stamps), bool)
    is_first[np.unique(stamps, return_index=True)[1]] = True
    for name, own in parts.items():
        firsts = is_first[start : (start := start + len(own))]
        stays = firsts & ~is_among(own, stale)
        with output.place.open_parquet(name) as file:
            schema = schema_with(file.schema_arrow, types)
            table = None if stays.all() and schema == file.schema_arrow else file.read()
        if table is not None:
            stays |= firsts & np.array([path in out_of_reach for path in table["path"].to_pylist()], bool)
            output.write_table(name, in_schema(table.filter(stays), schema)) if stays.any() else output.remove(name)
        total += int(stays.sum())
    return total, len(stamps) - total
