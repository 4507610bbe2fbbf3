"""Indexing a folder of embeddings: its rows take the network's place."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from lookalike.checkpoint.file import Checkpoint
from lookalike.data.sources.containers import ENCODER
from lookalike.data.sources.embedded import Embedded
from lookalike.errors import LookalikeError
from lookalike.index.storage.vectors import pack
from lookalike.index.update.cache import EmbeddingCache
from lookalike.index.update.encoding import Encoding
from lookalike.nn.encoder import Encoder
from lookalike.nn.heads.quantised import QuantisedHead
from lookalike.nn.quantisers import FITTING_SAMPLE, AdditiveQuantiser
from lookalike.search import Descriptors, Quantised


@contextmanager
def encoder_file(embedded: Embedded) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        if isinstance(place := embedded.folder.locate(ENCODER), str):
            embedded.folder.remote.download(place, place := Path(scratch, ENCODER))
        yield place


def fitted_on_rows(encoding: Encoding, embedded: Embedded) -> tuple[Encoding, int]:
    """With a quantiser for `--bytes`, if that is due, and the number of rows then. It stores no class."""
    if encoding.stored and encoding.keeps_features:
        raise LookalikeError("This index is still too small for its quantiser, and needs photos. Give a new index.")
    if encoding.stored or not encoding.num_bytes:
        return replace(encoding, is_provisional=False), 0
    if not embedded.about.is_exact:
        raise LookalikeError(
            "These embeddings were decoded from short signatures, which --bytes would spoil. Leave it out."
        )
    rows = np.sort(np.random.default_rng(0).choice(len(embedded), min(len(embedded), FITTING_SAMPLE), replace=False))
    sample, encoder = torch.from_numpy(embedded.read(rows, "embedding")), encoding.checkpoint.encoder
    inner = encoder.head.head if isinstance(encoder.head, QuantisedHead) else encoder.head
    (head := QuantisedHead(inner, AdditiveQuantiser(sample.shape[1], 2 * encoding.num_bytes))).fit(sample)
    model = Checkpoint(Encoder(encoder.extractor, head).eval(), encoding.checkpoint.provenance)
    return replace(encoding, load=lambda: model, is_provisional=False, keeps_features=False), len(embedded)


@dataclass(frozen=True, kw_only=True)
class EmbeddedCache(EmbeddingCache):
    embedded: Embedded

    def has(self, digests: Sequence[bytes]) -> set[bytes]:
        rows = self.embedded.find(digests).tolist() if digests else []
        others = [digest for digest, row in zip(digests, rows, strict=True) if row < 0]
        return set(digests).difference(others) | super().has(others)

    def get(self, digests: Sequence[bytes]) -> dict[bytes, bytes]:
        rows = self.embedded.find(digests) if digests else np.empty(0, np.int64)
        records = super().get([digest for digest, row in zip(digests, rows.tolist(), strict=True) if row < 0])
        if (rows >= 0).any():
            known = (digest for digest, row in zip(digests, rows.tolist(), strict=True) if row >= 0)
            records |= zip(known, self._records(rows[rows >= 0]), strict=True)
        return records

    @torch.no_grad()
    def _records(self, rows: np.ndarray) -> list[bytes]:
        if self.encoding.num_bytes:
            if type(head := self.encoding.checkpoint.encoder.head) is not QuantisedHead:
                raise LookalikeError("This index stores classes, which embeddings lack. Give --refit, or a new index.")
            quantiser = head.quantiser.to(self.encoding.devices.device)
            centres = quantiser.encode(
                torch.from_numpy(self.embedded.read(rows, "embedding")).to(self.encoding.devices.device)
            )
            return pack(Quantised.from_centres(centres.cpu().numpy()))
        if self.embedded.has_signatures:
            return [row.tobytes() for row in self.embedded.read(rows, "signature")]
        return pack(Descriptors(self.embedded.read(rows, "embedding")))
