"""Encoding photos on one device, or on those of several processes. The first process does all else."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.distributed as distributed

from lookalike.data.sampling import Shard
from lookalike.errors import LookalikeError, first_line
from lookalike.images.decode import ImageSource
from lookalike.images.preprocess import Encoded
from lookalike.index.encoding.networks import BATCH_SIZES, Network
from lookalike.index.items import short_digest
from lookalike.index.storage.vectors import as_records
from lookalike.ranks import from_all_ranks


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


class EncodedRows(NamedTuple):
    """One batch, by the pictures' places among those that were asked for."""

    places: list[int]
    digests: list[bytes]  # of the bytes that were decoded
    features: list[bytes]
    unreadable: dict[int, str]  # the reason


@dataclass(frozen=True)
class Devices:
    """This process's device, and its place among those that share the work."""

    device: torch.device = field(default_factory=best_device)
    rank: int = 0
    world_size: int = 1
    _sent: list[Network] = field(default_factory=list, compare=False)  # the one that the others have

    @classmethod
    def named(cls, name: str | torch.device | None) -> Self:
        try:
            device = best_device() if name is None else torch.device(name)
            if device.type not in BATCH_SIZES:
                raise ValueError("Lookalike does not run on it")
            torch.empty(0, device=device)
        except (RuntimeError, AssertionError, TypeError, ValueError) as error:
            raise LookalikeError(
                f"The device {name} cannot be used ({first_line(error)}). Give cpu, cuda, cuda:N or mps."
            ) from error
        return cls(device)

    def encode(self, network: Network, sources: Sequence[ImageSource]) -> Iterator[EncodedRows]:
        """In the first process, while the others are in `assist`."""
        if self.world_size > 1:
            _from_first((None if network in self._sent else network, sources))
            self._sent[:] = [network]
        return self._steps(network, sources)

    def assist(self) -> None:
        """Encodes this process's share of whatever the first asks for, until that one ends, as it may at any time."""
        try:
            while True:
                network, sources = _from_first(None)
                self._sent[:] = [network] if network else self._sent
                for _ in self._steps(self._sent[0], sources):
                    pass
        except _Parted:
            return

    def _steps(self, network: Network, sources: Sequence[ImageSource]) -> Iterator[EncodedRows]:
        """Each process takes as many steps as the others."""
        parts = list(Shard(np.arange(len(sources)), BATCH_SIZES[self.device.type], self.rank, self.world_size))
        batches = network.features([[sources[place] for place in part.tolist()] for part in parts], self.device)
        for part, batch in zip(parts, batches, strict=True):
            yield from _from_all(_as_rows(part, batch)) if self.world_size > 1 else [_as_rows(part, batch)]


def _as_rows(places: np.ndarray, batch: Encoded[np.ndarray]) -> EncodedRows:
    features = []
    if batch.values is not None:
        features = as_records(np.ascontiguousarray(batch.values).reshape(len(batch.digests), -1).view(np.uint8))
    unreadable = {int(places[place]): error.reason for place, error in batch.unreadable.items()}
    readable = np.delete(places, list(batch.unreadable)).tolist()
    return EncodedRows(readable, list(map(short_digest, batch.digests)), features, unreadable)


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
