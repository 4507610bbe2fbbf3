"""Long lists that wait on disk."""

import pickle
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class Spool(Generic[Value]):
    """Its file has no name, so nothing else reads or writes it, and a kill leaves nothing behind.

    Args:
        named: the values' type, if that is a named tuple. They then wait as plain ones, which takes half the time.
    """

    def __init__(self, folder: Path | None = None, named: Any = None) -> None:
        self.folder, self._named = folder, named
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._sizes: list[int] = []
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def extend(self, values: Sequence[Value]) -> None:
        if values:
            self._file.seek(0, 2)
            content = memoryview(pickle.dumps(list(map(tuple, values)) if self._named else values))  # type: ignore[arg-type]
            self._sizes.append(len(content))
            while content:
                content = content[self._file.write(content) :]
            self._count += len(values)

    def parts(self) -> Iterator[Sequence[Value]]:
        start = 0
        for size in self._sizes:
            start = self._file.seek(start) + size
            values = pickle.loads(self._file.read(size))
            yield list(map(self._named._make, values)) if self._named else values

    def __iter__(self) -> Iterator[Value]:
        return (value for part in self.parts() for value in part)
