"""Rows of features on disk: read by any process, and written in batches behind the caller's back."""

import functools
import os
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
from torch import Tensor

from lookalike.cache import keep, part_folder, remembered_for_each, size_limit
from lookalike.data.images import ImageSource
from lookalike.features.room import Room
from lookalike.files import file_digest
from lookalike.store import ENTRY_BYTES, Store

_SEGMENTS_IN_A_FULL_CACHE = 64
_MOST_WAITING = 4  # batches, which stay on their device meanwhile


class CachedFeatures:
    """The cached output of one readout. It holds no network, so loader workers can take it along."""

    def __init__(self, key: str, shape: Sequence[int]) -> None:
        self.shape = tuple(shape)
        self.bytes_per_image = 4 * int(np.prod(self.shape)) + ENTRY_BYTES
        self.store = Store(part_folder("features") / key, size_limit() // _SEGMENTS_IN_A_FULL_CACHE)

    def get(self, sources: Sequence[ImageSource]) -> list[np.ndarray | None]:
        """None also for a file that cannot be read: the loader will say what is wrong with it."""
        finish_writing()
        paths = [source.content for source in sources if isinstance(source.content, Path)]
        digests = remembered_for_each(paths, "digest", file_digest)
        keys = [
            image_key(source, digest) if isinstance(digest, str) else ""
            for source, digest in zip(sources, digests, strict=True)
        ]
        rows = self.store.get(keys)
        return [None if row is None else np.frombuffer(row, np.float32).reshape(self.shape) for row in rows]


def image_key(source: ImageSource, digest: str) -> str:
    return f"{digest[:32]} {source.as_viewed} {source.box} {source.clockwise_turns}"


def write_soon(features: Mapping[CachedFeatures, Tensor], keys: Sequence[str], room: Room) -> None:
    """Returns at once, without waiting for the device or the disk. The tensors must not change afterwards."""
    thread, waiting = _writer(os.getpid())
    waiting.append(thread.submit(_write, features, keys, room))
    if len(waiting) > _MOST_WAITING:
        waiting.popleft().result()


def finish_writing() -> None:
    """After this, other processes find all that this one has encoded."""
    _, waiting = _writer(os.getpid())
    while waiting:
        waiting.popleft().result()


def _write(features: Mapping[CachedFeatures, Tensor], keys: Sequence[str], room: Room) -> None:
    count = room.take(len(keys), sum(cached.bytes_per_image for cached in features))
    for cached in features if count else ():
        rows = features[cached][:count].float().cpu().numpy()
        if not keep(cached.store, keys[:count], [row.tobytes() for row in rows]):
            room.close()


@functools.cache
def _writer(process: int) -> tuple[ThreadPoolExecutor, deque[Future[None]]]:
    """A forked process inherits no threads."""
    return ThreadPoolExecutor(1, thread_name_prefix="lookalike-cache"), deque()
