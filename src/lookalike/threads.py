"""Going through long lists: on threads, or a part at a time."""

import contextlib
import gc
import math
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
Sliced = TypeVar("Sliced")  # a sequence or an array

_CGROUP = Path("/sys/fs/cgroup")


def available_cores() -> int:
    """Those that this process may run on, or fewer under a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroups 2 and 1
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(int, " ".join((_CGROUP / name).read_text() for name in names).split())
            cores = min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return cores


def limit_threads() -> None:
    """Before torch and BLAS are imported: they know no quota, and would start a thread for each core that they see."""
    if hasattr(os, "sched_getaffinity") and available_cores() < len(os.sched_getaffinity(0)):
        os.environ.setdefault("OMP_NUM_THREADS", str(available_cores()))


def compute_threads() -> int:
    """For arithmetic, which `OMP_NUM_THREADS` limits too."""
    wanted = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return min(int(wanted), available_cores()) if wanted.isdecimal() and int(wanted) else available_cores()


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """The process is part of the key, because a forked child inherits a pool but not its threads."""
    return ThreadPoolExecutor(threads, thread_name_prefix="lookalike-search")


def map_lazily(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """`map` in threads, never more than two items a thread ahead of the reader."""
    if threads == 1:
        yield from map(function, items)
        return
    pending: deque[Future[Result]] = deque()
    for item in items:
        pending.append(_pool(threads, os.getpid()).submit(function, item))
        if len(pending) == 2 * threads:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def map_at_once(function: Callable[[Item], Result], items: list[Item], threads: int) -> list[Result]:
    """`map` over at most one item a thread. The caller takes the first, which saves waking a thread."""
    others = [_pool(threads, os.getpid()).submit(function, item) for item in items[1:]]
    return [function(items[0]), *(other.result() for other in others)]


def in_threads(function: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """`map` on threads of its own, for work that is long beside starting them."""
    if min(threads, len(items)) <= 1:
        return list(map(function, items))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))


def map_ahead(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` that works on the next item while the reader has this one. A single item starts no thread."""
    with ThreadPoolExecutor(1) as pool:
        pending = None
        for place, item in enumerate(items):
            before, pending = pending, pool.submit(function, item).result if place else partial(function, item)
            if before:
                yield before()
        if pending:
            yield pending()


@contextlib.contextmanager
def in_bulk() -> Iterator[None]:
    """For millions of rows: Python looks for cycles less often, and a thread that works ahead gets its turn sooner."""
    thresholds, interval = gc.get_threshold(), sys.getswitchinterval()
    gc.set_threshold(100_000)
    sys.setswitchinterval(0.0005)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        sys.setswitchinterval(interval)


def chunks(items: Sliced, size: int = 4096) -> Iterator[Sliced]:
    return (items[start : start + size] for start in range(0, len(items), size))  # type: ignore[index, arg-type]


def batches(items: Iterable[Item], size: int = 4096) -> Iterator[list[Item]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, size)), [])
