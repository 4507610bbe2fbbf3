"""Which encoder a job uses, and what of it is still to be fitted. An update with nothing to do imports no torch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from lookalike.errors import LookalikeError, require_choice
from lookalike.index.model import checkpoint_file, digest_of
from lookalike.index.storage.encoder import EncoderFiles, StoredEncoder
from lookalike.index.storage.snapshot import Snapshot
from lookalike.index.storage.vectors import Layout
from lookalike.search.signatures import require_bytes

if TYPE_CHECKING:
    from lookalike.checkpoint.file import Checkpoint
    from lookalike.index.encoding.devices import Devices
    from lookalike.index.encoding.precision import ExtractorGraph, Sample
    from lookalike.index.encoding.running import Runner

PRECISIONS = ("auto", "int8", "float32")
FEWEST_TO_MEASURE, FEWEST_TO_FIT = 24, 32
SETTLED_AT = 2000  # an index of floats with fewer photos keeps their features, to fit its whitening again as it grows

_NEW_SHARE_TO_REFIT = 0.2
_MOST_TO_WHITEN_ON, MOST_TO_QUANTISE_ON = 30_000, 10_000


class Given(NamedTuple):
    """A checkpoint that the user has named."""

    file: Path
    digest: str

    @classmethod
    def of(cls, path: Path) -> Given:
        return cls(checkpoint_file(path), digest_of(path))


@dataclass(frozen=True)
class Asked:
    """What the user has said of the encoder. `update_index` explains it."""

    checkpoint: Given | None = None
    backbone: str | None = None
    num_bytes: int | None = None
    refit: bool = False
    precision: str | None = None
    device: str | Devices | None = None

    def __post_init__(self) -> None:
        if self.checkpoint and self.backbone:
            raise LookalikeError("A checkpoint has its own backbone. Give --checkpoint or --backbone, not both.")
        if self.num_bytes is not None:
            require_bytes("bytes", self.num_bytes)
        require_choice("precision", self.precision or "auto", PRECISIONS)
        if self.device not in (None, "cpu"):
            _ = self.devices  # refuses a wrong one before any work

    @cached_property
    def devices(self) -> Devices:
        from lookalike.index.encoding.devices import Devices

        return self.device if isinstance(self.device, Devices) else Devices.named(self.device)


@dataclass(frozen=True)
class Encoding:
    """
    Attributes:
        load: always gives the same object. An update with nothing to encode never calls it.
        given: the digest of the user's checkpoint. None for the default encoder, which is fitted on the photos.
        num_bytes: of a quantiser that is fitted on the photos.
        earlier: the index so far, if it has the same network.
        stored: its encoder, if that is this one, so that its records still hold.
        is_provisional: the whitening or the quantiser may have to be fitted.
        keeps_features: a record also holds what its signature is made from.
        graph: gives the extractor for a CPU, once `with_graph` has been called.
        has_new_graph: whether that is another than the index has.
        written: its files and the layout of its records, if those were made before the records.
    """

    asked: Asked
    load: Callable[[], Checkpoint]
    given: str | None
    num_bytes: int | None
    earlier: Snapshot | None = None
    stored: EncoderFiles | None = None
    is_provisional: bool = False
    keeps_features: bool = False
    graph: Callable[[], ExtractorGraph] | None = None
    has_new_graph: bool = False
    written: tuple[EncoderFiles, Layout] | None = None

    @classmethod
    def choose(cls, before: Snapshot | None, asked: Asked) -> Self:
        """The checkpoint or the backbone that was given, or else the index's own encoder, or else the default one."""
        given, num_bytes, stored = asked.checkpoint and asked.checkpoint.digest, asked.num_bytes, None
        if before and given in (None, before.header.encoder.given) and not _is_other_backbone(before, asked.backbone):
            own, earlier = before.header.encoder, before
            load, given, num_bytes = lambda: before.encoder.checkpoint, own.given, num_bytes or own.num_bytes
            stored = None if asked.refit or num_bytes != own.num_bytes else own
        else:
            load, earlier = cache(lambda: _new_model(asked)), None
        has_features = bool(earlier and earlier.header.layout.feature_bytes)
        chosen = cls(asked, load, given, num_bytes, earlier, stored, has_features, has_features)
        if stored:
            return chosen
        if asked.refit and not num_bytes:
            from lookalike.index.encoding.fitting import quantised_bytes

            if not (num_bytes := quantised_bytes(load().encoder)) and not chosen.whitens:
                raise LookalikeError("This encoder has no quantiser for --refit to fit. Add --bytes, or leave it out.")
        return replace(chosen, num_bytes=num_bytes, is_provisional=has_features or chosen.whitens or bool(num_bytes))

    def with_graph(self, sample: Sample, count: int) -> Self:
        """With the extractor that a CPU runs, for a collection of `count` images. It is made when first needed."""
        earlier, wanted = self.earlier, self.asked.precision
        own = earlier and earlier.header.encoder
        if earlier and own and (own.has_graphs or own.model) and not _wants_another_graph(own, wanted, count):
            return replace(self, graph=cache(lambda: stored_graph(earlier.encoder, own)))
        wanted = wanted or (own and own.precision) or "auto"
        return replace(self, graph=cache(lambda: self._new_graph(wanted, sample, count)), has_new_graph=True)

    @cached_property
    def runner(self) -> Runner:
        from lookalike.index.encoding.running import Runner

        return Runner(self.load().encoder, self.graph, self.asked.devices, self.keeps_features)

    @property
    def layout(self) -> Layout:
        if self.written:
            return self.written[1]
        return self.earlier.header.layout if self.earlier and self.stored else self.runner.layout

    @property
    def files(self) -> EncoderFiles | None:
        """None while some are still to be written."""
        if self.written:
            return self.written[0]
        return self.stored if self.stored and self.stored.is_exported and not self.has_new_graph else None

    @property
    def whitens(self) -> bool:
        if self.given:
            return False
        from lookalike.index.encoding.fitting import can_be_whitened

        return can_be_whitened(self.load().encoder)

    @property
    def has_kept_features(self) -> bool:
        """Whether the index so far holds this network's features."""
        return bool(self.earlier and self.earlier.header.layout.feature_bytes)

    @property
    def is_final(self) -> bool:
        """Whether the index's records are sure to stay as they are."""
        return self.stored is not None and not self.is_provisional

    def sample_size(self, count: int) -> int:
        """How many of so many photos to fit on."""
        if count <= FEWEST_TO_FIT or self.num_bytes is None:
            return _MOST_TO_WHITEN_ON
        return min(self.runner.most_rows_held, MOST_TO_QUANTISE_ON)

    def is_fit_due(self, fitted_on: int, count: int, num_new: int) -> bool:
        """A fit is kept for as long as it serves, as saved rows and scores go stale with it."""
        has_grown = fitted_on < FEWEST_TO_FIT or num_new >= _NEW_SHARE_TO_REFIT * count
        return self.stored is None or count >= self._settled_at or (count >= FEWEST_TO_FIT and has_grown)

    def fitted(self, sample: Sequence[bytes], count: int) -> tuple[Self, list[str]]:
        """With the default encoder's whitening and any quantiser fitted on some of `count` photos. And notes."""
        from lookalike.index.encoding.fitting import fitted

        model, notes = fitted(self.load(), self.runner.as_array(sample), self.whitens, self.num_bytes)
        is_settled = count >= self._settled_at and len(sample) >= min(self._settled_at, FEWEST_TO_FIT)
        return replace(self, load=lambda: model, stored=None, keeps_features=not is_settled), notes

    @property
    def _settled_at(self) -> int:
        return FEWEST_TO_FIT if self.num_bytes else SETTLED_AT

    def _new_graph(self, wanted: str, sample: Sample, count: int) -> ExtractorGraph:
        from lookalike.export.onnx import NotExportable
        from lookalike.index.encoding.precision import ExtractorGraph, make_graph
        from lookalike.terminal import progress_bar

        try:
            with progress_bar() as bar:
                bar.add_task("Preparing the network", total=None)
                return make_graph(self.load().encoder, wanted, sample, count)
        except NotExportable as error:
            if self.asked.precision == "int8":
                raise LookalikeError(f"This encoder cannot run in int8, as {error}. Leave --precision out.") from error
            return ExtractorGraph(
                None, notes=[f"The encoder runs on torch, as it cannot be exported to ONNX: {error}."]
            )


def stored_graph(encoder: StoredEncoder, files: EncoderFiles) -> ExtractorGraph:
    from lookalike.index.encoding.precision import ExtractorGraph

    return ExtractorGraph(encoder.read("extractor") if files.has_graphs else None, files.precision)


def _wants_another_graph(own: EncoderFiles, wanted: str | None, count: int) -> bool:
    if wanted in ("int8", "float32"):
        return wanted != own.precision
    is_unmeasured = not own.precision or (wanted == "auto" and own.agreement is None)
    return is_unmeasured and own.has_graphs and count >= FEWEST_TO_MEASURE


def _is_other_backbone(before: Snapshot, backbone: str | None) -> bool:
    if not backbone:
        return False
    from lookalike.index.encoding.fitting import is_default_on

    return not is_default_on(before.encoder.checkpoint, backbone)


def _new_model(asked: Asked) -> Checkpoint:
    from lookalike.checkpoint.file import read_checkpoint
    from lookalike.index.encoding.fitting import default_model

    return read_checkpoint(asked.checkpoint.file) if asked.checkpoint else default_model(asked.backbone)
