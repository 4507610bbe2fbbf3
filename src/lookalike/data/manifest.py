"""A user's own photos, as a folder or as a manifest: a CSV file with path, label, parent and split."""

import posixpath
from dataclasses import dataclass, field
from pathlib import Path

from lookalike.data.listing import list_images
from lookalike.data.tables import read_table, tidy
from lookalike.errors import LookalikeError

_ROLES = {
    "train": {"train"},
    "val": {"val"},
    "validation": {"val"},
    "query": {"query"},
    "gallery": {"gallery"},
    "test": {"query", "gallery"},
}


@dataclass
class Photo:
    label: str | None
    roles: set[str] = field(default_factory=set)
    row: int | None = None


@dataclass
class PhotoList:
    root: Path
    photos: dict[str, Photo]  # by path relative to `root`
    parents: dict[str, set[str]] = field(default_factory=dict)


def read_folder(folder: Path) -> PhotoList:
    """A photo's label is the sub-folder that it lies in, such as `cats` or `animals/cats`.

    Where the top folders are all splits, as in `train/cats` and `test/cats`, they give the roles.
    """
    folders = {name: posixpath.dirname(name).split("/") for name in list_images(folder)}
    tops = {top.lower() for top, *_ in folders.values()}
    if len(tops) > 1 and tops <= _ROLES.keys():
        photos = {name: Photo("/".join(rest) or None, {*_ROLES[top.lower()]}) for name, (top, *rest) in folders.items()}
    else:
        photos = {name: Photo("/".join(parts) or None) for name, parts in folders.items()}
    return PhotoList(folder, photos)


def read_manifest(manifest: Path) -> PhotoList:
    listed = PhotoList(manifest.parent, {})
    spellings: dict[str, tuple[str, int]] = {}
    for row, cells in read_table(manifest, required=["path"], optional=["label", "parent", "split"]):
        place, label, split = f"{manifest}, row {row}", tidy(cells["label"]) or None, cells["split"].lower()
        if not cells["path"]:
            raise LookalikeError(f"{place} has no path. Fill it in, or delete the row.")
        if split and split not in _ROLES:
            raise LookalikeError(f"{place}: the split {cells['split']} is not train, val, query, gallery or test.")
        name = posixpath.normpath(cells["path"].replace("\\", "/"))
        photo = listed.photos.setdefault(name, Photo(label, row=row))
        if photo.label != label:
            raise LookalikeError(f"{place} gives {name} another label than row {photo.row}. Keep one of them.")
        photo.roles |= _ROLES.get(split, set())
        if label:
            spelling, first_row = spellings.setdefault(label.casefold(), (label, row))
            if spelling != label:
                raise LookalikeError(
                    f"{place}: the label {label} differs from {spelling} in row {first_row} by letter case alone. "
                    "Spell them alike if they are one class, or rename one."
                )
            if cells["parent"]:  # the slash keeps a superclass apart from a class of the same name
                listed.parents.setdefault(label, set()).add(tidy(cells["parent"]).casefold() + "/")
    listed.photos = dict(sorted(listed.photos.items()))
    return listed
