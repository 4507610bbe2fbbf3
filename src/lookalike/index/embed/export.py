"""An index as Parquet, with the columns that `lookalike embed` writes."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet

from lookalike.data.sources.containers import EMBEDDED, ENCODER
from lookalike.data.sources.embedded import About
from lookalike.errors import LookalikeError
from lookalike.export.fits import marked_rows
from lookalike.files import replacing, require_new_file
from lookalike.index.as_source import image_name, typed_parts
from lookalike.index.embed.folder import Output, as_table
from lookalike.index.encoding.records import Found
from lookalike.index.storage.snapshot import Snapshot
from lookalike.index.storage.vectors import pack
from lookalike.search import Descriptors, Quantised, Signatures
from lookalike.search.codebook import stored_vectors


def export_parquet(index: Snapshot, target: str | Path) -> None:
    """To FILE.parquet, or else to a folder, which also gets the encoder and can be indexed."""
    if not len(index):
        raise LookalikeError(f"{index.index} holds no photo, so there is nothing to export.")
    if str(target).endswith(".parquet") and "://" not in str(target):
        require_new_file(Path(target))
        first = next(tables := _tables(index))
        with (
            replacing(Path(target)) as file,
            parquet.ParquetWriter(file, first.schema, write_page_checksum=True) as writer,
        ):
            writer.write_table(first)
            for table in tables:
                writer.write_table(table)
        return
    if (output := Output.at(target)).place.names():
        raise LookalikeError(f"{target} exists. Delete it, or choose another name.")
    encoder, is_exact = index.header.encoder, isinstance(index.header.layout.example, Descriptors)
    precision = "int8" if encoder.precision == "int8" else index.state.precisions[0]
    about = About(
        str(index.index), str(index.address or index.photos), encoder.identity, encoder.fit, precision, is_exact
    )
    output.write(EMBEDDED, about.to_json())
    output.write(ENCODER, index.encoder.read("checkpoint"))
    for number, table in enumerate(_tables(index)):
        output.write_table(f"part-{number:06}.parquet", table)
    output.finish(about)


def _tables(index: Snapshot) -> Iterator[pa.Table]:
    about = {"fit": index.header.encoder.fit, "photos": str(index.address or index.photos)}
    for items, columns in typed_parts(index):
        signatures = index.signatures[[item.number for item in items]]
        files = [Found(item.id, image_name(index, item), {}, item.stamp, item.seen, item.picture) for item in items]
        codes = None if isinstance(signatures, Descriptors) else pack(signatures)
        yield as_table(files, columns, marked_rows(_embeddings(index, signatures), about["fit"]), codes, about)


def _embeddings(index: Snapshot, signatures: Signatures) -> np.ndarray:
    """Of a short signature, the unit vector that it stands for."""
    vectors = stored_vectors(signatures, lambda: index.encoder.codebook)
    if isinstance(signatures, Descriptors):
        return vectors
    if isinstance(signatures, Quantised):
        vectors = index.encoder.codebook.mean + vectors @ index.encoder.codebook.axes
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
