"""Thread pools that all galleries share. Kernels release the GIL, so threads run them side by side."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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
