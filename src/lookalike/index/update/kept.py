"""Where an update finds records without the network: in the index so far, in its own stopped work, or in embeddings."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lookalike.cache.store import Store
from lookalike.data.sources.containers import ENCODER
from lookalike.errors import LookalikeError
from lookalike.files import json_digest
from lookalike.index.encoding.choice import MOST_TO_QUANTISE_ON, Encoding
from lookalike.index.encoding.records import Kept, RecordCache
from lookalike.index.storage.snapshot import Snapshot
from lookalike.index.storage.vectors import as_records, pack
from lookalike.search import Quantised

if TYPE_CHECKING:  # a server folds its journal in, and has no pyarrow
    from lookalike.data.sources.embedded import Embeddings

_SEGMENT_BYTES = 2**28


def work_store(index: Path, key: str = "00000000") -> Store:
    return Store(index / f"work-{key}", _SEGMENT_BYTES)


@dataclass(frozen=True)
class IndexRecords(Kept):
    """An index's records, or only their part from `start` on."""

    index: Snapshot
    start: int = 0

    def get(self, digests: Sequence[bytes]) -> dict[bytes, bytes]:
        rows = {item.picture: item.number for item in self.index.showing(digests) if item.has_record} if digests else {}
        return dict(zip(rows, as_records(self.index.signatures.table([*rows.values()])[:, self.start :]), strict=True))


@dataclass(frozen=True)
class EmbeddingRecords(Kept):
    """Records that are made from a folder's embeddings. The `others` come from elsewhere."""

    embeddings: Embeddings
    encoding: Encoding
    others: Kept

    def has(self, digests: Sequence[bytes]) -> set[bytes]:
        lacking = [digests[place] for place in np.flatnonzero(self.embeddings.find(digests) < 0).tolist()]
        return set(digests).difference(lacking) | self.others.has(lacking)

    def get(self, digests: Sequence[bytes]) -> dict[bytes, bytes]:
        rows = self.embeddings.find(digests)
        records = self.others.get([digests[place] for place in np.flatnonzero(rows < 0).tolist()])
        if len(places := np.flatnonzero(rows >= 0)):
            records |= zip(map(digests.__getitem__, places.tolist()), self._records(rows[places]), strict=True)
        return records

    def _records(self, rows: np.ndarray) -> list[bytes]:
        if not self.encoding.num_bytes:
            column = "signature" if self.embeddings.has_signatures else "embedding"
            return as_records(self.embeddings.read(rows, column).view(np.uint8))
        from lookalike.nn.heads.quantised import QuantisedHead

        if type(head := self.encoding.load().encoder.head) is not QuantisedHead:
            raise LookalikeError("This index stores classes, which embeddings lack. Give --refit, or a new index.")
        return pack(Quantised.from_centres(head.quantiser.coder().encode(self.embeddings.read(rows, "embedding"))))  # type: ignore[operator]


def record_cache(index: Path, encoding: Encoding, now: Snapshot | None, embeddings: Embeddings | None) -> RecordCache:
    """The records of this encoding, for the index as it is `now`. A provisional one also has a cache of features."""

    def work(as_features: bool) -> Store:
        """It is named by the encoding, so that another model's work is never mixed in."""
        from lookalike.cache.features import weights_digest

        runner = encoding.runner
        weights = encoding.given or weights_digest(runner.encoder.extractor.backbone)
        return work_store(index, json_digest([weights, as_features or runner.head_digest, runner.precision])[:8])

    kept = IndexRecords(now) if now and encoding.stored else Kept()
    if embeddings:
        kept = EmbeddingRecords(embeddings, encoding, kept)
    records = RecordCache(lambda: encoding.runner, cache(lambda: work(False)), kept)
    if not encoding.is_provisional:
        return records
    kept = IndexRecords(now, now.header.layout.signature_bytes) if now and encoding.has_kept_features else Kept()
    return replace(records, features=RecordCache(records.runner, cache(lambda: work(True)), kept, as_features=True))


@contextmanager
def encoder_file(embeddings: Embeddings) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        if isinstance(place := embeddings.folder.locate(ENCODER), str):
            embeddings.folder.remote.download(place, place := Path(scratch, ENCODER))
        yield place


def fitted_on_embeddings(encoding: Encoding, embeddings: Embeddings) -> tuple[Encoding, int]:
    """With a quantiser for `--bytes`, if that is due, and the number of rows then."""
    if encoding.stored and encoding.keeps_features:
        raise LookalikeError("This index is still too small for its quantiser, and needs photos. Give a new index.")
    if encoding.stored or not encoding.num_bytes:
        return replace(encoding, is_provisional=False), 0
    if not embeddings.about.is_exact:
        raise LookalikeError("These embeddings stand for short signatures, which --bytes would spoil. Leave it out.")
    from lookalike.index.encoding.fitting import quantised_on_embeddings

    sample = embeddings.read(embeddings.sample(MOST_TO_QUANTISE_ON), "embedding")
    model = quantised_on_embeddings(encoding.load(), sample, encoding.num_bytes)
    return replace(encoding, load=lambda: model, is_provisional=False, keeps_features=False), len(embeddings)
