"""The user's cache folder: a store of limited size that many processes can share."""

import functools
import os
import shutil
import sqlite3
from collections.abc import Callable
from pathlib import Path

import diskcache
import platformdirs

from lookalike.errors import LookalikeError

DEFAULT_LIMIT_GB = 20


def cache_folder() -> Path:
    return Path(os.environ.get("LOOKALIKE_CACHE") or platformdirs.user_cache_dir("lookalike")).expanduser()


def part_folder(name: str) -> Path:
    return cache_folder() / f"lookalike-{name}"


def size_limit() -> int:
    gigabytes = os.environ.get("LOOKALIKE_CACHE_GB", DEFAULT_LIMIT_GB)
    try:
        return int(float(gigabytes) * 1e9)
    except ValueError:
        raise LookalikeError(f"LOOKALIKE_CACHE_GB={gigabytes} is not a number: try 20.") from None


def store() -> diskcache.Cache:
    """Keys are text and values are bytes or numbers, so nothing is pickled. The oldest entries leave first."""
    return _open(part_folder("store"), size_limit())


def remembered(path: Path, question: str, answer: Callable[[Path], str]) -> str:
    """`answer(path)`, worked out once for each state of the file."""
    stat = path.stat()
    key = f"{question} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {str(path.absolute())!a}"
    known: bytes | None = store().get(key, retry=True)
    if known is None:
        known = os.fsencode(answer(path))
        store().set(key, known, retry=True)
    return os.fsdecode(known)


def describe() -> dict[str, object]:
    gigabytes = {"size_gb": round(store().volume() / 1e9, 3), "limit_gb": size_limit() / 1e9}
    return {"folder": str(cache_folder()), "entries": len(store()), **gigabytes}


def clear() -> None:
    """Removes only what Lookalike put there: LOOKALIKE_CACHE may name a folder that holds other things."""
    _open.cache_clear()
    for part in cache_folder().glob("lookalike-*"):
        shutil.rmtree(part)


@functools.cache
def _open(folder: Path, limit: int) -> diskcache.Cache:
    try:
        return diskcache.Cache(folder, size_limit=limit)
    except (OSError, sqlite3.Error) as error:
        raise LookalikeError(
            f"The cache in {folder} cannot be opened ({error}). Delete that folder, or set LOOKALIKE_CACHE to another."
        ) from error
