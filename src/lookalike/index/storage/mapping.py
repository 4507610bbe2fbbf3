"""Files that are searched where they lie, so that opening reads little and processes share their memory."""

import mmap
import os
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np

from lookalike.files import replacing
from lookalike.index.storage.damage import StoredFile, new_name

LEAST_MAPPED_BYTES = 2**25  # a smaller file is copied in no time, and can then be overwritten without harm

_ALIGNMENT = 4096


class Watched:
    """An open file that should never change."""

    def __init__(self, file: BinaryIO) -> None:
        weakref.finalize(self, file.close)
        self.file = file
        self._state: tuple[int, int] | None = self._now()

    def is_intact(self) -> bool:
        """False for good once it has been written over, as by copying a backup onto it."""
        if self._state != self._now():
            self._state = None
        return self._state is not None

    def content(self, size: int) -> np.ndarray:
        """Its first bytes. Ask `is_intact` before each use: reading a mapped file that was cut off kills a process."""
        if self._now()[0] < size:
            raise ValueError(f"{Path(str(self.file.name)).name} is cut off")
        if size >= LEAST_MAPPED_BYTES:
            return np.frombuffer(mmap.mmap(self.file.fileno(), size, access=mmap.ACCESS_READ), np.uint8)
        room = np.empty(size + _ALIGNMENT, np.uint8)
        content = room[-room.ctypes.data % _ALIGNMENT :][:size]
        self.file.seek(0)
        self.file.readinto(content)  # type: ignore[attr-defined]
        return content

    def _now(self) -> tuple[int, int]:
        return (stat := os.fstat(self.file.fileno())).st_size, stat.st_mtime_ns


@dataclass(frozen=True)
class StoredArrays:
    """Named arrays in one file. `places` has each one's offset, NumPy type and shape."""

    file: StoredFile
    places: Mapping[str, Sequence[Any]]

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        return cls(StoredFile(**content["file"]), content["places"])

    @classmethod
    def written(cls, index: Path, kind: str, arrays: Mapping[str, np.ndarray]) -> Self:
        places, name = {}, new_name(kind, ".bin")
        with replacing(index / name) as file:
            for key, array in arrays.items():
                file.write(bytes(-file.tell() % _ALIGNMENT))
                places[key] = [file.tell(), array.dtype.str, list(array.shape)]
                file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return cls(StoredFile.measured(index, name), places)

    def read(self, watched: Watched) -> dict[str, np.ndarray]:
        self.file.verify_content(content := watched.content(self.file.size))
        return {key: np.ndarray(shape, kind, content, offset) for key, (offset, kind, shape) in self.places.items()}
