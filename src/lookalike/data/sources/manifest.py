"""A manifest: a table of photos with, if wanted, their labels, superclasses, split and boxes."""

import math
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from pathlib import Path
from typing import Self

import pyarrow as pa

from lookalike.data.sources.cells import cell_values, is_flat_list, typed_if_exact
from lookalike.data.sources.folder import is_image
from lookalike.data.sources.layout import OTHER_CAMERAS, USUAL_SPLITS, roles_of
from lookalike.data.sources.rows import Notes, Roles, Rows
from lookalike.data.sources.spelling import plain, tidy
from lookalike.data.sources.table import Table
from lookalike.errors import LookalikeError
from lookalike.images.decode import Box
from lookalike.terminal import some_of

# In `plain` spelling. The first of each wins where it is present. `category` is usually a superclass, so no label.
_PATH = (
    *("path", "paths", "file", "filename", "filenames", "fname", "filepath", "filepaths", "relativepath", "relpath"),
    *("image", "imagepath", "imagename", "imagefile", "imagefilename", "img", "imgpath", "imgname", "photo", "picture"),
)
_ADDRESS = ("url", "uri", "imageurl", "imageuri", "imagelink", "imgurl", "photourl", "link")  # only where no path is
_LABEL = (
    *("label", "labels", "labelid", "labelname", "labelgroup", "class", "classes", "classid", "classname", "classidx"),
    *("classindex", "classlabel", "target", "itemid", "productid", "landmarkid", "personid", "pid", "identity"),
)
_SPLIT = (
    *("split", "splits", "subset", "set", "dataset", "datasplit", "partition", "phase", "stage", "fold", "mode"),
    *("role", "usage", "evaluationstatus"),
)
_SPLIT_OF_FILE = "file_split"
# Both as open-metric-learning names them.
_FLAGS = ("isquery", "isgallery")
_BOX = ("x1", "y1", "x2", "y2")

_YES, _NO = ("true", "t", "yes", "y", "1", "1.0"), ("false", "f", "no", "n", "0", "0.0")
_BLANK = ("", "nan", "none", "null", "na", "n/a")
_LIKELY_SEPARATORS = ";|,"
_NO_LABEL = ("-1", "-1.0", "nan", "<na>", "none", "null", "\\n")  # as scikit-learn, pandas and databases write it
# Other tools leave a query's own shot or camera out of its ranking by these.
_CHANGES_OTHERS_SCORES = ("sequence", "camid", "cameraid")


@dataclass
class Columns:
    """Names are as the header spells them.

    Attributes:
        flags: whether a row is a query, and whether it is in the gallery.
        box: left, top, right and bottom.
        problems: why a label or a split is in doubt. It is then left unread.
    """

    table: Table
    path: str = ""
    label: str | None = None
    split: str | None = None
    parent: str | None = None
    id: str | None = None
    flags: list[str] = field(default_factory=list)
    box: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, table: Table) -> Self:
        columns = cls(table, parent=table.column("parent"), id=next(iter(table.find("id")), None))
        if not (candidates := image_columns(table.header)):
            raise LookalikeError(f"{table.path} has no column path, and none of pictures. Add one.")
        if (path := columns._one("path", candidates)) is None:
            raise LookalikeError(columns.problems[0])
        columns.path = path
        columns.label = columns._one("label", table.find(*_LABEL))
        # `set` and `stage` mean other things too, so their values must bear it out.
        columns.split = columns._one("split", [name for name in table.find(*_SPLIT) if roles_of({*table.cells(name)})])
        columns.split = columns.split or next(iter(table.find(plain(_SPLIT_OF_FILE))), None)
        columns.flags = columns._all_or_none(_FLAGS, "is_query and is_gallery")
        columns.box = columns._all_or_none(_BOX, "x_1, x_2, y_1 and y_2")
        return columns

    @property
    def unused(self) -> list[str]:
        used = {self.path, self.label, self.split, self.parent, *self.flags, *self.box}
        return [
            name or f"number {position + 1} (no name)"
            for position, (name, column) in enumerate(zip(self.table.header, self.table.columns, strict=True))
            if name not in used and (name or column.null_count < len(column))
        ]

    def _one(self, name: str, candidates: list[str]) -> str | None:
        if self.table.find(name) or not candidates:
            return self.table.column(name)
        if len(candidates) > 1:
            self.problems.append(
                f"In {self.table.path}, each of {some_of(candidates)} could be the {name}. Call the right one {name}."
            )
            return None
        return candidates[0]

    def _all_or_none(self, names: tuple[str, ...], spelt: str) -> list[str]:
        found = self.table.find(*names)
        if len(found) == len(names) and all(map(self.table.find, names)):
            return [self.table.find(name)[0] for name in names]
        if found:
            self.problems.append(f"{self.table.path} has {some_of(found)}. Give {spelt} once each, or none of them.")
        return []


def image_columns(header: Sequence[str]) -> list[str]:
    found = ([name for name in header if plain(name) in names] for names in (_PATH, _ADDRESS))
    return next(filter(None, found), [])


def split_column_beside(header: Sequence[str]) -> str:
    """What to call the split that a file's name gives. Beside a column that may be the split, it comes second."""
    return _SPLIT_OF_FILE if any(plain(name) in _SPLIT for name in header) else "split"


def read_manifest(file: Path) -> Table:
    """A text file. Paths, ids and labels are names, and stay text. Other columns are typed where that loses nothing."""
    if file.is_file() and is_image(file):
        raise LookalikeError(f"{file} is one photo. Give the folder that holds it, or a table of photos.")
    table = Table.read(file, [(*_PATH, *_ADDRESS)], (*_LABEL, *_SPLIT, *_FLAGS, *_BOX, "parent"))
    names, pairs = table.find(*_PATH, *_LABEL, "id"), zip(table.header, table.columns, strict=True)
    return replace(table, columns=[column if name in names else typed_if_exact(column) for name, column in pairs])


def read_rows(table: Table, label_separator: str | None, names_of: Callable[[list[str]], list[str]]) -> Rows:
    """An image has several labels if its cell is a list, or if `label_separator` divides it.

    Args:
        names_of: gives the images' names for their cells.
    """
    columns = Columns.of(table)
    if "" in (paths := table.cells(columns.path)):
        row = table.rows[paths.index("")]
        raise LookalikeError(f"{table.path}, row {row} has no path. Fill it in, or delete the row.")
    labels, remarks = _labels(columns, label_separator)
    roles, split_source, problems = _roles(columns)
    parents = defaultdict(set)
    for own, parent in zip(labels, table.cells(columns.parent), strict=True) if columns.parent else ():
        for label in own if parent else ():  # the slash keeps a superclass apart from a class of the same name
            parents[label].add(tidy(parent).casefold() + "/")
    remarks += [OTHER_CAMERAS.format(name) for name in table.find(*_CHANGES_OTHERS_SCORES)]
    return Rows.of(
        names_of(paths),
        labels=labels,
        roles=roles,
        keys=[key or None for key in table.cells(columns.id)],
        boxes=list(_boxes(columns)) if columns.box else [None] * len(paths),
        numbers=list(table.rows),
        columns=_own_columns(columns, labels if label_separator else None),
        notes=Notes(dict(parents), {}, (), split_source, columns.unused, remarks, [*columns.problems, *problems]),
    )


def _own_columns(columns: Columns, labels: Sequence[tuple[str, ...]] | None) -> dict[str, pa.Array]:
    """All but the paths. The labels' column is also there as `label`, with these `labels` if they are given."""
    own: dict[str, pa.Array] = {}
    for place, (name, column) in enumerate(zip(columns.table.header, columns.table.columns, strict=True)):
        if name == columns.label:
            own["label"] = column if labels is None else pa.array(labels, pa.list_(pa.string()))
        if name not in ("", columns.path) and plain(name) != "label":
            own[f"{name} {place + 1}" if name in own else name] = column
    return own


def _labels(columns: Columns, separator: str | None) -> tuple[list[tuple[str, ...]], list[str]]:
    """Each row's labels, and remarks on them."""
    if separator is not None and (not isinstance(separator, str) or not separator):
        raise LookalikeError(f"The label separator {separator!r} does not work. Give a sign, such as ';'.")
    table = columns.table
    column = table.columns[table.header.index(columns.label)] if columns.label else pa.nulls(len(table.rows))
    cells: Sequence = cell_values(column) if is_flat_list(column.type) else table.cells(columns.label)
    first_rows = dict(zip(reversed(cells), reversed(table.rows), strict=True))
    label_sets, spellings = {}, dict[str, tuple[str, int]]()
    for cell in dict.fromkeys(cells):
        texts = [cell] if isinstance(cell, str) else cell or ()
        label_sets[cell] = {tidy(part) for text in texts for part in (text.split(separator) if separator else [text])}
        for label in sorted(label_sets[cell] - {""}):
            spelling, first_row = spellings.setdefault(label.casefold(), (label, first_rows[cell]))
            if spelling != label:
                raise LookalikeError(
                    f"{table.path}, row {first_rows[cell]}: the label {label} differs from {spelling} in row "
                    f"{first_row} by letter case alone. Spell them alike if they are one class, or rename one."
                )
    # -1 is no label. Nor is a word such as NaN among numbers, but among other words it may name a class.
    has_numbers = all(re.fullmatch(r"\d+(\.0)?", label) for label in spellings if label not in _NO_LABEL)
    fillers, remarks = {""}, []
    for label, row in (spellings[label] for label in _NO_LABEL if label in spellings):
        if has_numbers or label.startswith("-1"):
            fillers.add(label)
            remarks.append(f"The label {label}, as in row {row}, is read as no label.")
        else:
            remarks.append(f"The label {label}, as in row {row}, is read as a class. For none, empty the cell.")
    suspects = ((label, row, sign) for label, row in spellings.values() for sign in _LIKELY_SEPARATORS if sign in label)
    if suspect := next(suspects, None):
        remarks.append("{} in row {} is read as one label. If it is several, name {} as separator.".format(*suspect))
    if twin := next((label for label in spellings if label.endswith(".0") and label[:-2] in spellings), None):
        remarks.append(f"The labels {twin[:-2]} and {twin} are read as two classes.")
    kept = {cell: tuple(sorted(labels - fillers)) for cell, labels in label_sets.items()}
    return [kept[cell] for cell in cells], remarks


def local_name(root: Path | str, cell: str) -> str:
    """A Mac writes an accent apart from its letter, and most tables have the two as one."""
    name = posixpath.normpath(cell.replace("\\", "/"))
    spellings = () if name.isascii() else (name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD")))
    return next((spelling for spelling in spellings if os.path.exists(Path(root, spelling))), name)  # noqa: PTH110


def _roles(columns: Columns) -> tuple[list[Roles], str | None, list[str]]:
    """Each row's roles, what gave them, and problems. Flags tell queries from gallery in the rows that do not train."""
    table, problems = columns.table, []
    splits = table.cells(columns.split)
    meanings = {"": Roles(), **roles_of(set(splits))}
    if unknown := set(splits) - meanings.keys():
        at = min(map(splits.index, unknown))
        problems.append(f"{table.path}, row {table.rows[at]}: the split {splits[at]} is not {USUAL_SPLITS}.")
    roles, has_splits = list(map(meanings.get, splits, repeat(Roles()))), len(meanings) > 1
    flagged = list(_flagged_roles(columns)) if columns.flags else []
    if any(flagged):
        has_test_rows = any(role & {"query", "gallery"} for role in roles)
        for at, (row, flags) in enumerate(zip(table.rows, flagged, strict=True)):
            if not splits[at]:
                roles[at] = flags or Roles(() if has_splits else {"train"})
            elif flags and (flags <= roles[at] or (roles[at] == {"val"} and not has_test_rows)):
                roles[at] = flags
            elif roles[at] != {"val"} and (flags or roles[at] != {"train"}):
                problems.append(
                    f"{table.path}, row {row}: the split {splits[at]} does not agree with "
                    f"{some_of(columns.flags)}. Correct one of them."
                )
    sources = [*([columns.split] if columns.split and has_splits else []), *(columns.flags if any(flagged) else [])]
    return roles, f"the column{'s' * (len(sources) > 1)} {some_of(sources)}" if sources else None, problems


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
