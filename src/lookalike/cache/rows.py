"""Rows on disk, within the cache's quota: read by any process, and written in batches behind the caller's back."""

import functools
import os
import shutil
import time
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lookalike.cache.folder import feature_segments, keep, part_folder, remembered_for_each, size_limit
from lookalike.cache.store import ENTRY_BYTES, Store
from lookalike.files import file_digest
from lookalike.images.decode import ImageSource

_DISK_SHARE = 0.9  # of its free space: the checkpoints need some too
_LOOKS = 200  # at the folder, for each cache-full that a process writes
_CLOCK_SLACK = 0.02  # a file's time lags behind the clock's

_SEGMENTS_IN_A_FULL_CACHE = 64
_MOST_WAITING = 4  # batches, which stay on their device meanwhile


class Quota:
    """Makes room by removing what has not been used since this was made, the longest unused first.

    What is in use stays, and then new features are turned away. Otherwise a pass over more than fits would push
    out each image just before its next turn.

    Attributes:
        capacity: the bytes that features may take, by the limit and by the disk.
        free: how many of those are not taken.
    """

    def __init__(self) -> None:
        self._in_use_from = time.time() - _CLOCK_SLACK
        folder, used = part_folder("features").absolute(), sum(segment.size for segment in feature_segments())
        on_disk = shutil.disk_usage(next(place for place in (folder, *folder.parents) if place.exists())).free
        self.capacity = min(size_limit(), int(_DISK_SHARE * (used + on_disk)))
        self.free = max(self.capacity - used, 0)
        self._granted = 0
        self._is_full = False

    def take(self, count: int, size: int) -> int:
        """How many of `count` rows of `size` bytes may be written."""
        if self._granted < count * size and not self._is_full:
            wanted = max(count * size, self.capacity // _LOOKS)  # other processes write too, so look again soon
            self._granted = self._clear(wanted)
            self._is_full = self._granted < wanted
        rows = min(count, self._granted // size)
        self._granted -= rows * size
        return rows

    def close(self) -> None:
        self._granted, self._is_full = 0, True

    def _clear(self, wanted: int) -> int:
        segments = feature_segments()
        free = self.capacity - sum(segment.size for segment in segments)
        for segment in segments:
            if free < wanted and segment.last_used < self._in_use_from:
                segment.remove()
                free += segment.size
        return min(max(free, 0), wanted)


class CachedRows:
    """One array for each image, known by its content. It holds no network, so loader workers can take it along."""

    def __init__(self, key: str, shape: Sequence[int], dtype: type[np.generic] = np.float32) -> None:
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)
        self.bytes_per_image = self.dtype.itemsize * int(np.prod(self.shape)) + ENTRY_BYTES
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
        return [None if row is None else np.frombuffer(row, self.dtype).reshape(self.shape) for row in rows]


def image_key(source: ImageSource, digest: str) -> str:
    return f"{digest[:32]} {source.as_viewed} {source.box} {source.clockwise_turns}"


def write_soon(features: Mapping[CachedRows, Tensor], keys: Sequence[str], quota: Quota) -> None:
    """Returns at once, without waiting for the device or the disk. The tensors must not change afterwards."""
    thread, waiting = _writer(os.getpid())
    waiting.append(thread.submit(_write, features, keys, quota))
    if len(waiting) > _MOST_WAITING:
        waiting.popleft().result()


def finish_writing() -> None:
    """After this, other processes find all that this one has encoded."""
    _, waiting = _writer(os.getpid())
    while waiting:
        waiting.popleft().result()


def _write(features: Mapping[CachedRows, Tensor], keys: Sequence[str], quota: Quota) -> None:
    count = quota.take(len(keys), sum(cached.bytes_per_image for cached in features))
    for cached in features if count else ():
        rows = features[cached][:count].to("cpu", torch.uint8 if cached.dtype == np.uint8 else torch.float32).numpy()
        if not keep(cached.store, keys[:count], [row.tobytes() for row in rows]):
            quota.close()


@functools.cache
def _writer(process: int) -> tuple[ThreadPoolExecutor, deque[Future[None]]]:
    """A forked process inherits no threads."""
    return ThreadPoolExecutor(1, thread_name_prefix="lookalike-cache"), deque()
