"""Text files that users write."""

import codecs
from pathlib import Path

from lookalike.errors import LookalikeError

_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")


def read_text(path: Path, errors: str = "strict") -> str:
    if not path.is_file():
        raise LookalikeError(f"{path} is {'a folder, not a file' if path.exists() else 'not there'}. Check the path.")
    with path.open("rb") as file:
        start = file.read(4096)
    saved_otherwise = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or path.suffix in _SPREADSHEETS
    if b"\0" in start and not saved_otherwise:
        raise LookalikeError(f"{path} is not a text file in UTF-8. Check that it is the file you meant.")
    try:
        if b"\0" not in start and "\0" not in (text := path.read_text("utf-8-sig", errors)):
            return text
    except UnicodeDecodeError:
        pass
    advice = "with the encoding UTF-8" if path.suffix.lower() in (".txt", ".dat") else "as 'CSV UTF-8'"
    raise LookalikeError(f"{path} is not UTF-8 text. Save it again {advice}.")


def read_lines(path: Path, errors: str = "strict") -> list[tuple[int, str]]:
    """The lines that are not empty, stripped, each with its number."""
    lines = (line.lstrip("\ufeff").strip() for line in read_text(path, errors).split("\n"))
    return [(number, line) for number, line in enumerate(lines, 1) if line]
