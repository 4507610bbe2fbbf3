"""Tables as people, scripts and spreadsheets save them."""

import codecs
import csv
import difflib
import io
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Self

from lookalike.errors import LookalikeError

SEVERAL = "\x1f"  # between the values of a cell that was a list

_HEADER_WITHIN = 50  # lines
_SEPARATORS = (",;\t|", " ")  # blanks come last, as a title is full of them
_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_LAST_LINE = "\0"  # a quote that is never closed swallows it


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


def tidy(label: str) -> str:
    """One spelling for what looks the same: accents composed, and any run of blanks as one space."""
    return " ".join(unicodedata.normalize("NFC", label).split())


def plain(name: str) -> str:
    """One spelling for a column's name: `File Name`, `file_name` and `fileName` are all `filename`."""
    return re.sub(r"[\s_\-\ufeff]", "", unicodedata.normalize("NFC", name)).lower()


@dataclass(frozen=True)
class Table:
    """Cells are text. Lines above the header, empty rows and repeats of the header are passed over."""

    path: Path | str  # for messages
    header: list[str]
    rows: dict[int, list[str]]  # by the number that a spreadsheet shows, each as long as the header

    @classmethod
    def read(cls, path: Path, required: Sequence[Sequence[str]], others: Collection[str] = ()) -> Self:
        """The header is the line that names the most known columns, and it decides the separator.

        Args:
            required: for each column that must be there, the plain names that it may have.
            others: the plain names of other known columns.
        """
        lines = io.StringIO(read_text(path)).readlines()
        start, separator, header = _find_header(path, lines, required, others)
        reader = csv.reader([*lines[start + 1 :], _LAST_LINE], delimiter=separator, skipinitialspace=True)
        rows: dict[int, list[str]] = {}
        try:
            for number, row in enumerate(reader, start + 2):
                rows[number] = [cell.strip() for cell in row]
        except csv.Error as error:
            raise LookalikeError(f"{path}, row {start + 2 + len(rows)}: {error}. Check its quotes.") from error
        if rows.popitem()[1] != [_LAST_LINE]:
            raise LookalikeError(f"{path}, row {start + 2 + len(rows)} has a cell that never ends. Check its quotes.")
        if number := next((number for number, cells in rows.items() if any(cells[len(header) :])), 0):
            raise LookalikeError(
                f"{path}, row {number} has more cells than the header. "
                f"Put quotes around a value that contains {separator!r}."
            )
        repeat, padding = [name.lower() for name in header], [""] * len(header)
        kept = {
            number: (cells + padding)[: len(header)]
            for number, cells in rows.items()
            if any(cells) and [cell.lower().lstrip("\ufeff") for cell in cells] != repeat
        }
        return cls(path, header, kept)

    def find(self, *names: str) -> list[str]:
        """The columns, as the header spells them, that have one of these plain names."""
        return [column for column in self.header if plain(column) in names]

    def column(self, name: str) -> str | None:
        """The one column of this name. A name that is a letter off is taken for a slip."""
        found = self.find(plain(name))
        if len(found) > 1:
            raise LookalikeError(f"{self.path} has two columns called {name}. Remove or rename one.")
        as_long = [other.lower() for other in self.header if abs(len(other) - len(name)) <= 1]
        if not found and (close := difflib.get_close_matches(name, as_long, n=1, cutoff=0.8)):
            raise LookalikeError(f"{self.path} has a column {close[0]}, but none called {name}. Rename it.")
        return found[0] if found else None

    def cells(self, column: str | None) -> list[str]:
        """One for each row. They are empty where there is no such column."""
        if column is None:
            return [""] * len(self.rows)
        position = self.header.index(column)
        if number := next((number for number, cells in self.rows.items() if "\n" in cells[position]), 0):
            raise LookalikeError(f"{self.path}, row {number} has a cell of several lines. Check its quotes.")
        return [cells[position] for cells in self.rows.values()]


def read_table(path: Path, required: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's number, and its cells in these columns."""
    table = Table.read(path, [[plain(name)] for name in required])
    for number, *cells in zip(table.rows, *(table.cells(table.column(name)) for name in required), strict=True):
        yield number, dict(zip(required, cells, strict=True))


def _find_header(
    path: Path, lines: list[str], required: Sequence[Sequence[str]], others: Collection[str]
) -> tuple[int, str, list[str]]:
    known = set(others).union(*required)
    for separators in _SEPARATORS:
        candidates = []
        for start, line in enumerate(lines[:_HEADER_WITHIN]):
            for separator in separators:
                cells = csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True)
                header = [cell.strip() for cell in next(cells, [])]
                names = known.intersection(map(plain, header))
                if all(names.intersection(choices) for choices in required):
                    candidates.append((len(names), (start, separator, header)))
        if candidates:
            return max(candidates, key=lambda candidate: candidate[0])[1]
    wanted = " and ".join(choices[0] for choices in required)
    raise LookalikeError(f"{path} has no header that names {wanted}. Add one as its first row.")


def read_hierarchy(path: Path, class_names: Sequence[str]) -> dict[str, set[str]]:
    """The header names the columns `child` and `parent`: published files differ in which comes first."""
    spellings = {tidy(name).casefold(): name for name in class_names}
    parents: dict[str, set[str]] = {}
    for row, cells in read_table(path, required=["child", "parent"]):
        if not cells["child"]:
            raise LookalikeError(f"{path}, row {row} has a parent but no child. Fill it in, or delete the row.")
        if cells["parent"]:
            child, parent = (spellings.setdefault(tidy(name).casefold(), tidy(name)) for name in cells.values())
            parents.setdefault(child, set()).add(parent)
    if parents.keys().isdisjoint(class_names):
        raise LookalikeError(
            f"No child in {path} is a class of this data, whose labels look like {', '.join(class_names[:3])}. "
            "Check the names, and which column is which."
        )
    try:
        TopologicalSorter(parents).prepare()
    except CycleError as error:
        raise LookalikeError(f"{path} goes in a circle: {' > '.join(error.args[1])}. Remove one pair.") from None
    return parents
