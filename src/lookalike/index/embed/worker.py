"""Embedding one part of a source, in this process or in one of Ray's."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch

from lookalike.data.sources.embedded import Embedded
from lookalike.data.sources.pictures import Opened, OutOfReach, Pictures
from lookalike.export.fits import marked_rows
from lookalike.files import bytes_digest
from lookalike.images.decode import ImageSource, UnreadableImage
from lookalike.index.embed.folder import Output, as_table
from lookalike.index.items import short_digest
from lookalike.index.storage.vectors import pack
from lookalike.index.update.devices import Devices
from lookalike.index.update.plan import Found
from lookalike.nn.encoder import Encoder
from lookalike.search import Descriptors
from lookalike.threads import chunks, map_ahead


class Part(NamedTuple):
    """
    Attributes:
        signed: as in `Pictures`, for these files alone.
        values: their rows of a Parquet source, as an Arrow table.
    """

    files: Sequence[Found]
    signed: dict[str, str]
    values: Any = None


class Done(NamedTuple):
    """
    Attributes:
        failures: the reason, by name.
        out_of_reach: those of them that may well be there.
    """

    num_rows: int
    num_encoded: int
    failures: dict[str, str]
    out_of_reach: list[str]


class _Row(NamedTuple):
    file: Found
    digest: bytes
    embedding: np.ndarray
    signature: bytes | None
    is_encoded: bool


@dataclass(frozen=True)
class Job:
    """`earlier` are the output's files whose rows have changed. A picture that is in one is not encoded again."""

    pictures: Pictures
    output: Output
    types: Mapping[str, Any]
    fit: str
    earlier: Sequence[str] = ()

    def run(self, parts: Iterable[Part], encoder: Encoder, devices: Devices) -> Iterator[Done]:
        for _, group in groupby(map_ahead(self._fetch, self._pieces(parts)), key=lambda piece: piece[0].files[0]):
            rows, errors = list[_Row](), dict[str, UnreadableImage]()
            for part, opened in group:  # noqa: B007
                errors |= {file.name: each for file, each in opened if isinstance(each, UnreadableImage)}
                readable = [(file, *each) for file, each in opened if isinstance(each, tuple)]
                known = self._known_rows(readable)
                new = [(file, source) for file, source, _ in readable if file.seen not in known]
                encoded, unreadable = self._encoded_rows(new, encoder, devices)
                rows, errors = [*rows, *known.values(), *encoded], errors | unreadable
            if rows:
                self._write(rows, part)
            away = [name for name, error in errors.items() if isinstance(error, OutOfReach)]
            reasons = {name: error.reason for name, error in errors.items()}
            yield Done(len(rows), sum(row.is_encoded for row in rows), reasons, away)

    def _pieces(self, parts: Iterable[Part]) -> Iterator[tuple[Part, Sequence[Found]]]:
        return ((part, files) for part in parts for files in chunks(part.files, self.pictures.at_once))

    def _fetch(self, piece: tuple[Part, Sequence[Found]]) -> tuple[Part, list[tuple[Found, Opened]]]:
        part, files = piece
        opened = replace(self.pictures, signed=part.signed).open([file.name for file in files])
        return part, list(zip(files, opened, strict=True))

    @cached_property
    def _embedded(self) -> Embedded:
        return Embedded(self.output.place, self.earlier)

    def _known_rows(self, readable: Sequence[tuple[Found, ImageSource, str]]) -> dict[int, _Row]:
        """The rows whose pictures have an embedding already, by their stamps."""
        if not self.earlier or not readable:
            return {}
        digests = [short_digest(digest) for _, _, digest in readable]
        places = self._embedded.find(digests)
        if not len(found := np.flatnonzero(places >= 0)):
            return {}
        embeddings = self._embedded.read(places[found], "embedding")
        signatures: Sequence[bytes | None] = [None] * len(found)
        if self._embedded.has_signatures:
            signatures = [each.tobytes() for each in self._embedded.read(places[found], "signature")]
        rows = zip(found.tolist(), embeddings, signatures, strict=True)
        return {
            readable[at][0].seen: _Row(readable[at][0], digests[at], vector, code, False) for at, vector, code in rows
        }

    def _encoded_rows(
        self, new: Sequence[tuple[Found, ImageSource]], encoder: Encoder, devices: Devices
    ) -> tuple[list[_Row], dict[str, UnreadableImage]]:
        rows, errors = list[_Row](), dict[str, UnreadableImage]()
        batches = list(chunks(new, devices.batch_size))
        sources = ([source for _, source in batch] for batch in batches)
        for batch, encoded in zip(batches, devices.features(encoder, sources) if new else (), strict=True):
            errors |= {batch[place][0].name: error for place, error in encoded.unreadable.items()}
            if encoded.values is not None:
                files = [file for place, (file, _) in enumerate(batch) if place not in encoded.unreadable]
                embeddings, signatures = self._encode(encoder, encoded.values)
                digests = map(short_digest, encoded.digests)
                rows += [
                    _Row(*row, is_encoded=True) for row in zip(files, digests, embeddings, signatures, strict=True)
                ]
        return rows, errors

    def _write(self, rows: Sequence[_Row], part: Part) -> None:
        """A part's file is named by its rows, so that doing it twice writes them once."""
        stamps, places = [row.file.seen for row in rows], {file.seen: at for at, file in enumerate(part.files)}
        described = [(row.file.id, row.file.name, row.digest, row.file.seen, row.file.cells) for row in rows]
        signatures = [row.signature for row in rows if row.signature is not None] or None
        values = None if part.values is None else part.values.take([places[stamp] for stamp in stamps])
        table = as_table(described, np.stack([row.embedding for row in rows]), signatures, self.types, self.fit, values)
        self.output.write_table(f"part-{bytes_digest(np.array(stamps).tobytes())[:20]}.parquet", table)

    @torch.no_grad()
    def _encode(self, encoder: Encoder, features: torch.Tensor) -> tuple[np.ndarray, Sequence[bytes | None]]:
        """The embeddings and, unless they are those, the signatures."""
        if isinstance(signatures := encoder.signatures(features), Descriptors):
            return marked_rows(signatures.vectors, self.fit, signatures.exponents), [None] * len(signatures)
        return marked_rows(encoder.head.descriptors(features).cpu().numpy(), self.fit), pack(signatures)
