"""What the photos' folder holds now."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lookalike.collection.catalogue import Catalogue
from lookalike.data.images import UnreadableImage, check_file_size, why_unreadable
from lookalike.data.manifest import read_folder, read_manifest
from lookalike.data.records import Records
from lookalike.errors import LookalikeError
from lookalike.files import file_digest
from lookalike.terminal import progress_bar

DIGEST_LENGTH = 32


@dataclass(frozen=True)
class Scan:
    records: Records
    stamps: np.ndarray
    digests: np.ndarray  # empty where the file cannot be opened
    skipped: dict[str, str]


def list_photos(photos: Path) -> Records:
    if not photos.exists():
        raise LookalikeError(f"{photos} does not exist. Check the path, and that its drive is mounted.")
    listed = read_folder(photos) if photos.is_dir() else read_manifest(photos)
    return Records.of(
        listed.root, list(listed.photos), [photo.label for photo in listed.photos.values()], as_viewed=True
    )


def content_digest(path: Path) -> bytes:
    return file_digest(path)[:DIGEST_LENGTH].encode()


def scan(records: Records, before: Catalogue | None) -> Scan:
    """Only files whose size or times have changed are read."""
    row_before = {name: row for row, name in enumerate(before.names.tolist())} if before else {}
    stamps, digests = np.zeros((len(records), 3), np.int64), np.zeros(len(records), f"S{DIGEST_LENGTH}")
    skipped = {}
    with progress_bar() as bar:
        for photo in bar.track(range(len(records)), description="Looking for changes"):
            path = records.root / records.name(photo)
            try:
                stat = path.stat()
                check_file_size(path, stat.st_size)
                stamps[photo] = stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
                row = row_before.get(records.names[photo])
                if before and row is not None and (before.stamps[row] == stamps[photo]).all():
                    digests[photo] = before.digests[row]
                else:
                    digests[photo] = content_digest(path)
            except (UnreadableImage, OSError) as error:
                skipped[records.name(photo)] = why_unreadable(error)
    return Scan(records, stamps, digests, skipped)
