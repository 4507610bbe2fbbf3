"""Tables as people, scripts and spreadsheets save them."""

import csv
import difflib
import io
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Self

import pyarrow as pa

from lookalike.data.sources.cells import texts
from lookalike.data.sources.spelling import plain, tidy
from lookalike.data.sources.text_files import read_text
from lookalike.errors import LookalikeError

_HEADER_WITHIN = 50  # lines
_SEPARATORS = (",;\t|", " ")  # blanks come last, as a title is full of them
_LAST_LINE = "\0"  # a quote that is never closed swallows it


@dataclass(frozen=True)
class Table:
    """Arrow columns under a header, in which a name may be empty or repeated."""

    path: Path | str  # for messages
    header: list[str]
    columns: list[pa.Array]
    rows: Sequence[int]  # each one's number, as a spreadsheet shows it

    @classmethod
    def read(cls, path: Path, required: Sequence[Sequence[str]], others: Collection[str] = ()) -> Self:
        """A text file, with its cells as text. Lines above the header, empty rows and its repeats are passed over.

        The header is the line that names the most known columns, and it decides the separator.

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
        columns = [pa.array([cells[at] or None for cells in kept.values()], pa.string()) for at in range(len(header))]
        return cls(path, header, columns, list(kept))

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
        """The column's values as text. They are empty for nulls, and where there is no such column."""
        if column is None:
            return [""] * len(self.rows)
        cells = [text.strip() if text else "" for text in texts(self.columns[self.header.index(column)])]
        if "\n" in "".join(cells):
            row = next(row for row, cell in zip(self.rows, cells, strict=True) if "\n" in cell)
            raise LookalikeError(f"{self.path}, row {row} has a cell of several lines. Check its quotes.")
        return cells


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
