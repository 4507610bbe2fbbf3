"""Typed values as the text that an index's fields hold, and that text as Arrow columns."""

import json
import math
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as compute

from lookalike.data.sources.table import SEVERAL


def texts(column: Any) -> list[str]:
    """Each value of an Arrow column as text. A null is empty."""
    kind = column.type
    if is_hugging_face_picture(kind):
        return texts(compute.struct_field(column, "path"))
    if pa.types.is_string(kind) or pa.types.is_integer(kind) or pa.types.is_temporal(kind) or pa.types.is_decimal(kind):
        return [text.strip() for text in column.cast(pa.string()).fill_null("").to_pylist()]
    if pa.types.is_floating(kind):
        return ["" if text in (None, "nan") else text for text in column.cast(pa.string()).to_pylist()]
    return list(map(as_text, column.to_pylist()))


def as_text(value: object) -> str:
    """A list of words or whole numbers is several values."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, list) and all(isinstance(each, str | int) for each in value):
        return SEVERAL.join(map(as_text, value))
    if isinstance(value, list | dict):
        return json.dumps(value, default=str)
    return value.hex() if isinstance(value, bytes) else str(value).strip()


def from_texts(cells: Sequence[tuple[str, ...]], kind: pa.DataType) -> pa.Array:
    """A column of text, numbers or flags, or of lists. Where repeated rows gave several numbers, the first stands."""
    if kind == pa.string():
        return pa.array([SEVERAL.join(values).encode(errors="replace") or None for values in cells], kind)
    if pa.types.is_list(kind):
        return pa.array([list(values) for values in cells], pa.list_(pa.string())).cast(kind)
    return pa.array([values[0] if values else None for values in cells], pa.string()).cast(kind)


def as_type(column: Any, kind: pa.DataType) -> Any:
    """The column in the type that the whole table has for it. Any column can become text."""
    if kind == pa.string() and pa.types.is_nested(column.type):
        return pa.array([text or None for text in texts(column)], kind)
    return column.cast(kind)


def is_hugging_face_picture(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and {field.name for field in kind} >= {"bytes", "path"}
