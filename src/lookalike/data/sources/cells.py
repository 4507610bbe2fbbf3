"""Arrow columns as the text that an index stores, and back. With its type, the text gives the same value again."""

import datetime
import json
import uuid
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as compute
from pyarrow import types

Values = tuple[str, ...]  # of one cell: a list has several

_CAST_TO_TEXT = (types.is_string, types.is_large_string, types.is_integer, types.is_floating, types.is_decimal)
CSV_TYPES = (pa.int64(), pa.float64(), pa.bool_(), pa.date32())
_PARSERS = {
    **dict.fromkeys((types.is_binary, types.is_large_binary, types.is_fixed_size_binary), bytes.fromhex),
    types.is_date: datetime.date.fromisoformat,
    types.is_time: datetime.time.fromisoformat,
    types.is_timestamp: datetime.datetime.fromisoformat,
    types.is_decimal: Decimal,
    types.is_duration: int,
    lambda kind: kind == pa.uuid(): lambda text: uuid.UUID(text).bytes,
}


def text_column(texts: Sequence[str | None]) -> pa.Array:
    """Arrow holds only UTF-8, so a file name in another encoding gets question marks."""
    try:
        return pa.array(texts, pa.string())
    except UnicodeError:
        return pa.array([text and text.encode(errors="replace") for text in texts], pa.string())


def texts(column: pa.Array) -> list[str | None]:
    """Each value as one text, or None for a null. NaN is empty, and a nested value is JSON."""
    kind = column.type
    if is_hugging_face_image(kind):
        return texts(compute.struct_field(column, "path"))
    if types.is_temporal(kind) or any(is_such(kind) for is_such in _CAST_TO_TEXT):
        found = column.cast(pa.string()).to_pylist()
        return ["" if text == "nan" else text for text in found] if types.is_floating(kind) else found
    return [None if value is None else _as_text(value) for value in column.to_pylist()]


def cell_values(column: pa.Array) -> list[Values | None]:
    """Each cell's values, or None for a null."""
    if not is_flat_list(column.type):
        return [None if text is None else (text,) for text in texts(column)]
    members = (text or "" for text in texts(column.flatten()))
    return [None if count is None else tuple(islice(members, count)) for count in column.value_lengths().to_pylist()]


def from_values(cells: Sequence[Values | None], kind: pa.DataType) -> pa.Array:
    """The inverse of `cell_values`. A ValueError where a cell does not fit the type."""
    if is_flat_list(kind):
        members = from_values([(text,) for values in cells for text in values or ()], kind.value_type)
        sizes = compute.cumulative_sum(pa.array([0, *(len(values or ()) for values in cells)], pa.int32()))
        is_null = pa.array([values is None for values in cells], pa.bool_())
        return pa.ListArray.from_arrays(sizes, members, mask=is_null).cast(kind)
    if any(len(values or ()) > 1 for values in cells):
        raise ValueError("a cell has several values")
    found = [values[0] if values else None for values in cells]
    try:
        if types.is_floating(kind):
            return text_column(["nan" if text == "" else text for text in found]).cast(kind)
        if types.is_timestamp(kind) or types.is_boolean(kind) or any(is_such(kind) for is_such in _CAST_TO_TEXT):
            return text_column(found).cast(kind)
        values = [text and json.loads(text) for text in found] if types.is_nested(kind) else found
        return pa.array([_parsed(value, kind) for value in values], kind)
    except (pa.ArrowException, ArithmeticError, LookupError, TypeError) as error:
        raise ValueError(f"a cell is no {kind}") from error


def from_json(values: Sequence[Any]) -> pa.Array:
    """A column of JSON values. Where they have no type in common, they are text."""
    with suppress(pa.ArrowException, OverflowError, UnicodeError):
        if "struct<>" not in str((column := pa.array(values)).type):  # which Parquet cannot hold
            return column
    return text_column([None if value is None else _as_text(value) for value in values])


def typed_if_exact(column: pa.Array) -> pa.Array:
    """Text as numbers, flags or dates, where those give every cell back as it was written. 007 and 7.50 stay text."""
    for kind in CSV_TYPES if column.null_count < len(column) else ():
        with suppress(pa.ArrowException):
            if texts(typed := column.cast(kind)) == texts(column):
                return typed
    return column


def common_type(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    """A type that holds the values of both, such as floats for whole numbers and floats, or else text."""
    try:
        return pa.unify_schemas([pa.schema({"": one}), pa.schema({"": other})], promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.string()


def as_type(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """The column in another type. Any column can become text, and a list of its values."""
    if column.type == kind:
        return column
    if types.is_list(kind) and not types.is_nested(column.type):
        starts = pa.array(range(len(column) + 1), pa.int32())
        return pa.ListArray.from_arrays(starts, as_type(column, kind.value_type), mask=column.is_null())
    return text_column(texts(column)) if kind == pa.string() else column.cast(kind)


def is_flat_list(kind: pa.DataType) -> bool:
    return (types.is_list(kind) or types.is_large_list(kind)) and not types.is_nested(kind.value_type)


def is_hugging_face_image(kind: pa.DataType) -> bool:
    return types.is_struct(kind) and {field.name for field in kind} >= {"bytes", "path"}


def _as_text(value: object) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, default=_as_text)
    return value.hex() if isinstance(value, bytes) else str(value)


def _parsed(value: Any, kind: pa.DataType) -> Any:
    """A JSON value, with the texts in it that stand for dates, bytes and the like turned back into those."""
    if value is None:
        return None
    if types.is_map(kind):
        return [(_parsed(key, kind.key_type), _parsed(item, kind.item_type)) for key, item in value]
    if types.is_struct(kind):
        return {field.name: _parsed(value[field.name], field.type) for field in kind}
    if types.is_nested(kind):
        return [_parsed(member, kind.value_type) for member in value]
    return next((parse(value) for is_such, parse in _PARSERS.items() if is_such(kind)), value)
