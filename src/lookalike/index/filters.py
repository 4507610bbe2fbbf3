"""Values of columns, as users give them to `where` and to `add`."""

import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from numbers import Real

from lookalike.data.sources.table import plain
from lookalike.errors import LookalikeError, suggestion
from lookalike.index.storage.catalogue import LABEL
from lookalike.terminal import some_of

MOST_VALUES = 10_000

Value = str | int | float
Where = Mapping[str, Value | Collection[Value]]
Filter = tuple[tuple[str, tuple[str, ...]], ...]  # each column, with the values that it may have


def as_text(name: str, value: object) -> str:
    """Cells are text, so the number 7 stands for "7"."""
    if not isinstance(value, str | Real) or value != value:
        raise LookalikeError(f"{name} is {value!r}. Give text or a number.")
    return str(value).strip()


def as_texts(name: str, values: object) -> list[str]:
    several = isinstance(values, Collection) and not isinstance(values, str | bytes | Mapping)
    return [as_text(name, value) for value in (values if several else [values])]  # type: ignore[attr-defined]


def require_columns(name: str, given: object) -> None:
    if not isinstance(given, Mapping) or not all(isinstance(column, str) and plain(column) for column in given):
        raise LookalikeError(f'{name} must map the names of columns to values, as in {{"category": "milk"}}.')


def parse_conditions(conditions: Iterable[str]) -> dict[str, list[str]]:
    """From `COLUMN=VALUE`. Several of one column allow any of their values."""
    where: dict[str, list[str]] = {}
    spellings: dict[str, str] = {}
    for condition in conditions:
        column, sign, value = condition.partition("=")
        if not sign or not plain(column):
            raise LookalikeError(f"The filter {condition} is not COLUMN=VALUE, as in category=milk.")
        where.setdefault(spellings.setdefault(plain(column), column.strip()), []).append(value)
    return where


def make_filter(where: Where | None, columns: Sequence[str]) -> Filter:
    """A column that no photo has is taken for a slip, as it would match nothing."""
    if where is None:
        return ()
    require_columns("where", where)
    known, conditions = list(dict.fromkeys([LABEL, *columns])), []
    for column, values in where.items():
        if plain(column) not in map(plain, known):
            raise LookalikeError(
                f"The index has no column {column}. It has {some_of(known, most=20)}.{suggestion(column, known)}"
            )
        texts = as_texts(f"The filter on {column}", values)
        if "" in texts:
            raise LookalikeError(f"The filter on {column} has an empty value. Give one, or leave the filter out.")
        spellings = (unicodedata.normalize(form, text) for text in texts for form in ("NFC", "NFD"))
        conditions.append((column, tuple(sorted({*texts, *spellings}))))
    if sum(len(values) for _, values in conditions) > MOST_VALUES:
        raise LookalikeError(f"A filter takes up to {MOST_VALUES:,} values. Search with a part of them at a time.")
    return tuple(sorted(conditions))
