"""Writing files so that a crash never leaves half of one."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from lookalike.errors import LookalikeError

_PARTIAL_NAME = re.compile(r".+\.\d+\.partial")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a file whose content takes `path`'s place only once it is whole and on disk."""
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(folder: Path) -> None:
    """Delete what `replacing` left in a folder when its process was killed. Hold the folder's lock."""
    for file in folder.iterdir():
        if _PARTIAL_NAME.fullmatch(file.name) and file.is_file():
            file.unlink()


def as_path(name: str, value: object) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise LookalikeError(f"{name} must be one path, not a {type(value).__name__}.")
    return Path(os.path.expanduser(value))  # noqa: PTH111 - Path's own fails on a file named ~draft.jpg


def require_new_file(path: Path) -> None:
    if path.exists():
        raise LookalikeError(f"{path} exists. Delete it, or choose another name.")
    if not path.parent.is_dir():
        raise LookalikeError(f"The folder {path.parent} does not exist. Make it, or choose another.")


def path_from(folder: Path, target: Path) -> str:
    """Relative where there is such a path: on Windows, none leads to another drive."""
    try:
        return Path(os.path.relpath(target.resolve(), folder.resolve())).as_posix()
    except ValueError:
        return target.resolve().as_posix()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="replace"))


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def bytes_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def json_digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
