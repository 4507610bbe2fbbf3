"""Filters, and the types by which cells compare. A cell is kept as text, and read as a number or a flag too."""

import math
import os
import re
from collections.abc import Collection, Iterable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from lookalike.data.sources.spelling import plain, tidy
from lookalike.errors import LookalikeError, suggestion
from lookalike.index.items import ID, LABEL, Values
from lookalike.terminal import some_of

MOST_VALUES = 10_000
ANY_OF, NONE_OF = "in", "not"
RANGES = {"lt": "<", "lte": "<=", "gt": ">", "gte": ">="}

Value = str | int | float | bool
Where = Mapping[str, Value | Collection[Value] | Mapping[str, Value | Collection[Value]]]
Typed = int | float | str | bytes  # a number; the flag "true" or "false"; or text. SQLite sorts them in this order.

# 007 and 12E3 are codes. 7,70 is a price, but 1,234 could be two numbers.
_NUMBER = re.compile(r"[-+]?(0|[1-9]\d{0,17})(\.\d+|,(\d\d?|\d{4,}))?([eE][-+]\d\d?)?|[-+]?\.\d+", re.ASCII)
_FLAGS = {"true": (1, b"yes", b"Yes", b"YES"), "false": (0, b"no", b"No", b"NO")}  # and what else tables have for them
_SIGNS = {"!=": NONE_OF, "<=": "lte", ">=": "gte", "<": "lt", ">": "gt", "=": ANY_OF}
_CONDITION = re.compile(rf"(.*?)({'|'.join(_SIGNS)})(.*)", re.DOTALL)


class Column(NamedTuple):
    """Its name as first spelt, and how many of its cells are of each type."""

    name: str
    numbers: int = 0
    flags: int = 0
    texts: int = 0

    @property
    def type(self) -> str:
        """That of most cells."""
        counts = {"text": self.texts, "number": self.numbers, "flag": self.flags}
        return max(counts, key=counts.__getitem__)


class Condition(NamedTuple):
    column: str  # in `plain` spelling
    operator: str
    values: tuple[Typed, ...]
    ids: tuple[str, ...] = ()  # of items that it is also about


Filter = tuple[Condition, ...]


def typed(column: str, text: str) -> Typed:
    """What looks the same is equal. A label is a name, and always text."""
    if column != LABEL:
        if _NUMBER.fullmatch(text):
            return int(text) if text.lstrip("+-").isdecimal() else float(text.replace(",", "."))
        if (word := text.lower()) in _FLAGS:
            return word
    return tidy(text).encode(errors="surrogatepass")


def differ(column: str, one: Values, other: Values) -> bool:
    """As filters compare: 10.0 is 10."""
    first, second = ({typed(plain(column), text.strip()) for text in each if text.strip()} for each in (one, other))
    return first != second


def shown(value: Typed) -> str:
    return value.decode(errors="surrogatepass") if isinstance(value, bytes) else str(value)


def as_text(name: str, value: object) -> str:
    if not isinstance(value, str | Real | np.bool_) or (isinstance(value, Real) and not math.isfinite(value)):
        raise LookalikeError(f"{name} is {value!r}. Give text or a number.")
    try:
        os.fsencode(text := str(value).strip())
    except UnicodeError:
        raise LookalikeError(f"{name} is {value!r}, which is not valid Unicode. Give whole letters.") from None
    return text


def as_texts(name: str, values: Any) -> list[str]:
    several = isinstance(values, Collection) and not isinstance(values, str | bytes | Mapping)
    return [as_text(name, value) for value in (values if several else [values])]


def require_columns(name: str, given: object) -> None:
    if not isinstance(given, Mapping) or not all(isinstance(column, str) and plain(column) for column in given):
        raise LookalikeError(f'{name} must map the names of columns to values, as in {{"category": "milk"}}.')


def parse_conditions(conditions: Iterable[str]) -> Where:
    """From `COLUMN=VALUE`, `price<10` and the like. Several `=` of one column allow any of their values."""
    where: dict[str, dict[str, list[str]]] = {}
    spellings: dict[str, str] = {}
    for condition in conditions:
        if not (match := _CONDITION.fullmatch(condition)) or not plain(match[1]):
            raise LookalikeError(f"The filter {condition} is not COLUMN=VALUE, as in category=milk, or 'price<10'.")
        column = spellings.setdefault(plain(match[1]), match[1].strip())
        where.setdefault(column, {}).setdefault(_SIGNS[match[2]], []).append(match[3])
    return where


def known_column(name: object, columns: Mapping[str, Column]) -> str:
    """In `plain` spelling. A column that no item has is taken for a slip, as it would match nothing."""
    if isinstance(name, str) and plain(name) in (LABEL, ID, *columns):
        return plain(name)
    known = list(dict.fromkeys([LABEL, *(column.name for column in columns.values())]))
    raise LookalikeError(f"The index has no column {name}. It has {some_of(known, most=20)}.{suggestion(name, known)}")


def make_filter(where: Where | None, columns: Mapping[str, Column]) -> Filter:
    if where is None:
        return ()
    require_columns("where", where)
    conditions: list[Condition] = []
    for name, wanted in where.items():
        column = known_column(name, columns)
        for operator, values in (wanted if isinstance(wanted, Mapping) and wanted else {ANY_OF: wanted}).items():
            texts = sorted(set(as_texts(f"The filter on {name}", values)))
            if "" in texts:
                raise LookalikeError(f"The filter on {name} has an empty value. Give one, or leave the filter out.")
            if operator in RANGES:
                ranges = [_range(column, operator, text, columns.get(column, Column(name))) for text in texts]
                tightest = min if operator.startswith("l") else max
                conditions += [tightest(ranges)] if ranges else []
            elif operator in (ANY_OF, NONE_OF):
                cells = [typed(column, text) for text in texts]
                cells += [other for word, others in _FLAGS.items() if word in cells for other in others]
                conditions.append(Condition(column, operator, tuple(cells), tuple(texts) if column == ID else ()))
            else:
                raise LookalikeError(f"The filter on {name} has {operator!r}. Give {some_of([*RANGES, NONE_OF], 9)}.")
    if sum(len(condition.values) for condition in conditions) > MOST_VALUES:
        raise LookalikeError(f"A filter takes up to {MOST_VALUES:,} values. Search with a part of them at a time.")
    return tuple(sorted(conditions, key=repr))


def _range(name: str, operator: str, text: str, column: Column) -> Condition:
    """Numbers compare by value, and text by its letters, which suits dates such as 2026-03-01."""
    bound = typed(name, text)
    is_number = isinstance(bound, int | float)
    if isinstance(bound, str) or (column.type == "number") != is_number or column.type == "flag":
        raise LookalikeError(
            f"The column {column.name} holds {column.type}{'s' * (column.type != 'text')}, which cannot be compared "
            f"with {text}. A range takes numbers such as 7.5, or dates such as 2026-03-01, in its cells and its bound."
        )
    return Condition(name, operator, (bound,))
