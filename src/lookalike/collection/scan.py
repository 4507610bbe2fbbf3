"""What the photos' folder holds now."""

import functools
import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import numpy as np

from lookalike.collection.catalogue import Catalogue, joined_labels
from lookalike.collection.rows import DIGEST_LENGTH
from lookalike.data.folders import read_folder
from lookalike.data.images import UnreadableImage, check_file_size, why_unreadable
from lookalike.data.manifest import read_manifest
from lookalike.data.photo_list import PhotoList
from lookalike.data.records import Records, name_array
from lookalike.errors import LookalikeError
from lookalike.files import file_digest
from lookalike.terminal import progress_bar


@dataclass
class Scan:
    """One row for each photo. `digests` are empty for files that cannot be read."""

    records: Records
    labels: np.ndarray
    stamps: np.ndarray
    digests: np.ndarray
    skipped: dict[str, str]
    out_of_reach: Counter[str] = field(default_factory=Counter)  # indexed photos that stay, by the link or folder

    def skip(self, photo: int, reason: str) -> None:
        self.digests[photo] = b""
        self.skipped[self.records.name(photo)] = reason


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


def content_digest(path: Path) -> bytes:
    return file_digest(path)[:DIGEST_LENGTH].encode()


def scan(listed: PhotoList, before: Catalogue | None, *, is_folder: bool, force: bool) -> Scan:
    """Only files whose size or times have changed are read. Photos on a drive that is away keep their rows."""
    row_before = {os.fsdecode(name): row for row, name in enumerate(before.names.tolist())} if before else {}
    labels = {name: joined_labels(photo.labels) for name, photo in listed.photos.items()}
    unlisted = [name for name in row_before if name not in labels] if is_folder else []
    obstacle = functools.partial(_obstacle, listed, {})
    if before and not force:
        labels |= {name: os.fsdecode(before.labels[row_before[name]]) for name in unlisted if obstacle(name)}

    records = Records.of(listed.root, list(labels), as_viewed=True)
    stamps, digests = np.zeros((len(records), 3), np.int64), np.zeros(len(records), f"S{DIGEST_LENGTH}")
    found = Scan(records, name_array(labels.values()), stamps, digests, dict(listed.skipped))
    with progress_bar() as bar:
        for photo, name in enumerate(bar.track(labels, description="Looking for changes")):
            path, row = listed.root / name, row_before.get(name)
            try:
                stat = path.stat()
                check_file_size(path, stat.st_size)
                stamps[photo] = stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
                if before and row is not None and (before.stamps[row] == stamps[photo]).all():
                    digests[photo] = before.digests[row]
                else:
                    digests[photo] = content_digest(path)
            except (UnreadableImage, OSError) as error:
                if before and row is not None and not force and (place := obstacle(name)):
                    stamps[photo], digests[photo] = before.stamps[row], before.digests[row]
                    found.out_of_reach[place] += 1
                else:
                    found.skip(photo, why_unreadable(error))
    return found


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
