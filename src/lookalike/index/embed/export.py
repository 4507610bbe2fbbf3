"""An index as Parquet, with the columns that `lookalike embed` writes."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet

from lookalike.data.sources.containers import EMBEDDED, ENCODER
from lookalike.data.sources.embedded import About
from lookalike.data.sources.table import plain
from lookalike.errors import LookalikeError
from lookalike.export.fits import marked_rows
from lookalike.files import replacing, require_new_file
from lookalike.index.embed.folder import Output, as_table
from lookalike.index.filters import typed
from lookalike.index.items import ID, LABEL, Item
from lookalike.index.storage.snapshot import Snapshot
from lookalike.index.storage.vectors import pack
from lookalike.search import Codes, Descriptors, Signatures
from lookalike.threads import batches

_ROWS_AT_ONCE = 16_384


def export_parquet(index: Snapshot, target: str | Path) -> None:
    """To FILE.parquet, or else to a folder, which also gets the encoder and can be indexed."""
    if not len(index):
        raise LookalikeError(f"{index.index} holds no photo, so there is nothing to export.")
    if str(target).endswith(".parquet") and "://" not in str(target):
        require_new_file(Path(target))
        tables = _tables(index)
        with replacing(Path(target)) as file, parquet.ParquetWriter(file, (first := next(tables)).schema) as writer:
            writer.write_table(first)
            for table in tables:
                writer.write_table(table)
        return
    if (output := Output.at(target)).names():
        raise LookalikeError(f"{target} exists. Delete it, or choose another name.")
    encoder, is_exact = index.header.encoder, "vectors" in index.header.layout.fields
    about = About(
        str(index.index),
        str(index.address or index.photos),
        encoder.identity,
        encoder.fit,
        index.state.precisions[0],
        is_exact,
    )
    output.write(EMBEDDED, about.to_json())
    output.write(ENCODER, encoder.files["checkpoint"].read(index.index))
    for number, table in enumerate(_tables(index)):
        output.write_table(f"part-{number:06}.parquet", table)
    output.finish(about)


def _tables(index: Snapshot) -> Iterator[pa.Table]:
    numbers, fit = np.sort(index.present()), index.header.encoder.fit
    types = _types(index, numbers)
    for items in batches(index.each(numbers), _ROWS_AT_ONCE):
        signatures = index.signatures[[item.number for item in items]]
        rows = [(item.id, item.name, item.picture, item.seen, _cells(item, types)) for item in items]
        records = None if isinstance(signatures, Descriptors) else pack(signatures)
        yield as_table(rows, marked_rows(_embeddings(index, signatures), fit), records, types, fit)


def _types(index: Snapshot, numbers: np.ndarray) -> dict[str, pa.DataType | None]:
    """A column is of numbers or flags only where every item has at most one, and nothing else."""
    kinds: dict[str, set[type]] = {name: set() for name in index.columns if name != ID}
    for item in index.each(numbers) if kinds.keys() - {LABEL} else ():
        for column, values in item.values.items():
            kinds.get(plain(column), set()).add(type(typed(plain(column), values[0])) if len(values) == 1 else bytes)
    arrow = {
        frozenset([int]): pa.int64(),
        frozenset([float]): pa.float64(),
        frozenset([int, float]): pa.float64(),
        frozenset([str]): pa.bool_(),
    }
    return {index.columns[name].name: arrow.get(frozenset(found)) for name, found in kinds.items()}


def _cells(item: Item, types: dict[str, pa.DataType | None]) -> dict[str, tuple[str, ...]]:
    is_typed = {plain(name) for name, kind in types.items() if kind}
    return {
        column: (str(typed(plain(column), values[0])),) if plain(column) in is_typed else values
        for column, values in item.values.items()
    }


def _embeddings(index: Snapshot, signatures: Signatures) -> np.ndarray:
    """Of a short signature, the unit vector that it stands for."""
    if isinstance(signatures, Descriptors):
        return signatures.vectors
    if isinstance(signatures, Codes):
        vectors = np.unpackbits(signatures.bits, axis=1, count=signatures.num_bits, bitorder="little") - 0.5
    else:
        book = index.encoder.codebook
        vectors = (
            book.mean + sum(book.centres[part, codes] for part, codes in enumerate(signatures.centres().T)) @ book.axes
        )
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
