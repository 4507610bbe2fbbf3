"""The user's cache folder: features up to a limit, and metadata of files."""

import functools
import os
import re
import shutil
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import platformdirs

from lookalike.cache.store import Segment, Store, segments
from lookalike.errors import LookalikeError, LookalikeWarning

DEFAULT_LIMIT_GB = 20
_PART = re.compile(
    r"lookalike-(features|facts|store|huggingface|pictures|demo-\d|cifar10-[0-9a-f]{12})"
)  # of any release
_METADATA_BYTES = 400_000_000  # of each kind: the digests of 4 million files


def cache_folder() -> Path:
    return Path(os.environ.get("LOOKALIKE_CACHE") or platformdirs.user_cache_dir("lookalike")).expanduser()


def part_folder(name: str) -> Path:
    return cache_folder() / f"lookalike-{name}"


def size_limit() -> int:
    gigabytes = os.environ.get("LOOKALIKE_CACHE_GB", DEFAULT_LIMIT_GB)
    try:
        return max(int(float(gigabytes) * 1e9), 0)
    except (ValueError, OverflowError):
        raise LookalikeError(f"LOOKALIKE_CACHE_GB={gigabytes} is not a number: try 20.") from None


def feature_segments() -> list[Segment]:
    return segments(part_folder("features").glob("*"))


def file_metadata(question: str) -> Store:
    return _open_metadata(part_folder("facts") / question)


def remembered(path: Path, question: str, answer: Callable[[Path], str]) -> str:
    """`answer(path)`, worked out once for each state of the file."""
    (outcome,) = remembered_for_each([path], question, answer)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def remembered_for_each(paths: Sequence[Path], question: str, answer: Callable[[Path], str]) -> list[str | Exception]:
    """A file that cannot be read gets its error for an answer. That is not remembered, as it may pass."""
    states = list(map(file_state, paths))
    outcomes: list[str | Exception] = []
    fresh = {}
    for path, state, known in zip(paths, states, file_metadata(question).get(states), strict=True):
        try:
            outcomes.append(text := answer(path) if known is None else os.fsdecode(known))
        except (OSError, LookalikeError) as error:
            outcomes.append(error)
            continue
        if known is None and state:
            fresh[state] = os.fsencode(text)
    keep(file_metadata(question), list(fresh), list(fresh.values()))
    return outcomes


def file_state(path: Path) -> str:
    """Changes whenever the file does. Empty if there is no such file."""
    try:
        stat = path.stat()
    except OSError:
        return ""
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {str(path.absolute())!a}"


def keep(store: Store, keys: Sequence[str], values: Sequence[bytes]) -> bool:
    """Whether it worked. A cache that takes nothing costs time, and stops no run."""
    try:
        if keys:
            store.put(keys, values)
    except OSError as error:
        warnings.warn(
            f"The cache in {cache_folder()} cannot be written to ({error.strerror}), so work will be repeated. "
            "Free some space, or set LOOKALIKE_CACHE to another folder.",
            LookalikeWarning,
            stacklevel=1,
        )
        return False
    return True


def describe() -> dict[str, object]:
    size = sum(file.stat().st_size for part in _parts() for file in part.rglob("*") if file.is_file())
    entries = sum(segment.num_entries for segment in feature_segments())
    gigabytes = {"size_gb": round(size / 1e9, 3), "limit_gb": size_limit() / 1e9}
    return {"folder": str(cache_folder()), "entries": entries, **gigabytes}


def clear() -> None:
    """Removes only what Lookalike put there: LOOKALIKE_CACHE may name a folder that holds other things."""
    _open_metadata.cache_clear()
    for part in _parts():
        shutil.rmtree(part)


def _parts() -> list[Path]:
    return [part for part in cache_folder().glob("lookalike-*") if _PART.fullmatch(part.name)]


@functools.cache
def _open_metadata(folder: Path) -> Store:
    size = 0
    for segment in reversed(segments([folder])):
        if (size := size + segment.size) > _METADATA_BYTES:
            segment.remove()
    return Store(folder, segment_bytes=_METADATA_BYTES // 16)
