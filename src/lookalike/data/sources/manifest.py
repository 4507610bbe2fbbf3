"""A manifest: a table of photos with, if wanted, their labels, superclasses, split and boxes."""

import math
import os
import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from lookalike.data.sources.folder import is_image
from lookalike.data.sources.photo_list import USUAL_SPLITS, Photo, PhotoList, Roles, roles_of
from lookalike.data.sources.table import SEVERAL, Table, plain, tidy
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
        if not (candidates := picture_columns(table.header)):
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
            for position, name in enumerate(self.table.header)
            if name not in used and (name or any(cells[position] for cells in self.table.rows.values()))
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


def picture_columns(header: Sequence[str]) -> list[str]:
    found = ([name for name in header if plain(name) in names] for names in (_PATH, _ADDRESS))
    return next(filter(None, found), [])


def split_column_beside(header: Sequence[str]) -> str:
    """What to call the split that a file's name gives. Beside a column that may be the split, it comes second."""
    return _SPLIT_OF_FILE if any(plain(name) in _SPLIT for name in header) else "split"


def read_table_of_photos(manifest: Path) -> Table:
    if manifest.is_file() and is_image(manifest):
        raise LookalikeError(f"{manifest} is one photo. Give the folder that holds it, or a table of photos.")
    return Table.read(manifest, [(*_PATH, *_ADDRESS)], (*_LABEL, *_SPLIT, *_FLAGS, *_BOX, "parent"))


def list_table(table: Table, root: Path, label_separator: str | None, name_of: Callable[[str, int], str]) -> PhotoList:
    """A photo has several labels if it has several rows, a list, or if `label_separator` divides its cell.

    Args:
        name_of: gives a photo's name for its cell and its row.
    """
    columns = Columns.of(table)
    listed = PhotoList(root, [], unused_columns=columns.unused, problems=columns.problems)
    for name in table.find(*_CHANGES_OTHERS_SCORES):
        listed.remarks.append(
            f"The column {name} does not change the scoring here: a query also finds the photos that share its {name}. "
            "Other tools leave those out, and get lower figures."
        )
    label_sets = _label_sets(columns, label_separator, listed)
    rows = zip(
        table.rows.items(), table.cells(columns.path), label_sets, _roles(columns, listed), _boxes(columns), strict=True
    )
    # A label's column stays a field under a name of its own, such as product_id.
    others = {
        at: name for at, name in enumerate(table.header) if name not in ("", columns.path) and plain(name) != "label"
    }
    listed.columns = frozenset([*map(plain, others.values()), *(["label"] if columns.label else [])])
    entries: dict[tuple[str, Box | None], Photo] = {}
    items: dict[tuple[str, str], Photo] = {}
    for ((row, cells), path, labels, roles, box), key in zip(rows, table.cells(columns.id), strict=True):
        if not path:
            raise LookalikeError(f"{table.path}, row {row} has no path. Fill it in, or delete the row.")
        name = name_of(path, row)
        fields = {column: tuple(cells[at].split(SEVERAL)) for at, column in others.items() if cells[at]}
        photo = Photo(name, labels, roles, box, row, fields, key or None)
        entries[name, box] = entries[name, box].joined(photo) if (name, box) in entries else photo
        items[name, key] = items[name, key].joined(photo) if (name, key) in items else photo
    listed.entries = sorted(entries.values(), key=lambda photo: (photo.name, photo.box or ()))
    listed.items = list(items.values())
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
        label_sets.append(
            tuple(sorted(set(map(tidy, cell.replace(separator or SEVERAL, SEVERAL).split(SEVERAL))) - {""}))
        )
        for label in label_sets[-1]:
            spelling, first_row = spellings.setdefault(label.casefold(), (label, row))
            if spelling != label:
                raise LookalikeError(
                    f"{columns.table.path}, row {row}: the label {label} differs from {spelling} in row {first_row} "
                    "by letter case alone. Spell them alike if they are one class, or rename one."
                )
    label_sets = _without_fillers(label_sets, spellings, listed)
    suspects = ((label, row, sign) for label, row in spellings.values() for sign in _LIKELY_SEPARATORS if sign in label)
    if suspect := next(suspects, None):
        label, row, sign = suspect
        listed.remarks.append(f"{label} in row {row} is read as one label. If it is several, name {sign} as separator.")
    if twin := next((label for label in spellings if label.endswith(".0") and label[:-2] in spellings), None):
        listed.remarks.append(f"The labels {twin[:-2]} and {twin} are read as two classes.")
    return label_sets


def _without_fillers(
    label_sets: list[tuple[str, ...]], spellings: Mapping[str, tuple[str, int]], listed: PhotoList
) -> list[tuple[str, ...]]:
    """-1 is no label. Nor is a word such as NaN among numbers, but among other words it may name a class."""
    has_numbers = all(re.fullmatch(r"\d+(\.0)?", label) for label in spellings if label not in _NO_LABEL)
    fillers = set()
    for label, row in (spellings[label] for label in _NO_LABEL if label in spellings):
        if has_numbers or label.startswith("-1"):
            fillers.add(label)
            listed.remarks.append(f"The label {label}, as in row {row}, is read as no label.")
        else:
            listed.remarks.append(f"The label {label}, as in row {row}, is read as a class. For none, empty the cell.")
    return [tuple(label for label in labels if label not in fillers) for labels in label_sets]


def local_name(root: Path | str, cell: str) -> str:
    """A Mac writes an accent apart from its letter, and most tables have the two as one."""
    name = posixpath.normpath(cell.replace("\\", "/"))
    spellings = () if name.isascii() else (name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD")))
    return next((spelling for spelling in spellings if os.path.exists(Path(root, spelling))), name)  # noqa: PTH110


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
