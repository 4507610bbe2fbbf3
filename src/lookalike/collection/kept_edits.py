"""What an update makes of earlier calls of `add` and `remove`."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace

from lookalike.collection.catalogue import Edit, with_fields
from lookalike.data.photo_list import Photo, PhotoList
from lookalike.data.phrases import some_of


class KeptEdits:
    """An added photo's edit ends with its file. A removal stays, as the file may come back from a backup.

    Attributes:
        holding: by name.
        adrift: by digest, the names and edits whose files have been deleted or moved.
        moved: by their new names, the edits that have followed their files.
    """

    def __init__(self, listed: PhotoList, earlier: Mapping[str, Edit], is_away: Callable[[str], object]) -> None:
        self._listed = listed
        gone = {name for name in earlier if not os.path.lexists(listed.root / name) and not is_away(name)}
        self.holding = {name: edit for name, edit in earlier.items() if edit.is_removed or name not in gone}
        self.adrift = {earlier[name].digest: (name, earlier[name]) for name in sorted(gone)}
        self.moved: dict[str, Edit] = {}

    def photos(self) -> list[Photo]:
        """All that the index should hold."""
        photos = dict(self._listed.photos)
        for name, edit in self.holding.items():
            if edit.is_removed:
                photos.pop(name, None)
            else:
                photos[name] = _edited(photos.get(name, Photo(name)), edit)
        return list(photos.values())

    def follow(self, photo: Photo, digest: bytes) -> Photo | None:
        """For a new name whose content is `adrift`. None if it stays out."""
        if photo.name in self.holding:
            return photo
        name, edit = self.adrift[digest]
        self.holding.pop(name, None)
        self.holding[photo.name] = self.moved[photo.name] = edit
        return None if edit.is_removed else _edited(photo, edit)

    def remarks(self) -> list[str]:
        removed = [name for name, edit in self.holding.items() if edit.is_removed and name in self._listed.photos]
        added = [name for name, edit in self.holding.items() if not edit.is_removed]
        remarks = []
        if removed:
            remarks.append(f"Left out, as removed from the index: {some_of(removed)}. --forget-edits brings all back.")
        if added:
            remarks.append(f"Kept as added, with the labels and fields given then: {some_of(added)}.")
        return remarks


def _edited(photo: Photo, edit: Edit) -> Photo:
    """What `add` gave wins over what the folder or the table says."""
    labels = photo.labels if edit.labels is None else tuple(edit.labels)
    return replace(photo, labels=labels, fields=with_fields(photo.fields, edit.fields or {}))
