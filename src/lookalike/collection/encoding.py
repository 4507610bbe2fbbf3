"""How an index turns photos into rows, and its rows into signatures."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch

from lookalike.backbones import create_backbone
from lookalike.collection.rows import DIGEST_LENGTH, Rows
from lookalike.collection.store import Snapshot
from lookalike.data.batches import Batch, Batches
from lookalike.data.records import Records
from lookalike.data.sampling import Shard
from lookalike.encoders.checkpoint import Checkpoint, read_checkpoint
from lookalike.encoders.descriptor_head import DescriptorHead
from lookalike.encoders.encoder import Encoder
from lookalike.encoders.pooled import pooled_encoder
from lookalike.encoders.transforms import Projection
from lookalike.features.cache import weights_digest
from lookalike.files import file_digest, json_digest
from lookalike.maths.spectrum import Spectrum
from lookalike.search import Descriptors, Signatures
from lookalike.terminal import progress_bar

# Until an index holds this many photos, each update fits the default encoder's whitening again.
SETTLED_AT = 2000
DIM, SHRINKAGE = 256, 1.0

_BATCH_SIZE = 16
_MOST_TO_FIT_ON = 100_000


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def _default_encoder() -> Encoder:
    """experiment=best_descriptor without its turned views, which treble the cost: a user's photos are upright."""
    backbone = create_backbone()
    middle = len(backbone.probe().maps) // 2 - 1
    return pooled_encoder(backbone, "gem", stages=(middle, -1), options={"p": 5.0}, last_level_weight=0.35).eval()


@dataclass(frozen=True)
class Encoding:
    """Rows are signatures or, while the whitening is still to be fitted, the features that go into it."""

    checkpoint: Checkpoint
    checkpoint_digest: str | None
    fits_whitening: bool

    @classmethod
    def choose(cls, checkpoint: Path | None, before: Snapshot | None) -> Self:
        """The checkpoint that was given, or else the index's own encoder, or else the default one."""
        if checkpoint is not None:
            return cls(read_checkpoint(checkpoint), file_digest(checkpoint), fits_whitening=False)
        if before is not None:
            unsettled = before.catalogue.features is not None
            return cls(before.checkpoint, before.header.checkpoint_digest, unsettled)
        return cls(Checkpoint(_default_encoder(), {}), None, fits_whitening=True)

    @property
    def key(self) -> str:
        weights = self.checkpoint_digest or weights_digest(self.checkpoint.encoder.extractor.backbone)
        return json_digest([weights, self.fits_whitening])[:8]

    def rows(self, records: Records, ids: np.ndarray) -> Iterator[tuple[Batch, Rows | None]]:
        """Each batch with its rows. A batch of unreadable files has none."""
        encoder = self.checkpoint.encoder.to(best_device())
        batches = Batches(records, encoder.extractor.backbone.preprocessing)
        with progress_bar() as bar:
            task = bar.add_task("Encoding", total=len(ids))
            for batch_ids in Shard(ids, _BATCH_SIZE):
                batch = batches[batch_ids]
                digests = np.array(batch.digests, f"S{DIGEST_LENGTH}")
                yield (
                    batch,
                    None if batch.images is None else Rows(digests, self._encode(batch.images.to(best_device()))),
                )
                bar.advance(task, len(batch_ids))

    @torch.no_grad()
    def whiten(self, features: Descriptors) -> str | None:
        """Fit the whitening. Returns a note if the photos were too few for the usual one."""
        head, vectors = self.checkpoint.encoder.head.cpu(), torch.from_numpy(features.vectors)
        assert isinstance(head, DescriptorHead)
        head.whitening = Projection(head.whitening.size)
        # Rows come in tie-breaking order, so the first ones are a random sample.
        spectrum = Spectrum.from_vectors(head.aggregation(vectors[:_MOST_TO_FIT_ON]))
        return head.whitening.whiten(spectrum, DIM, SHRINKAGE)

    @torch.no_grad()
    def finish(self, rows: Rows) -> Rows:
        """From features to signatures."""
        assert isinstance(rows.values, Descriptors)
        return Rows(rows.digests, self.checkpoint.encoder.head.signatures(torch.from_numpy(rows.values.vectors)))

    @torch.no_grad()
    def _encode(self, images: torch.Tensor) -> Signatures:
        encoder = self.checkpoint.encoder
        features = encoder.extractor(images)
        return Descriptors(features.cpu().numpy()) if self.fits_whitening else encoder.signatures(features).stored()
