"""Encoding photos on one device, or on those of several processes. The first process does all else."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.distributed as distributed
from torch import Tensor

from lookalike.checkpoint.file import contents, read_header, restore_encoder
from lookalike.data.sampling import Shard
from lookalike.errors import LookalikeError, first_line
from lookalike.images.decode import ImageSource
from lookalike.images.preprocess import Encoded, encode_photos
from lookalike.index.items import short_digest
from lookalike.index.storage.vectors import pack
from lookalike.nn.encoder import Encoder, decoding_threads
from lookalike.processes import from_all_ranks
from lookalike.search import Descriptors

_BATCH_SIZES = {"cpu": 16, "mps": 32, "cuda": 64}


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


class EncodedRows(NamedTuple):
    """One batch, by the pictures' places among those that were asked for."""

    places: list[int]
    digests: list[bytes]  # of the bytes that were decoded
    records: list[bytes]
    unreadable: dict[int, str]  # the reason


@dataclass(frozen=True)
class Devices:
    """This process's device, and its place among those that share the work."""

    device: torch.device = field(default_factory=best_device)
    rank: int = 0
    world_size: int = 1
    _sent: list[Encoder] = field(default_factory=list, compare=False)  # the one that the others have

    @classmethod
    def named(cls, name: str | torch.device | None) -> Self:
        try:
            device = best_device() if name is None else torch.device(name)
            if device.type not in _BATCH_SIZES:
                raise ValueError("Lookalike does not run on it")
            torch.empty(0, device=device)
        except (RuntimeError, AssertionError, TypeError, ValueError) as error:
            raise LookalikeError(
                f"The device {name} cannot be used ({first_line(error)}). Give cpu, cuda, cuda:N or mps."
            ) from error
        return cls(device)

    @property
    def batch_size(self) -> int:
        return _BATCH_SIZES[self.device.type]

    def encode(self, encoder: Encoder, sources: Sequence[ImageSource], as_features: bool) -> Iterator[EncodedRows]:
        """In the first process, while the others are in `assist`."""
        if self.world_size > 1:
            stored = None if encoder in self._sent else contents(encoder, {})
            self._sent[:] = [encoder]
            _from_first((stored, encoder.extractor.dtype_on(self.device), sources, as_features))
        return self._steps(encoder, sources, as_features)

    def assist(self) -> None:
        """Encodes this process's share of whatever the first asks for, until that one ends, as it may at any time."""
        try:
            while True:
                stored, precision, *work = _from_first(None)
                if stored:
                    encoder = restore_encoder(read_header(stored, "The model"), stored["state_dict"], "The model")
                encoder.extractor.precision = precision
                for _ in self._steps(encoder, *work):
                    pass
        except _Parted:
            return

    def features(self, encoder: Encoder, batches: Iterable[Sequence[ImageSource]]) -> Iterator[Encoded[Tensor]]:
        extractor = encoder.to(self.device).extractor

        @torch.no_grad()
        def extract(images: np.ndarray) -> Tensor:
            return extractor(torch.from_numpy(images).to(self.device))

        return encode_photos(extract, batches, extractor.backbone.preprocessing, decoding_threads(self.device))

    def _steps(self, encoder: Encoder, sources: Sequence[ImageSource], as_features: bool) -> Iterator[EncodedRows]:
        shard = Shard(np.arange(len(sources)), self.batch_size, self.rank, self.world_size)
        batches = ([sources[place] for place in part.tolist()] for part in shard)
        for part, batch in zip(shard, self.features(encoder, batches), strict=True):
            records = []
            if (features := batch.values) is not None:
                records = pack(
                    Descriptors(features.flatten(1).cpu().numpy()) if as_features else encoder.signatures(features)
                )
            own = EncodedRows(
                np.delete(part, list(batch.unreadable)).tolist(),
                list(map(short_digest, batch.digests)),
                records,
                {int(part[place]): error.reason for place, error in batch.unreadable.items()},
            )
            yield from _from_all(own) if self.world_size > 1 else [own]


class _Parted(LookalikeError):
    def __init__(self) -> None:
        super().__init__("One of the processes has died. Run the same command again to go on from the work done.")


def _from_first(value: Any) -> Any:
    message = [value]
    try:
        distributed.broadcast_object_list(message, src=0)
    except RuntimeError as error:  # gloo's word that a peer is gone
        raise _Parted from error
    return message[0]


def _from_all(own: EncodedRows) -> list[EncodedRows]:
    try:
        return from_all_ranks(own)
    except RuntimeError as error:
        raise _Parted from error
