"""A user's own photos, as a folder or a manifest lists them. Training and indexing both start here."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from lookalike.data.records import Records
from lookalike.images.decode import Box

Roles = frozenset[str]

_WORDS = {
    "train": ("train", "training", "trainval"),
    "val": ("val", "valid", "validation", "validate", "dev", "development"),
    "eval": ("eval", "evaluation"),
    "test": ("test", "testing"),
    "query": ("query", "queries", "probe", "probes"),
    "gallery": ("gallery", "index", "reference", "references"),
    "database": ("database", "db"),
}
_KINDS = {word: kind for kind, words in _WORDS.items() for word in words}
_FILLER = r"(?:set|data|dataset|split|images?|imgs?|photos|\d+)"
_NAME = re.compile(rf"{_FILLER}?({'|'.join(_KINDS)}){_FILLER}?")
USUAL_SPLITS = "train, val, query, gallery or test"


def roles_of(names: Collection[str]) -> dict[str, Roles]:
    """What each of the names that is a split's stands for. Two depend on their company.

    `eval` is the test set unless there is another. `test` is both query and gallery, but beside a `database`
    and no `query` it is the queries alone, as in hashing papers.
    """
    kinds = split_kinds(names)
    present = set(kinds.values())
    test = {"query"} if "database" in present and "query" not in present else {"query", "gallery"}
    meanings = {"test": test, "eval": {"val"} if present & {"test", "query"} else test, "database": {"gallery"}}
    return {name: frozenset(meanings.get(kind, {kind})) for name, kind in kinds.items()}


def split_kinds(names: Collection[str]) -> dict[str, str]:
    """The usual word for each name that is a split's.

    `Train_Set` is a split anywhere, and `cars_train` is one beside `cars_test`, but not beside `test_tube`.
    """
    kinds, affixed = {}, {}
    for name in names:
        words = re.findall(r"[^\W_]+", name.lower())
        if match := _NAME.fullmatch("".join(words)):
            kinds[name] = _KINDS[match[1]]
        elif len(found := [word for word in words if word in _KINDS]) == 1:
            affixed[name] = _KINDS[found[0]], tuple("" if word in found else word for word in words)
    kinds_with = Counter(affixes for _, affixes in set(affixed.values()))
    return kinds | {name: kind for name, (kind, affixes) in affixed.items() if kinds_with[affixes] > 1}


@dataclass(frozen=True, slots=True)
class Photo:
    """A file or, with `box`, a part of one."""

    name: str  # the path, relative to the list's root
    labels: tuple[str, ...] = ()
    roles: Roles = frozenset()
    box: Box | None = None
    row: int = 0  # its first in the manifest
    fields: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # the manifest's other cells, by column
    key: str | None = None  # its `id` cell
    stamp: int | None = None  # as `Pictures.stamps` gives, where the source's list has it
    digest: bytes = b""  # of its content, likewise

    @property
    def label(self) -> str | None:
        """As text to show."""
        return ", ".join(self.labels) or None

    def joined(self, other: "Photo") -> "Photo":
        """What two rows say of one file."""
        return replace(
            self,
            labels=tuple(sorted({*self.labels, *other.labels})),
            roles=self.roles | other.roles,
            box=self.box if self.box == other.box else None,
            fields={
                column: tuple(dict.fromkeys([*self.fields.get(column, ()), *other.fields.get(column, ())]))
                for column in {**self.fields, **other.fields}
            },
        )


@dataclass
class PhotoList:
    """
    Attributes:
        entries: sorted by name. A file has several only where it has several boxes.
        items: for a table, one for each id and file, as an index holds them.
        columns: of a table, in `plain` spelling.
        parents: each label's superclasses.
        skipped: folders and links that could not be followed, with the reason.
        unreachable: those of them that may hold photos, such as a link to a drive that is away.
        split_source: what gave the roles, such as "the column subset". None if nothing did.
        unused_columns: those of a manifest that only reach `Photo.fields`.
        remarks: sentences on what was passed over, or may not be as the user meant it.
        problems: why the list cannot be trained on. An index needs no split, and goes on.
    """

    root: Path
    entries: list[Photo]
    items: list[Photo] | None = None
    columns: frozenset[str] = frozenset()
    parents: dict[str, set[str]] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    unreachable: list[str] = field(default_factory=list)
    split_source: str | None = None
    unused_columns: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @cached_property
    def photos(self) -> dict[str, Photo]:
        """One for each file, by name. A file with several boxes is whole here, and has the labels of all."""
        photos: dict[str, Photo] = {}
        for photo in self.entries:
            photos[photo.name] = photos[photo.name].joined(photo) if photo.name in photos else photo
        return photos

    def records(self, photos: Sequence[Photo] | None = None) -> Records:
        """Of these photos, or else of each file once."""
        photos = list(self.photos.values()) if photos is None else photos
        names, label_sets = [photo.name for photo in photos], [photo.labels for photo in photos]
        boxes = {image: photo.box for image, photo in enumerate(photos) if photo.box}
        return replace(Records.of_label_sets(self.root, names, label_sets, as_viewed=True), boxes=boxes)
