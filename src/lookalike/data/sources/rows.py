"""The one form in which every source gives its images, some at a time."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import chain
from typing import Any, Self

import pyarrow as pa

from lookalike.data.sources.cells import as_type, cell_values, is_flat_list, text_column, texts

Roles = frozenset[str]


@dataclass(frozen=True)
class Notes:
    """What there is to say of a source, besides its rows.

    Attributes:
        parents: each label's superclasses.
        skipped: folders and links that could not be followed, with the reason.
        unreachable: those of them that may hold images, such as a link to a drive that is away.
        split_source: what gave the roles, such as "the column subset". None if nothing did.
        unused_columns: those that training does not read.
        remarks: sentences on what was passed over, or may not be as the user meant it.
        problems: why it cannot be trained on. An index needs no split, and goes on.
    """

    parents: Mapping[str, set[str]] = field(default_factory=dict)
    skipped: Mapping[str, str] = field(default_factory=dict)
    unreachable: Sequence[str] = ()
    split_source: str | None = None
    unused_columns: Sequence[str] = ()
    remarks: Sequence[str] = ()
    problems: Sequence[str] = ()

    def remarking(self, *remarks: str) -> Self:
        return replace(self, remarks=[*self.remarks, *remarks])


@dataclass(frozen=True)
class Rows:
    """Each list has a value for each row.

    Attributes:
        names: the images' paths, relative to the source's root, or their addresses.
        keys: the `id` cells.
        numbers: the rows' numbers in their table.
        stamps: as `Pictures.stamps` gives them, where the source's list has them. Otherwise None.
        digests: of the images' content, likewise. Otherwise empty.
        columns: the user's, as they are. The column of paths is not among them.
    """

    names: list[str]
    labels: list[tuple[str, ...]]
    roles: list[Roles]
    keys: list[str | None]
    boxes: list[tuple[float, float, float, float] | None]
    numbers: list[int]
    stamps: list[int | None]
    digests: list[bytes]
    columns: dict[str, pa.Array]
    notes: Notes

    @classmethod
    def of(cls, names: list[str], **given: Any) -> Self:
        """What is not given is empty."""
        empty: dict[str, Any] = {"labels": (), "roles": Roles(), "numbers": 0, "digests": b""}
        empty |= dict.fromkeys(("keys", "boxes", "stamps"))
        lists = {name: [value] * len(names) for name, value in empty.items()}
        return cls(names, **{"columns": {}, "notes": Notes(), **lists, **given})

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        lists: dict[str, Any] = {
            name: list(chain.from_iterable(getattr(part, name) for part in parts)) for name in _LISTS
        }
        columns = {name: pa.concat_arrays([part.columns[name] for part in parts]) for name in parts[0].columns}
        return replace(parts[0], columns=columns, **lists)

    def __len__(self) -> int:
        return len(self.names)

    def take(self, places: Sequence[int]) -> Self:
        lists: dict[str, Any] = {name: list(map(getattr(self, name).__getitem__, places)) for name in _LISTS}
        chosen = pa.array(places, pa.int64())
        return replace(self, columns={name: column.take(chosen) for name, column in self.columns.items()}, **lists)

    def with_types(self, kinds: Mapping[str, pa.DataType]) -> Self:
        return replace(self, columns={name: as_type(column, kinds[name]) for name, column in self.columns.items()})

    def joined(self) -> Self:
        """One row for each id and image, with the labels of all its rows. A column in which they differ holds lists."""
        by_item = defaultdict(list)
        for place, item in enumerate(zip(self.keys, self.names, strict=True)):
            by_item[item].append(place)
        groups = list(by_item.values())
        labels = [tuple(sorted({label for place in group for label in self.labels[place]})) for group in groups]
        columns = {name: _joined_column(column, groups) for name, column in self.columns.items()}
        return replace(self.take([group[0] for group in groups]), labels=labels, columns=columns)


_LISTS = [each.name for each in fields(Rows) if each.name not in ("columns", "notes")]


def _joined_column(column: pa.Array, groups: Iterable[Sequence[int]]) -> pa.Array:
    values = cell_values(column)
    distinct = [
        list({values[place]: place for place in group if values[place] is not None}.values()) for group in groups
    ]
    if all(len(places) < 2 for places in distinct):
        return column.take(pa.array([places[0] if places else None for places in distinct], pa.int64()))
    if pa.types.is_nested(column.type) and not is_flat_list(column.type):
        column = text_column(texts(column))
    cells = column.to_pylist()
    if is_flat_list(column.type):
        lists = [list(dict.fromkeys(member for place in places for member in cells[place])) for places in distinct]
        return pa.array(lists, column.type)
    return pa.array([[cells[place] for place in places] or None for places in distinct], pa.list_(column.type))
