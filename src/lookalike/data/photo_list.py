"""A user's own photos, as a folder or a manifest lists them. Training and indexing both start here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from lookalike.data.images import Box
from lookalike.data.records import Records
from lookalike.data.split_names import Roles


@dataclass(frozen=True, slots=True)
class Photo:
    """A file or, with `box`, a part of one."""

    name: str  # the path, relative to the list's root
    labels: tuple[str, ...] = ()
    roles: Roles = frozenset()
    box: Box | None = None
    row: int = 0  # its first in the manifest
    fields: Mapping[str, str] = field(default_factory=dict)  # the manifest's other cells, by column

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
            fields={**other.fields, **self.fields},
        )


@dataclass
class PhotoList:
    """
    Attributes:
        entries: sorted by name. A file has several only where it has several boxes.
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
