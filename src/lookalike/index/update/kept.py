"""Where an update finds records without the network: in the index so far, in its own stopped work, or in embeddings."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lookalike.cache.store import Store
from lookalike.errors import LookalikeError
from lookalike.files import json_digest
from lookalike.index.encoding.choice import Encoding
from lookalike.index.encoding.records import Kept, RecordCache
from lookalike.index.storage.encoder import StoredEncoder
from lookalike.index.storage.snapshot import Snapshot
from lookalike.index.storage.vectors import as_records
from lookalike.search import Quantised

if TYPE_CHECKING:  # a server folds its journal in, and has no pyarrow
    from lookalike.data.sources.embedded import Embeddings
    from lookalike.search.beam import Coder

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
    """`records_of` gives uint8 (rows, size) for rows of the `embeddings`. The `others` come from elsewhere."""

    embeddings: Embeddings
    records_of: Callable[[np.ndarray], np.ndarray]
    others: Kept

    def has(self, digests: Sequence[bytes]) -> set[bytes]:
        lacking = [digests[place] for place in np.flatnonzero(self.embeddings.find(digests) < 0).tolist()]
        return set(digests).difference(lacking) | self.others.has(lacking)

    def get(self, digests: Sequence[bytes]) -> dict[bytes, bytes]:
        rows = self.embeddings.find(digests)
        records = self.others.get([digests[place] for place in np.flatnonzero(rows < 0).tolist()])
        if len(places := np.flatnonzero(rows >= 0)):
            records |= zip(
                map(digests.__getitem__, places.tolist()), as_records(self.records_of(rows[places])), strict=True
            )
        return records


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
        kept = EmbeddingRecords(
            embeddings, partial(_signatures, embeddings, cache(lambda: _own_coder(index, encoding))), kept
        )
    records = RecordCache(lambda: encoding.runner, cache(lambda: work(False)), kept)
    if not encoding.is_provisional:
        return records
    kept = IndexRecords(now, now.header.layout.signature_bytes) if now and encoding.has_kept_features else Kept()
    return replace(records, features=RecordCache(records.runner, cache(lambda: work(True)), kept, as_features=True))


def _signatures(embeddings: Embeddings, own_coder: Callable[[], Coder | None], rows: np.ndarray) -> np.ndarray:
    if (coder := own_coder()) is None:
        return embeddings.read(rows, "signature" if embeddings.has_signatures else "embedding").view(np.uint8)
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):  # its threads spin on after a product, on the cores that the rows need
        return Quantised.from_centres(coder.encode(embeddings.read(rows, "embedding"))).codes


def _own_coder(index: Path, encoding: Encoding) -> Coder | None:
    """Of a quantiser that the index has fitted, if it has."""
    if not encoding.num_bytes or not encoding.files:
        return None
    coder = StoredEncoder(index, encoding.files).coder
    if coder is None or len(coder.centres) + 1 != 2 * encoding.layout.signature_bytes:
        raise LookalikeError("This index stores classes, which embeddings lack. Give --refit, or a new index.")
    return coder
