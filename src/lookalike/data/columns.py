"""Which of a manifest's columns says what."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from lookalike.data.phrases import some_of
from lookalike.data.split_names import roles_of
from lookalike.data.tables import Table
from lookalike.errors import LookalikeError

# In `plain` spelling. The first of each wins where it is present. `category` is usually a superclass, so no label.
_PATH = (
    *("path", "paths", "file", "filename", "filenames", "fname", "filepath", "filepaths", "relativepath", "relpath"),
    *("image", "imagepath", "imagename", "imagefile", "imagefilename", "img", "imgpath", "imgname", "photo", "picture"),
)
_LABEL = (
    *("label", "labels", "labelid", "labelname", "labelgroup", "class", "classes", "classid", "classname", "classidx"),
    *("classindex", "classlabel", "target", "itemid", "productid", "landmarkid", "personid", "pid", "identity"),
)
_SPLIT = (
    *("split", "splits", "subset", "set", "dataset", "datasplit", "partition", "phase", "stage", "fold", "mode"),
    *("role", "usage", "evaluationstatus"),
)
# Both as open-metric-learning names them.
_FLAGS = ("isquery", "isgallery")
_BOX = ("x1", "y1", "x2", "y2")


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
    flags: list[str] = field(default_factory=list)
    box: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, manifest: Path) -> Self:
        table = Table.read(manifest, [_PATH], (*_LABEL, *_SPLIT, *_FLAGS, *_BOX, "parent"))
        columns = cls(table, parent=table.column("parent"))
        if (path := columns._one("path", table.find(*_PATH))) is None:
            raise LookalikeError(columns.problems[0])
        columns.path = path
        columns.label = columns._one("label", table.find(*_LABEL))
        # `set` and `stage` mean other things too, so their values must bear it out.
        columns.split = columns._one("split", [name for name in table.find(*_SPLIT) if roles_of({*table.cells(name)})])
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
