"""Dataclasses of arrays as the content of an .npz file."""

import io
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Archived:
    def to_bytes(self) -> bytes:
        np.savez(content := io.BytesIO(), **asdict(self))
        return content.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(**np.load(io.BytesIO(content)))
