"""A manifest: a table of photos with, if wanted, their labels, superclasses, split and boxes."""

import math
import posixpath
from collections.abc import Iterator
from pathlib import Path

from lookalike.data.columns import Columns
from lookalike.data.images import Box
from lookalike.data.listing import is_image
from lookalike.data.photo_list import Photo, PhotoList
from lookalike.data.phrases import some_of
from lookalike.data.split_names import USUAL_SPLITS, Roles, roles_of
from lookalike.data.tables import tidy
from lookalike.errors import LookalikeError

_YES, _NO = ("true", "t", "yes", "y", "1", "1.0"), ("false", "f", "no", "n", "0", "0.0")
_BLANK = ("", "nan", "none", "null", "na", "n/a")
_LIKELY_SEPARATORS = ";|,"


def read_manifest(manifest: Path, label_separator: str | None = None) -> PhotoList:
    """A photo has several labels if it has several rows, or if `label_separator` divides its cell."""
    if manifest.is_file() and is_image(manifest):
        raise LookalikeError(f"{manifest} is one photo. Give the folder that holds it, or a table of photos.")
    columns = Columns.read(manifest)
    table = columns.table
    listed = PhotoList(manifest.parent, [], unused_columns=columns.unused, problems=columns.problems)
    label_sets = _label_sets(columns, label_separator, listed)
    rows = zip(
        table.rows.items(), table.cells(columns.path), label_sets, _roles(columns, listed), _boxes(columns), strict=True
    )
    others = {at: name for at, name in enumerate(table.header) if name not in ("", columns.path, columns.label)}
    entries: dict[tuple[str, Box | None], Photo] = {}
    for (row, cells), path, labels, roles, box in rows:
        if not path:
            raise LookalikeError(f"{manifest}, row {row} has no path. Fill it in, or delete the row.")
        fields = {name: cells[at] for at, name in others.items() if cells[at]}
        photo = Photo(posixpath.normpath(path.replace("\\", "/")), labels, roles, box, row, fields)
        key = photo.name, box
        entries[key] = entries[key].joined(photo) if key in entries else photo
    listed.entries = sorted(entries.values(), key=lambda photo: (photo.name, photo.box or ()))
    for labels, parent in zip(label_sets, table.cells(columns.parent), strict=True):
        for label in labels if parent else ():  # the slash keeps a superclass apart from a class of the same name
            listed.parents.setdefault(label, set()).add(tidy(parent).casefold() + "/")
    return listed


def _label_sets(columns: Columns, separator: str | None, listed: PhotoList) -> list[tuple[str, ...]]:
    if separator is not None and (not isinstance(separator, str) or not separator):
        raise LookalikeError(f"The label separator {separator!r} does not work. Give a sign, such as ';'.")
    label_sets = []
    spellings: dict[str, tuple[str, int]] = {}
    for row, cell in zip(columns.table.rows, columns.table.cells(columns.label), strict=True):
        label_sets.append(tuple(sorted(set(map(tidy, cell.split(separator) if separator else [cell])) - {""})))
        for label in label_sets[-1]:
            spelling, first_row = spellings.setdefault(label.casefold(), (label, row))
            if spelling != label:
                raise LookalikeError(
                    f"{columns.table.path}, row {row}: the label {label} differs from {spelling} in row {first_row} "
                    "by letter case alone. Spell them alike if they are one class, or rename one."
                )
    suspects = ((label, row, sign) for label, row in spellings.values() for sign in _LIKELY_SEPARATORS if sign in label)
    if suspect := next(suspects, None):
        label, row, sign = suspect
        listed.remarks.append(f"{label} in row {row} is read as one label. If it is several, name {sign} as separator.")
    if twin := next((label for label in spellings if label.endswith(".0") and label[:-2] in spellings), None):
        listed.remarks.append(f"The labels {twin[:-2]} and {twin} are read as two classes.")
    return label_sets


def _roles(columns: Columns, listed: PhotoList) -> list[Roles]:
    """Flags say which of the rows that do not train are queries, and which the gallery."""
    table = columns.table
    splits = table.cells(columns.split)
    meanings = roles_of(set(splits))
    roles = [meanings.get(split, Roles()) for split in splits]
    listed.problems += [
        f"{table.path}, row {row}: the split {split} is not {USUAL_SPLITS}."
        for row, split in zip(table.rows, splits, strict=True)
        if split and split not in meanings
    ][:1]
    flagged = list(_flagged_roles(columns))
    if any(flagged):
        has_test_rows = any(role & {"query", "gallery"} for role in roles)
        for at, (row, flags) in enumerate(zip(table.rows, flagged, strict=True)):
            if not splits[at]:
                roles[at] = flags or Roles(() if any(meanings) else {"train"})
            elif flags and (flags <= roles[at] or (roles[at] == {"val"} and not has_test_rows)):
                roles[at] = flags
            elif roles[at] != {"val"} and (flags or roles[at] != {"train"}):
                listed.problems.append(
                    f"{table.path}, row {row}: the split {splits[at]} does not agree with "
                    f"{some_of(columns.flags)}. Correct one of them."
                )
    sources = [*([columns.split] if columns.split and meanings else []), *(columns.flags if any(flagged) else [])]
    if sources:
        listed.split_source = f"the column{'s' * (len(sources) > 1)} {some_of(sources)}"
    return roles


def _flagged_roles(columns: Columns) -> Iterator[Roles]:
    for row, *cells in zip(columns.table.rows, *map(columns.table.cells, columns.flags), strict=True):
        for column, cell in zip(columns.flags, cells, strict=True):
            if cell.lower() not in (*_YES, *_NO, *_BLANK):
                raise LookalikeError(f"{columns.table.path}, row {row}: {column} is {cell}. Give True or False.")
        yield Roles(role for role, cell in zip(("query", "gallery"), cells, strict=False) if cell.lower() in _YES)


def _boxes(columns: Columns) -> Iterator[Box | None]:
    for row, *cells in zip(columns.table.rows, *map(columns.table.cells, columns.box), strict=True):
        if all(cell.lower() in _BLANK for cell in cells):
            yield None
            continue
        try:
            left, top, right, bottom = map(float, cells)
        except ValueError:
            left = top = right = bottom = math.nan
        if not (1 < right - left < math.inf and 1 < bottom - top < math.inf):
            edges = some_of([cell or "empty" for cell in cells])
            raise LookalikeError(
                f"{columns.table.path}, row {row}: {some_of(columns.box)} are {edges}. "
                "Give the box's left, top, right and bottom edge in pixels, or leave all four empty."
            )
        yield left, top, right, bottom
