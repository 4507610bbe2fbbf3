"""How an index turns pictures into records, and what it fits on its own photos."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import torch

from lookalike.cache.features import weights_digest
from lookalike.checkpoint.file import Checkpoint, read_checkpoint
from lookalike.errors import LookalikeError
from lookalike.files import json_digest
from lookalike.index.drift import FEW_PHOTOS
from lookalike.index.model import checkpoint_file, digest_of
from lookalike.index.storage.encoder import EncoderFiles
from lookalike.index.storage.snapshot import Snapshot
from lookalike.index.storage.vectors import Layout, pack
from lookalike.index.update.devices import Devices
from lookalike.nn.backbones import create_backbone, full_name
from lookalike.nn.backbones.image_text import ImageTextBackbone
from lookalike.nn.encoder import Encoder, Head
from lookalike.nn.functional.projections import Spectrum
from lookalike.nn.heads.descriptor import LAST_LAYERS, DescriptorHead, pooled_encoder
from lookalike.nn.heads.novelty import NoveltyHead
from lookalike.nn.heads.quantised import QuantisedHead
from lookalike.nn.quantisers import FITTING_SAMPLE
from lookalike.nn.transforms import FEWEST_TO_WHITEN, Projection
from lookalike.terminal import counted

DIM, SHRINKAGE = 256, 1.0
FEWEST_TO_QUANTISE = FEWEST_TO_WHITEN
SETTLED_AT = 2000  # an index of floats with fewer photos keeps their features, to fit its whitening again as it grows

_NEW_SHARE_TO_REFIT = 0.2
_MOST_TO_WHITEN_ON = 30_000
_MOST_BYTES_HELD = 2**30  # some methods' features are whole maps


def _default_encoder(name: str | None = None) -> Encoder:
    """experiment=best_descriptor without its turned views, which treble the cost: a user's photos are upright.

    CLIP and SigLIP give their own output, which is what text can be compared with.
    """
    backbone = create_backbone(name) if name else create_backbone()
    if isinstance(backbone, ImageTextBackbone):
        backbone.set_preprocessing(
            replace(backbone.preprocessing, image_size=backbone.architecture["image_size"]), (1,)
        )
        return pooled_encoder(backbone, LAST_LAYERS, weights=(0, 1)).eval()
    middle = max(len(backbone.probe().maps) // 2 - 1, 0)
    return pooled_encoder(backbone, "gem", stages=(middle, -1), options={"p": 5.0}, last_level_weight=0.35).eval()


class Given(NamedTuple):
    """A checkpoint that the user has named."""

    file: Path
    digest: str

    @classmethod
    def of(cls, path: Path) -> "Given":
        return cls(checkpoint_file(path), digest_of(path))


def is_on(checkpoint: Checkpoint, backbone: str) -> bool:
    """Whether it is the default encoder on that backbone."""
    return not checkpoint.provenance and checkpoint.encoder.extractor.backbone.name == full_name(backbone)


def _is_whitened_here(encoder: Encoder) -> bool:
    return not isinstance(encoder.extractor.backbone, ImageTextBackbone)


@dataclass(frozen=True)
class Encoding:
    """
    Attributes:
        load: always gives the same object. An update with nothing to encode never calls it.
        given: the digest of the user's checkpoint. None for the default encoder, which is fitted on the photos.
        num_bytes: of a quantiser that is fitted on the photos.
        stored: the index's encoder, if it is this one, so that its records still hold.
        is_provisional: the whitening or the quantiser may have to be fitted.
        keeps_features: a record also holds what its signature is made from.
        has_kept_features: the index so far holds this network's features.
        is_new_network: it is another than the index had.
    """

    load: Callable[[], Checkpoint]
    given: str | None
    num_bytes: int | None
    devices: Devices
    stored: EncoderFiles | None = None
    is_provisional: bool = False
    keeps_features: bool = False
    has_kept_features: bool = False
    is_new_network: bool = True

    @classmethod
    def choose(
        cls,
        before: Snapshot | None,
        checkpoint: Given | None,
        backbone: str | None,
        num_bytes: int | None,
        refit: bool,
        devices: Devices,
    ) -> Self:
        """The checkpoint or the backbone that was given, or else the index's own encoder, or else the default one."""
        if checkpoint and backbone:
            raise LookalikeError("A checkpoint has its own backbone. Give --checkpoint or --backbone, not both.")
        given = checkpoint.digest if checkpoint else None
        stored, has_features = None, False
        is_new = (
            before is None
            or given not in (None, before.header.encoder.given)
            or bool(backbone and not is_on(before.encoder.checkpoint, backbone))
        )
        if before is None or is_new:
            model = read_checkpoint(checkpoint.file) if checkpoint else Checkpoint(_default_encoder(backbone), {})
            load = lambda: model  # noqa: E731
        else:
            load, own = lambda: before.encoder.checkpoint, before.header.encoder
            given, num_bytes, has_features = (
                own.given,
                num_bytes or own.num_bytes,
                before.header.layout.feature_bytes > 0,
            )
            stored = None if refit or num_bytes != own.num_bytes else own
        if refit and not num_bytes and isinstance((encoder := load().encoder).head, QuantisedHead):
            num_bytes = encoder.encode(encoder.blank_image()).bytes_per_image
        whitens = stored is None and given is None and _is_whitened_here(load().encoder)
        if refit and not num_bytes and not whitens:
            raise LookalikeError("This encoder has no quantiser for --refit to fit. Add --bytes, or leave it out.")
        is_provisional = has_features or whitens or (stored is None and num_bytes is not None)
        return cls(load, given, num_bytes, devices, stored, is_provisional, has_features, has_features, is_new)

    @property
    def checkpoint(self) -> Checkpoint:
        return self.load()

    @property
    def is_final(self) -> bool:
        """Whether the index's records are sure to stay as they are."""
        return self.stored is not None and not self.is_provisional

    @property
    def precision(self) -> str:
        return self.checkpoint.encoder.extractor.precision_on(self.devices.device)

    @property
    def layout(self) -> Layout:
        features = torch.zeros(1, *self._feature_shape)
        return Layout.like(self._on_cpu.signatures(features), 4 * features.numel() * self.keeps_features)

    @property
    def rows_at_once(self) -> int:
        """How many photos' features to turn into signatures in one step."""
        return min(_MOST_BYTES_HELD // (4 * self._feature_shape.numel()) + 1, 1024)

    def key(self, as_features: bool) -> str:
        """Equal only where the records are."""
        encoder, fitted = self.checkpoint.encoder, hashlib.sha256()
        for tensor in () if as_features else encoder.head.state_dict().values():
            fitted.update(tensor.cpu().numpy().tobytes())
        weights = self.given or weights_digest(encoder.extractor.backbone)
        return json_digest([weights, as_features, fitted.hexdigest(), self.precision])[:8]

    def sample_size(self, count: int) -> int:
        """How many of so many photos to fit on."""
        if count <= FEWEST_TO_QUANTISE or self.num_bytes is None:
            return _MOST_TO_WHITEN_ON
        return min(_MOST_BYTES_HELD // (4 * self._feature_shape.numel()) + 1, FITTING_SAMPLE)

    def is_fit_due(self, fitted_on: int, count: int, num_new: int) -> bool:
        """A fit is kept for as long as it serves, as saved rows and scores go stale with it."""
        has_grown = fitted_on < FEWEST_TO_WHITEN or num_new >= _NEW_SHARE_TO_REFIT * count
        return self.stored is None or count >= self._settled_at or (count >= FEWEST_TO_WHITEN and has_grown)

    def finish(self, features: Sequence[bytes]) -> list[bytes]:
        """From features to records."""
        batch = self._batch(features)
        return pack(self._on_cpu.signatures(batch), batch.numpy() if self.keeps_features else None)

    @torch.no_grad()
    def fitted(self, sample: Sequence[bytes], count: int) -> tuple[Self, list[str]]:
        """With the default encoder's whitening and any quantiser fitted on some of `count` photos. And notes."""
        features, notes, head = self._batch(sample), [], self._on_cpu.head
        if self.given is None and _is_whitened_here(self.checkpoint.encoder):
            head, note = _whitened(head.head if isinstance(head, QuantisedHead) else head, features, not self.num_bytes)
            notes += [note] if note else []
        photos = counted(len(features), "photo")
        if self.num_bytes and len(features) < FEWEST_TO_QUANTISE:
            notes.append(
                f"With {photos}, the index is too small to fit a quantiser on, and is not compressed. Search works. "
                f"The update that brings it to {FEWEST_TO_QUANTISE} photos stores each in {self.num_bytes} bytes."
            )
        elif self.num_bytes:
            head = QuantisedHead.fitted(head, features, self.num_bytes)
            if len(features) < FEW_PHOTOS:
                notes.append(f"The quantiser is fitted on only {photos}. Once there are many more, index with --refit.")
        model = Checkpoint(Encoder(self.checkpoint.encoder.extractor, head).eval(), self.checkpoint.provenance)
        is_settled = count >= self._settled_at and len(features) >= min(self._settled_at, FEWEST_TO_QUANTISE)
        return replace(self, load=lambda: model, stored=None, keeps_features=not is_settled), notes

    @property
    def _settled_at(self) -> int:
        return FEWEST_TO_QUANTISE if self.num_bytes else SETTLED_AT

    @property
    def _on_cpu(self) -> Encoder:
        """Its head is."""
        self.checkpoint.encoder.head.cpu()
        return self.checkpoint.encoder

    @cached_property
    def _feature_shape(self) -> torch.Size:
        with torch.no_grad():
            return (encoder := self.checkpoint.encoder.cpu()).extractor(encoder.blank_image()).shape[1:]

    def _batch(self, features: Sequence[bytes]) -> torch.Tensor:
        return torch.frombuffer(bytearray().join(features), dtype=torch.float32).view(-1, *self._feature_shape)


def _whitened(head: Head, features: torch.Tensor, knows_novelty: bool) -> tuple[Head, str | None]:
    assert isinstance(head, DescriptorHead)
    whitening, vectors = Projection(head.whitening.size), head.aggregation(features)
    note = whitening.whiten(Spectrum.from_vectors(vectors), DIM, SHRINKAGE)
    if whitening.dim and knows_novelty:
        return NoveltyHead.fitted(head.aggregation, whitening, vectors), note
    return DescriptorHead(head.aggregation, whitening), note
