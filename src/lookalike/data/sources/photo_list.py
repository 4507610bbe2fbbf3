"""A source's images as training takes them: all at once, with an entry for each file and box."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

from lookalike.data.records import Records
from lookalike.data.sources.rows import Notes, Roles, Rows
from lookalike.images.decode import Box


class Photo(NamedTuple):
    name: str  # the path, relative to the list's root
    labels: tuple[str, ...] = ()
    roles: Roles = frozenset()
    box: Box | None = None
    row: int = 0  # its first in the table


@dataclass(frozen=True)
class PhotoList:
    root: Path
    entries: Sequence[Photo]
    notes: Notes

    @classmethod
    def of(cls, root: Path, rows: Rows) -> Self:
        """Sorted by name. Rows that repeat a file and a box are one entry, with the labels and roles of all."""
        entries: dict[tuple[str, Box | None], Photo] = {}
        for photo in map(Photo, rows.names, rows.labels, rows.roles, rows.boxes, rows.numbers):
            if first := entries.get((photo.name, photo.box)):
                labels = tuple(sorted({*first.labels, *photo.labels}))
                photo = first._replace(labels=labels, roles=first.roles | photo.roles)
            entries[photo.name, photo.box] = photo
        return cls(root, sorted(entries.values(), key=lambda photo: (photo.name, photo.box or ())), rows.notes)

    def records(self) -> Records:
        names, label_sets = [photo.name for photo in self.entries], [photo.labels for photo in self.entries]
        boxes = {image: photo.box for image, photo in enumerate(self.entries) if photo.box}
        return replace(Records.of_label_sets(self.root, names, label_sets, as_viewed=True), boxes=boxes)
