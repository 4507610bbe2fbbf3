"""Telling which photos can be read: on every core and, on a cluster, shared out among the processes."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain
from pathlib import Path
from typing import TypeVar

from lookalike.cache.folder import remembered_for_each
from lookalike.errors import LookalikeError, first_line
from lookalike.images.decode import ImageSource, why_unreadable
from lookalike.ranks import from_all_ranks, own_share
from lookalike.terminal import progress_bar
from lookalike.threads import available_cores

Value = TypeVar("Value")

_FILES_AT_ONCE = 16
_together = ContextVar("together", default=False)


class _FailedElsewhere(LookalikeError):
    pass


def unreadable_files(paths: Sequence[Path]) -> dict[int, str]:
    """Why each file that cannot be decoded cannot, by its position."""
    own = range(len(paths))[own_share(len(paths)) if _together.get() else slice(None)]
    chunks = [paths[start : min(start + _FILES_AT_ONCE, own.stop)] for start in own[::_FILES_AT_ONCE]]
    with ThreadPoolExecutor(available_cores()) as threads, progress_bar() as bar:
        outcomes = chain.from_iterable(threads.map(_outcomes, chunks))
        tracked = bar.track(outcomes, len(own), description="Checking the photos")
        reasons = {position: reason for position, reason in zip(own, tracked, strict=True) if reason}
    return dict(chain.from_iterable(part.items() for part in _exchange(reasons))) if _together.get() else reasons


@contextmanager
def checking_together() -> Iterator[None]:
    """Inside, all processes read the same data, and each checks a share of its photos. If one fails, all do."""
    token = _together.set(True)
    try:
        yield
    except _FailedElsewhere:
        raise
    except Exception as error:
        from_all_ranks(_FailedElsewhere(first_line(error)))  # the others wait for this one's next word
        raise
    finally:
        _together.reset(token)
    _exchange(None)


def _exchange(value: Value) -> list[Value]:
    values = from_all_ranks(value)
    for rank, error in enumerate(values):
        if isinstance(error, _FailedElsewhere):
            raise _FailedElsewhere(f"Process {rank} cannot read the data: {error}.")
    return values


def _outcomes(paths: Sequence[Path]) -> list[str]:
    """Only success is remembered: a failure may pass with more memory, a mended drive or a new decoder."""
    outcomes = remembered_for_each(paths, "decodes", _decode)
    return [why_unreadable(outcome) if isinstance(outcome, Exception) else "" for outcome in outcomes]


def _decode(path: Path) -> str:
    ImageSource(path).load(least_size=1)
    return ""
