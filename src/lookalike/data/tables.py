"""CSV files as people and spreadsheets save them."""

import csv
import difflib
import io
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from lookalike.errors import LookalikeError

_HEADER_WITHIN = 50  # lines


def read_text(path: Path) -> str:
    if not path.is_file():
        raise LookalikeError(f"{path} is {'a folder, not a file' if path.exists() else 'not there'}. Check the path.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise LookalikeError(f"{path} is not UTF-8 text. Save it again as 'CSV UTF-8'.") from None


def tidy(label: str) -> str:
    """One spelling for what looks the same: accents composed, and any run of blanks as one space."""
    return " ".join(unicodedata.normalize("NFC", label).split())


def read_table(
    path: Path, required: Sequence[str], optional: Sequence[str] = (), separators: str = ",;\t|"
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's number and its cells, as text, under their lower-case column names.

    The header is the first line that names the required columns, and decides the separator.
    Lines above it, empty rows and other columns are passed over.
    """
    lines = io.StringIO(read_text(path)).readlines()
    start, separator, header = _find_header(path, lines, required, separators)
    wanted = [*required, *optional]
    _check_header(path, header, wanted)
    rows = csv.reader(lines[start + 1 :], delimiter=separator, skipinitialspace=True)
    try:
        for number, row in enumerate(rows, start + 2):
            cells = [cell.strip() for cell in row]
            if any(cells[len(header) :]):
                raise LookalikeError(
                    f"{path}, row {number} has more cells than the header. "
                    f"Put quotes around a value that contains {separator!r}."
                )
            if any(cells) and [cell.lower() for cell in cells] != header:
                named = dict.fromkeys(wanted, "") | dict(zip(header, cells, strict=False))
                if any("\n" in named[name] for name in wanted):
                    raise LookalikeError(f"{path}, row {number} has a cell of several lines. Check its quotes.")
                yield number, {name: named[name] for name in wanted}
    except csv.Error as error:
        raise LookalikeError(f"{path}, row {start + 1 + rows.line_num}: {error}. Check its quotes.") from error


def _find_header(path: Path, lines: list[str], required: Sequence[str], separators: str) -> tuple[int, str, list[str]]:
    for start, line in enumerate(lines[:_HEADER_WITHIN]):
        for separator in separators:
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])
            header = [cell.strip().lower() for cell in cells]
            if set(required) <= set(header):
                return start, separator, header
    raise LookalikeError(f"{path} has no header that names {' and '.join(required)}. Add one as its first row.")


def _check_header(path: Path, header: list[str], wanted: list[str]) -> None:
    others = [name for name in header if name not in wanted]
    for name in wanted:
        if header.count(name) > 1:
            raise LookalikeError(f"{path} has two columns called {name}. Remove or rename one.")
        if name not in header and (close := difflib.get_close_matches(name, others, n=1, cutoff=0.8)):
            raise LookalikeError(f"{path} has a column {close[0]}, but none called {name}. Rename it.")
