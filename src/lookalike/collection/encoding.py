"""How an index turns photos into rows, and its rows into signatures."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import torch

from lookalike.backbones import create_backbone
from lookalike.collection.devices import Devices, Encoded
from lookalike.collection.snapshot import Snapshot
from lookalike.data.records import Records
from lookalike.encoders.checkpoint import Checkpoint, read_checkpoint
from lookalike.encoders.encoder import Encoder
from lookalike.encoders.pooled import pooled_encoder
from lookalike.encoders.quantised_head import QuantisedHead
from lookalike.errors import LookalikeError
from lookalike.features.cache import weights_digest
from lookalike.files import file_digest, json_digest
from lookalike.search import Descriptors, Signatures
from lookalike.terminal import progress_bar


def _default_encoder() -> Encoder:
    """experiment=best_descriptor without its turned views, which treble the cost: a user's photos are upright."""
    backbone = create_backbone()
    middle = len(backbone.probe().maps) // 2 - 1
    return pooled_encoder(backbone, "gem", stages=(middle, -1), options={"p": 5.0}, last_level_weight=0.35).eval()


@dataclass(frozen=True)
class Encoding:
    """
    Attributes:
        load: always gives the same object. An update with nothing to encode never calls it.
        checkpoint_digest: None for the default encoder, whose whitening is fitted on the photos.
        num_bytes: of a quantiser that is fitted on the photos.
        is_fitting: one of these is still to be fitted, so rows are the features that go into it.
        is_changed: the user has asked for other signatures than the index holds.
    """

    load: Callable[[], Checkpoint]
    checkpoint_digest: str | None
    num_bytes: int | None
    is_fitting: bool
    is_changed: bool
    devices: Devices

    @classmethod
    def choose(
        cls, before: Snapshot | None, checkpoint: Path | None, num_bytes: int | None, refit: bool, devices: Devices
    ) -> Self:
        """The checkpoint that was given, or else the index's own encoder, or else the default one."""
        given = None if checkpoint is None else file_digest(checkpoint) if checkpoint.is_file() else ""
        if before is None or given not in (None, before.header.checkpoint_digest):
            model = read_checkpoint(checkpoint) if checkpoint else Checkpoint(_default_encoder(), {})
            load, digest = lambda: model, given
            is_unsettled, is_changed = digest is None, True
        else:
            load, digest = lambda: before.encoder.checkpoint, before.header.checkpoint_digest
            is_unsettled, num_bytes = before.header.features is not None, num_bytes or before.header.num_bytes
            is_changed = refit or num_bytes != before.header.num_bytes
        if refit and not num_bytes and isinstance((encoder := load().encoder).head, QuantisedHead):
            num_bytes = encoder.encode(encoder.blank_image()).bytes_per_image
        if refit and not num_bytes and digest is not None:
            raise LookalikeError("This checkpoint has no quantiser for --refit to fit. Add --bytes, or leave it out.")
        is_fitting = is_unsettled or refit or (is_changed and num_bytes is not None)
        return cls(load, digest, num_bytes, is_fitting, is_changed, devices)

    @property
    def checkpoint(self) -> Checkpoint:
        return self.load()

    def can_use_rows_of(self, before: Snapshot) -> bool:
        same_network = self.checkpoint_digest == before.header.checkpoint_digest
        return same_network and (not self.is_changed or before.header.features is not None)

    @property
    def key(self) -> str:
        """Equal only where the rows are."""
        encoder, fitted = self.checkpoint.encoder, hashlib.sha256()
        for tensor in () if self.is_fitting else encoder.head.state_dict().values():
            fitted.update(tensor.cpu().numpy().tobytes())
        weights = self.checkpoint_digest or weights_digest(encoder.extractor.backbone)
        return json_digest([weights, self.is_fitting, fitted.hexdigest(), self.precision])[:8]

    @cached_property
    def feature_shape(self) -> torch.Size:
        """Of one photo's features."""
        encoder = self.checkpoint.encoder.cpu()
        with torch.no_grad():
            return encoder.extractor(encoder.blank_image()).shape[1:]

    def features(self, records: bytes) -> torch.Tensor:
        return torch.frombuffer(bytearray(records), dtype=torch.float32).view(-1, *self.feature_shape)

    def examples(self) -> tuple[Signatures, Descriptors]:
        """A signature, and a photo's features as they are stored."""
        flat = Descriptors(np.zeros((1, self.feature_shape.numel()), np.float32))
        encoder = self.checkpoint.encoder.cpu()
        return encoder.encode(encoder.blank_image()), flat

    @property
    def precision(self) -> str:
        return self.checkpoint.encoder.extractor.precision_on(self.devices.device)

    def rows(self, records: Records, ids: np.ndarray) -> Iterator[Encoded]:
        if not len(ids):
            return
        with progress_bar() as bar:
            task = bar.add_task("Encoding", total=len(ids))
            for batch in self.devices.encode(self.checkpoint.encoder, records, ids, as_features=self.is_fitting):
                yield batch
                bar.advance(task, len(batch.ids) + len(batch.unreadable))

    def finish(self, records: bytes) -> Signatures:
        """From features to signatures."""
        return self.checkpoint.encoder.cpu().signatures(self.features(records))
