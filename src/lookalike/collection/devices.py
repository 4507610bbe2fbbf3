"""Encoding photos on one device, or on those of several processes. The first process does all else."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.distributed as distributed

from lookalike.collection.catalogue import DIGEST_LENGTH
from lookalike.data.batches import Batch, Batches
from lookalike.data.records import Records
from lookalike.data.sampling import Shard
from lookalike.encoders.checkpoint import contents, read_header, restore_encoder
from lookalike.encoders.encoder import Encoder
from lookalike.errors import LookalikeError, first_line
from lookalike.processes import from_all_ranks
from lookalike.search import Descriptors, Signatures
from lookalike.search.threads import available_cores, map_lazily

_BATCH_SIZES = {"cpu": 16, "mps": 32, "cuda": 64}
_MOST_DECODERS = 8


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


class Encoded(NamedTuple):
    """One batch. If all of its files are unreadable, it has no values."""

    ids: np.ndarray
    digests: list[bytes]  # of the files' content
    values: Signatures | None
    unreadable: dict[int, str]  # the reason, by id


@dataclass(frozen=True)
class Devices:
    """This process's device, and its place among those that share the work."""

    device: torch.device = field(default_factory=best_device)
    rank: int = 0
    world_size: int = 1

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

    def encode(self, encoder: Encoder, records: Records, ids: np.ndarray, as_features: bool) -> Iterator[Encoded]:
        """In the first process, while the others are in `assist`."""
        if self.world_size > 1 and len(ids):
            _from_first((contents(encoder, {}), encoder.extractor.dtype_on(self.device), records, ids, as_features))
        return self._steps(encoder, records, ids, as_features)

    def assist(self) -> None:
        """Encodes this process's share of whatever the first asks for, until that one ends, as it may at any time."""
        try:
            while True:
                stored, precision, *work = _from_first(None)
                encoder = restore_encoder(read_header(stored, "The model"), stored["state_dict"], "The model")
                encoder.extractor.precision = precision
                for _ in self._steps(encoder, *work):
                    pass
        except _Parted:
            return

    def _steps(self, encoder: Encoder, records: Records, ids: np.ndarray, as_features: bool) -> Iterator[Encoded]:
        encoder.to(self.device)
        shard = Shard(ids, _BATCH_SIZES[self.device.type], self.rank, self.world_size)
        # Later batches are decoded while this one is encoded. Each already takes torch's number of threads.
        decoders = min(available_cores() // torch.get_num_threads(), _MOST_DECODERS) if self.device.type != "cpu" else 0
        batches = Batches(records, encoder.extractor.backbone.preprocessing)
        for batch in map_lazily(batches.__getitem__, shard, threads=max(decoders, 2)):
            digests = [digest[:DIGEST_LENGTH].encode() for digest in batch.digests]
            unreadable = {photo: error.reason for photo, error in batch.unreadable.items()}
            own = Encoded(batch.ids, digests, self._values(encoder, batch, as_features), unreadable)
            yield from _from_all(own) if self.world_size > 1 else [own]

    @torch.no_grad()
    def _values(self, encoder: Encoder, batch: Batch, as_features: bool) -> Signatures | None:
        if batch.images is None:
            return None
        features = encoder.extractor(batch.images.to(self.device))
        values = Descriptors(features.flatten(1).cpu().numpy()) if as_features else encoder.signatures(features)
        return values.stored()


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


def _from_all(own: Encoded) -> list[Encoded]:
    try:
        return from_all_ranks(own)
    except RuntimeError as error:
        raise _Parted from error
