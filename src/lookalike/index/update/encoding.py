"""How an index turns photos into rows and its rows into signatures, and what it fits on its own photos."""

import hashlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch.nn.functional import normalize

from lookalike.cache.features import weights_digest
from lookalike.checkpoint.file import Checkpoint, read_checkpoint
from lookalike.data.records import Records
from lookalike.errors import LookalikeError
from lookalike.files import file_digest, json_digest
from lookalike.index.storage.folder import Snapshot
from lookalike.index.update.devices import Devices, EncodedRows
from lookalike.nn.backbones import create_backbone
from lookalike.nn.encoder import Encoder
from lookalike.nn.functional.projections import Spectrum
from lookalike.nn.heads.descriptor import DescriptorHead, pooled_encoder
from lookalike.nn.heads.quantised import QuantisedHead
from lookalike.nn.quantisers import FITTING_SAMPLE
from lookalike.nn.transforms import FEWEST_TO_WHITEN, Projection
from lookalike.search import Descriptors, Quantised, Signatures
from lookalike.terminal import counted, progress_bar

DIM, SHRINKAGE = 256, 1.0
FEWEST_TO_QUANTISE = FEWEST_TO_WHITEN
DRIFTED_AT = 0.08

_MOST_TO_WHITEN_ON = 30_000
_MOST_BYTES_HELD = 2**30  # some methods' features are whole maps
_FEW = 500
_FEWEST_TO_JUDGE, _MOST_TO_JUDGE = 10, 1000
_OUTGROWN = 3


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

    def rows(self, records: Records, ids: np.ndarray) -> Iterator[EncodedRows]:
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


def sample_size(encoding: Encoding) -> int:
    """How many photos to fit on."""
    if encoding.num_bytes is None:
        return _MOST_TO_WHITEN_ON
    return min(_MOST_BYTES_HELD // (4 * math.prod(encoding.feature_shape)) + 1, FITTING_SAMPLE)


def rows_at_once(encoding: Encoding) -> int:
    """How many photos' features to turn into signatures in one step."""
    return min(sample_size(encoding), 1024)


@torch.no_grad()
def fit(encoding: Encoding, features: torch.Tensor) -> list[str]:
    """Fits the default encoder's whitening and, if asked for, a quantiser on features. Returns notes for the user."""
    encoder, notes = encoding.checkpoint.encoder, []
    head = encoder.head.cpu()
    if encoding.checkpoint_digest is None:
        head = head.head if isinstance(head, QuantisedHead) else head
        assert isinstance(head, DescriptorHead)
        head.whitening = Projection(head.whitening.size)
        notes.append(head.whitening.whiten(Spectrum.from_vectors(head.aggregation(features)), DIM, SHRINKAGE))
    photos = counted(len(features), "photo")
    if encoding.num_bytes and len(features) < FEWEST_TO_QUANTISE:
        notes.append(
            f"With {photos}, the index is too small to fit a quantiser on, and is not compressed yet. Search works. "
            f"The update that brings it to {FEWEST_TO_QUANTISE} photos stores each in {encoding.num_bytes} bytes."
        )
    elif encoding.num_bytes:
        head = QuantisedHead.fitted(head, features, encoding.num_bytes)
        if len(features) < _FEW:
            notes.append(f"The quantiser is fitted on only {photos}. Once there are many more, index with --refit.")
    encoder.head = head
    return [note for note in notes if note]


@torch.no_grad()
def describe_fit(index: Snapshot) -> dict[str, object]:
    """For a quantiser that was fitted on the index's own photos.

    `shift` is the median cosine between two later photos, as seen from the centre of the earlier ones. It is 0 where
    both are of one kind. Otherwise every signature spends its bytes on what all the later photos share.
    """
    if not (earlier := index.catalogue.state.fitted_on):
        return {}
    later = index.catalogue.later()
    about: dict[str, object] = {"fitted_on": earlier, "added_since": len(later)}
    remedy = "Run `lookalike index` with --refit, which encodes every photo again."
    if len(later) > _OUTGROWN * earlier and earlier < _FEW:
        about["advice"] = f"The index has outgrown the {earlier:,} photos that its quantiser was fitted on. {remedy}"
    if len(later) >= _FEWEST_TO_JUDGE:
        sample, head = index.signatures[later[:_MOST_TO_JUDGE]], index.encoder.checkpoint.encoder.head
        assert isinstance(sample, Quantised) and isinstance(head, QuantisedHead)
        centres = torch.from_numpy(sample.centres()[:, : head.quantiser.num_parts]).long()  # labels' parts may follow
        directions = normalize(head.quantiser.cpu().decode(centres))
        cosine = float(np.median((directions @ directions.T).numpy()[np.triu_indices(len(sample), 1)]))
        about["shift"] = shift = round(max(cosine - 1 / earlier, 0), 3)  # the centre itself is off by that much
        if shift >= DRIFTED_AT:
            about["advice"] = f"The {len(later):,} later photos have drifted from those of the quantiser. {remedy}"
    return about
