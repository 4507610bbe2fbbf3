"""The work of an update that has not been committed yet, so that a killed one need not start again."""

import secrets
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lookalike.collection.rows import Rows, read_arrays
from lookalike.collection.store import DAMAGE
from lookalike.files import replacing

_SECONDS_BETWEEN_WRITES = 1.0


class Journal:
    """`encoding` names how the rows were made, so that another model's work is never mixed in."""

    def __init__(self, folder: Path, encoding: str) -> None:
        self._folder = folder
        self._prefix = f"work-{encoding}"
        self._waiting: list[Rows] = []
        self._written_at = 0.0

    def earlier_work(self) -> Iterator[Rows]:
        for file in self._folder.glob(f"{self._prefix}-*.npz"):
            try:
                yield Rows.from_arrays(read_arrays(file))
            except DAMAGE:
                continue  # those photos are encoded again

    def add(self, rows: Rows) -> None:
        self._waiting.append(rows)
        if time.monotonic() - self._written_at > _SECONDS_BETWEEN_WRITES:
            self.flush()

    def flush(self) -> None:
        if self._waiting:
            with replacing(self._folder / f"{self._prefix}-{secrets.token_hex(8)}.npz") as file:
                np.savez(file, allow_pickle=False, **Rows.join(self._waiting).arrays())
        self._waiting, self._written_at = [], time.monotonic()
