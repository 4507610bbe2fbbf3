"""Keeping the cached features within their limit."""

import shutil
import time

from lookalike.cache import feature_segments, part_folder, size_limit

_DISK_SHARE = 0.9  # of its free space: the checkpoints need some too
_LOOKS = 200  # at the folder, for each cache-full that a process writes
_CLOCK_SLACK = 0.02  # a file's time lags behind the clock's


class Room:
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
