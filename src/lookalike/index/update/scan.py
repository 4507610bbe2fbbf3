"""What the photos' folder holds now."""

import functools
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from lookalike.data.records import Records
from lookalike.data.sources.folder import read_folder
from lookalike.data.sources.manifest import read_manifest
from lookalike.data.sources.photo_list import Photo, PhotoList
from lookalike.errors import LookalikeError
from lookalike.files import file_digest
from lookalike.images.decode import UnreadableImage, check_file_size, why_unreadable
from lookalike.index.storage.catalogue import DIGEST_LENGTH, Catalogue, Edit, Entry, Stamp, with_fields
from lookalike.terminal import progress_bar, some_of

_NEW = -1


class KeptEdits:
    """An added photo's edit ends with its file. A removal stays, as the file may come back from a backup.

    Attributes:
        holding: by name.
        missing_files: by digest, the names and edits whose files have been deleted or moved.
        moved: by their new names, the edits that have followed their files.
    """

    def __init__(self, listed: PhotoList, earlier: Mapping[str, Edit], is_away: Callable[[str], object]) -> None:
        self._listed = listed
        gone = {name for name in earlier if not os.path.lexists(listed.root / name) and not is_away(name)}
        self.holding = {name: edit for name, edit in earlier.items() if edit.is_removed or name not in gone}
        self.missing_files = {earlier[name].digest: (name, earlier[name]) for name in sorted(gone)}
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
        """For a new name whose content is `missing_files`. None if it stays out."""
        if photo.name in self.holding:
            return photo
        name, edit = self.missing_files[digest]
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


def list_photos(photos: Path, label_separator: str | None) -> PhotoList:
    if not photos.exists():
        raise LookalikeError(f"{photos} does not exist. Check the path, and that its drive is mounted.")
    if photos.is_dir() and label_separator is not None:
        raise LookalikeError(f"--label-separator is for a table, and {photos} is a folder. Leave it out.")
    listed = read_folder(photos) if photos.is_dir() else read_manifest(photos, label_separator)
    if not listed.entries:
        causes = [*(f"Skipped {name}: {reason}." for name, reason in list(listed.skipped.items())[:3]), *listed.remarks]
        advice = " ".join(causes) or "Check the path, and that its drive is mounted."
        raise LookalikeError(f"{photos} holds no photos. {advice}")
    return listed


def stamp_of(path: str | Path) -> Stamp:
    stat = os.stat(path)  # noqa: PTH116 - a million Paths take seconds to make
    check_file_size(path, stat.st_size)
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


class Scan:
    """The photos that the index should hold, beside what it holds. Arrays have a row for each of `records`.

    Only files whose size or times have changed are read. Photos on a drive that is away keep their rows.

    Attributes:
        digests: empty for files that cannot be read.
        out_of_reach: indexed photos that stay, by the link, folder or file that is away.
        forgotten: the names whose edits no longer hold.
        gone: the id and the digest of each indexed photo that is no longer wanted.
    """

    def __init__(
        self, listed: PhotoList, before: Catalogue | None, *, is_folder: bool, force: bool, forget_edits: bool
    ) -> None:
        self.started_at = int(time.time())
        self.skipped = dict(listed.skipped)
        self.out_of_reach = Counter[str]()
        self.gone: list[tuple[int, bytes]] = []
        self._force = force
        self._obstacle = functools.partial(_obstacle, listed, {})
        earlier_edits = {} if before is None else before.edits()
        kept_edits = {} if forget_edits else earlier_edits
        self._added_from_outside = set(filter(os.path.isabs, kept_edits))
        self.edits = KeptEdits(listed, kept_edits, self._is_away)
        self._photos = self.edits.photos()
        self._compare(before, is_folder)
        self.records = Records.of(listed.root, [photo.name for photo in self._photos], as_viewed=True)
        self.stamps, self.digests = self._old_stamps.copy(), self.old_digests.copy()
        self._read_changed()
        self._follow_moves()
        self.forgotten = earlier_edits.keys() - self.edits.holding.keys()

    @property
    def readable(self) -> np.ndarray:
        return np.flatnonzero(self.digests != b"")

    @property
    def arriving(self) -> np.ndarray:
        """The photos that need a new row."""
        return np.flatnonzero((self.digests != b"") & ~self._stays)

    @property
    def leaving(self) -> list[int]:
        """The ids of rows that no longer hold."""
        return [*(row for row, _ in self.gone), *self._old_ids[(self._old_ids != _NEW) & ~self._stays].tolist()]

    @property
    def _stays(self) -> np.ndarray:
        return self._is_described_alike & (self.digests == self.old_digests)

    def skip(self, photo: int, reason: str) -> None:
        self.digests[photo] = b""
        self.skipped[self.records.name(photo)] = reason

    def entries(self, photos: Sequence[int]) -> list[Entry]:
        digests, stamps = self.digests[photos].tolist(), self.stamps[photos].tolist()
        return [
            Entry(photo.name, digest, photo.labels, photo.fields, stamp)
            for photo, digest, stamp in zip(map(self._photos.__getitem__, photos), digests, stamps, strict=True)
        ]

    def new_stamps(self) -> Iterator[tuple[int, Stamp]]:
        """By id, for files that were touched or copied, and hold what they held."""
        for photo in np.flatnonzero(self._stays & (self.stamps != self._old_stamps).any(axis=1)):
            yield int(self._old_ids[photo]), self.stamps[photo].tolist()

    def _is_away(self, name: str) -> str | None:
        """Nothing lists a photo that was added from another folder, so its absence does not say that it is deleted."""
        if self._force:
            return None
        return name if name in self._added_from_outside else self._obstacle(name)

    def _compare(self, before: Catalogue | None, is_folder: bool) -> None:
        photos = self._photos
        place_of = {photo.name: place for place, photo in enumerate(photos)} if before else {}
        most = len(photos) + len(before or ())
        ids, is_alike = np.full(most, _NEW), np.zeros(most, bool)
        stamps, digests = np.zeros((most, 3), np.int64), np.zeros(most, f"S{DIGEST_LENGTH}")
        for old in before.photos() if before else ():
            if (place := place_of.get(old.name)) is None:
                if not is_folder or not self._is_away(old.name):
                    self.gone.append((old.id, old.digest))
                    continue
                place = len(photos)
                photos.append(Photo(old.name, old.labels, fields=old.fields))
            ids[place], stamps[place], digests[place] = old.id, old.stamp, old.digest
            is_alike[place] = (old.labels, old.fields) == (photos[place].labels, photos[place].fields)
        self._old_ids, self._is_described_alike = ids[: len(photos)], is_alike[: len(photos)]
        self._old_stamps, self.old_digests = stamps[: len(photos)], digests[: len(photos)]

    def _read_changed(self) -> None:
        root = str(self.records.root)
        with progress_bar() as bar:
            for place, photo in enumerate(bar.track(self._photos, description="Looking for changes")):
                path = os.path.join(root, photo.name)  # noqa: PTH118
                try:
                    if list(stamp := stamp_of(path)) != self.stamps[place].tolist():
                        self.digests[place], self.stamps[place] = file_digest(Path(path))[:DIGEST_LENGTH], stamp
                except (UnreadableImage, OSError) as error:
                    if self._old_ids[place] != _NEW and (away := self._is_away(photo.name)):
                        self.out_of_reach[away] += 1
                    else:
                        self.skip(place, why_unreadable(error))

    def _follow_moves(self) -> None:
        """A copy that stayed in the index, when its twin was removed, is not taken for that one."""
        missing_files = self.edits.missing_files
        twins = {digest for _, digest in self.gone if digest in missing_files and missing_files[digest][1].is_removed}
        if digests := list(missing_files.keys() - twins):
            for place in np.flatnonzero((self._old_ids == _NEW) & np.isin(self.digests, digests)):
                if photo := self.edits.follow(self._photos[place], self.digests[place]):
                    self._photos[place] = photo
                else:
                    self.digests[place] = b""


def _obstacle(listed: PhotoList, known: dict[str, bool], name: str) -> str | None:
    """The folder or link, on the way to a photo, that hides whether the photo is still there."""
    for place in map(str, (*PurePosixPath(name).parents[-2::-1], name)):
        if place not in known:
            known[place] = place in listed.unreachable or _leads_nowhere(listed.root / place)
        if known[place]:
            return place
    return None


def _leads_nowhere(path: Path) -> bool:
    """A drive that is away leaves its link dangling, or pointing at an empty mount point."""
    try:
        return path.is_symlink() and (not path.exists() or (path.is_dir() and not any(path.iterdir())))
    except OSError:
        return True
