"""The work of an update that has not been committed yet, so that a killed one need not start again."""

import secrets
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lookalike.collection.catalogue import signature_arrays, signatures_from
from lookalike.collection.store import DAMAGE
from lookalike.files import replacing
from lookalike.search import Signatures, concatenate

_SECONDS_BETWEEN_WRITES = 1.0

Work = tuple[np.ndarray, Signatures]  # the files' digests, and what they were encoded to


class Journal:
    """`encoding` names how the rows were made, so that another model's work is never mixed in."""

    def __init__(self, folder: Path, encoding: str) -> None:
        self._folder = folder
        self._prefix = f"work-{encoding}"
        self._waiting: list[Work] = []
        self._written_at = 0.0

    def earlier_work(self) -> Iterator[Work]:
        for file in self._folder.glob(f"{self._prefix}-*.npz"):
            try:
                with np.load(file) as arrays:
                    yield arrays["digests"], signatures_from(arrays)
            except DAMAGE:
                continue  # those photos are encoded again

    def add(self, work: Work) -> None:
        self._waiting.append(work)
        if time.monotonic() - self._written_at > _SECONDS_BETWEEN_WRITES:
            self.flush()

    def flush(self) -> None:
        if self._waiting:
            digests, parts = zip(*self._waiting, strict=True)
            arrays = signature_arrays(concatenate(parts))
            with replacing(self._folder / f"{self._prefix}-{secrets.token_hex(8)}.npz") as file:
                np.savez(file, allow_pickle=False, digests=np.concatenate(digests), **arrays)
        self._waiting, self._written_at = [], time.monotonic()
