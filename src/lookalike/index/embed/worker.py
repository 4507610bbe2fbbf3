"""Embedding one part of a source, in this process or in one of Ray's."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch

from lookalike.data.sources.pictures import Pictures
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
    files: Sequence[Found]
    signed: dict[str, str]  # as in `Pictures`, for these alone


class Done(NamedTuple):
    num_rows: int
    failures: dict[str, str]  # the reason, by name


@dataclass(frozen=True)
class Job:
    pictures: Pictures
    output: Output
    types: Mapping[str, Any]
    fit: str

    def run(self, parts: Iterable[Part], encoder: Encoder, devices: Devices) -> Iterator[Done]:
        """A part's file is named by its rows, so that doing it twice writes them once."""
        for _, group in groupby(map_ahead(self._fetch, self._pieces(parts)), key=lambda piece: piece[0]):
            rows, embeddings, signatures, failures = [], [], [], dict[str, str]()
            for _, files, opened in group:
                failures |= {
                    file.name: each.reason
                    for file, each in zip(files, opened, strict=True)
                    if isinstance(each, UnreadableImage)
                }
                pairs = [(file, each[0]) for file, each in zip(files, opened, strict=True) if isinstance(each, tuple)]
                batches = list(chunks(pairs, devices.batch_size))
                sources = ([source for _, source in batch] for batch in batches)
                for batch, encoded in zip(batches, devices.features(encoder, sources), strict=True):
                    failures |= {batch[place][0].name: error.reason for place, error in encoded.unreadable.items()}
                    if encoded.values is not None:
                        read = (file for place, (file, _) in enumerate(batch) if place not in encoded.unreadable)
                        rows += [
                            (file.id, file.name, short_digest(digest), file.seen, file.cells)
                            for file, digest in zip(read, encoded.digests, strict=True)
                        ]
                        vectors, records = self._encode(encoder, encoded.values)
                        embeddings.append(vectors)
                        signatures += records
            if rows:
                table = as_table(rows, np.concatenate(embeddings), signatures or None, self.types, self.fit)
                digest = bytes_digest(np.array([row[3] for row in rows]).tobytes())[:20]
                self.output.write_table(f"part-{digest}.parquet", table)
            yield Done(len(rows), failures)

    def _pieces(self, parts: Iterable[Part]) -> Iterator[tuple[int, Pictures, Sequence[Found]]]:
        for number, part in enumerate(parts):
            pictures = replace(self.pictures, signed=part.signed)
            yield from ((number, pictures, files) for files in chunks(part.files, pictures.at_once))

    @staticmethod
    def _fetch(
        piece: tuple[int, Pictures, Sequence[Found]],
    ) -> tuple[int, Sequence[Found], list[tuple[ImageSource, str] | UnreadableImage]]:
        number, pictures, files = piece
        return number, files, pictures.open([file.name for file in files])

    @torch.no_grad()
    def _encode(self, encoder: Encoder, features: torch.Tensor) -> tuple[np.ndarray, list[bytes]]:
        """The embeddings and, unless they are those, the signatures."""
        if isinstance(signatures := encoder.signatures(features), Descriptors):
            return marked_rows(signatures.vectors, self.fit, signatures.exponents), []
        return marked_rows(encoder.head.descriptors(features).cpu().numpy(), self.fit), pack(signatures)
