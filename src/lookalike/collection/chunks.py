"""Going through a long list a part at a time, so that memory stays bounded."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")


def chunks(items: Sequence[Item], size: int = 4096) -> Iterator[Sequence[Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))
