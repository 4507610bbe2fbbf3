"""Embedding parts of a source, in this process or in one of Ray's."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import tee
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lookalike.data.sources.embedded import Embeddings
from lookalike.data.sources.pictures import Pictures
from lookalike.data.sources.rows import Rows
from lookalike.files import bytes_digest
from lookalike.images.decode import UnreadableImage
from lookalike.index.embed.folder import Output, as_table
from lookalike.index.encoding.records import Found, InMemory, Kept, Reader, RecordCache
from lookalike.index.storage.vectors import as_records
from lookalike.index.update.kept import EmbeddingRecords
from lookalike.index.update.scan import as_files
from lookalike.search import Descriptors
from lookalike.threads import chunks

if TYPE_CHECKING:
    from lookalike.index.encoding.running import Runner


class Part(NamedTuple):
    """Rows with their `Found.seen`. `signed` is as in `Pictures`, for these alone."""

    rows: Rows
    seen: Sequence[int]
    signed: dict[str, str]


class Done(NamedTuple):
    num_rows: int
    num_encoded: int
    failures: dict[str, UnreadableImage]
    precision: str


@dataclass(frozen=True)
class Job:
    """`earlier` are the output's files whose rows have changed. An image that is in one is not encoded again."""

    pictures: Pictures
    output: Output
    earlier: Sequence[str]

    def run(self, parts: Iterable[Part], runner: "Runner", features: RecordCache | None = None) -> Iterator[Done]:
        """`features` are those of the sample that the encoder was fitted on."""
        work, pictures = InMemory(), replace(self.pictures, signed={})
        earlier = Embeddings(self.output.place, self.earlier)

        def stored(rows: np.ndarray) -> np.ndarray:
            columns = ["embedding", *["signature"] * earlier.has_signatures]
            return np.hstack([earlier.read(rows, column).view(np.uint8) for column in columns])

        cache = RecordCache(lambda: runner, lambda: work, EmbeddingRecords(earlier, stored, Kept()), features=features)

        def pieces(parts: Iterable[Part]) -> Iterator[Sequence[Found]]:
            for part in parts:
                pictures.signed.update(part.signed)
                yield from chunks(as_files(part.rows, part.seen, with_cells=False), pictures.at_once)

        parts, ahead = tee(parts)
        identified = Reader(pictures).identify(pieces(ahead), cache)
        for part in parts:
            own = [next(identified) for _ in range(0, len(part.rows), pictures.at_once)]
            files = [file for piece in own for file in piece.files]
            if places := [place for place, file in enumerate(files) if file.digest]:
                records = cache.get([files[place].digest for place in places])
                self._write([files[place] for place in places], part.rows.take(places), records, runner)
            work.values.clear()
            failures = {name: error for piece in own for name, error in piece.failures.items()}
            yield Done(len(places), sum(piece.num_encoded for piece in own), failures, runner.precision)

    def _write(self, files: Sequence[Found], rows: Rows, records: dict[bytes, bytes], runner: "Runner") -> None:
        """A part's file is named by its rows, so that doing it twice writes them once."""
        table = np.frombuffer(b"".join(records[file.digest] for file in files), np.uint8).reshape(len(files), -1)
        edge = None if isinstance(runner.layout.example, Descriptors) else -runner.layout.signature_bytes
        embeddings, codes = table[:, :edge].copy().view(np.float32), as_records(table[:, edge:]) if edge else None
        name = bytes_digest(np.array([file.seen for file in files]).tobytes())[:20]
        self.output.write_table(
            f"part-{name}.parquet", as_table(files, rows.columns, embeddings, codes, {"fit": runner.fit})
        )
