"""What a source holds now, beside what the index has seen of it. Only what differs is kept, and that on disk."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lookalike.data.sources.photo_list import Photo
from lookalike.data.sources.pictures import OutOfReach
from lookalike.data.sources.source import Source
from lookalike.data.sources.stream import Stream, stamps_of
from lookalike.images.decode import UnreadableImage
from lookalike.index.items import LABEL, Item, Status, short_hash
from lookalike.index.storage.catalogue import Catalogue
from lookalike.index.storage.snapshot import Snapshot
from lookalike.index.update.plan import Found
from lookalike.spool import Spool
from lookalike.terminal import progress_bar
from lookalike.threads import batches


@dataclass(frozen=True)
class Scan:
    """Arrays have a place for each row of the index.

    Attributes:
        changed: each file that is new or not as it was, with the item of its id and name, if there is one.
        is_unchanged: whether the source says just what it said before.
        is_met: whether there is a file of that name.
        failures: by name, why a listed file cannot be looked at.
        out_of_reach: by the names of items that stay as they are, the link, folder or file that is away.
        columns: with `skipped` and `remarks`, as in `Stream`.
    """

    changed: Spool[tuple[Found, Item | None]]
    is_unchanged: np.ndarray
    is_met: np.ndarray
    failures: Mapping[str, UnreadableImage]
    out_of_reach: Mapping[str, str]
    columns: Collection[str]
    skipped: Mapping[str, str]
    remarks: Sequence[str]


def scan(source: Source, index: Path, before: Snapshot | None, *, again: np.ndarray, force: bool, forget: bool) -> Scan:
    """Reads no picture. The rows in `again` count as changed in any case."""
    stream = Stream(source)
    changed, failures = Spool[tuple[Found, Item | None]](index), {}
    is_unchanged, is_met = np.zeros((2, before.num_rows if before else 0), bool)
    numbers, hashes = _seen(before, again)
    with progress_bar() as bar:
        task = bar.add_task("Looking for changes", total=None)
        for photos, is_listed in _photos(stream, None if forget else before):
            files = []
            for photo, stamp in zip(photos, stamps_of(photos, source.pictures), strict=True):
                if isinstance(stamp, UnreadableImage):
                    failures[photo.name] = stamp
                else:
                    files.append(as_found(photo, stamp, is_listed))
            now = np.array([file.seen for file in files], np.int64)
            is_known = hashes[places := hashes[:-1].searchsorted(now)] == now
            is_unchanged[numbers[places[is_known]]] = True
            others = [file for file, known in zip(files, is_known.tolist(), strict=True) if not known]
            namesakes = before.named([file.name for file in others]) if before and others else []
            is_met[[item.number for item in namesakes]] = True
            changed.extend(_beside_their_items(others, namesakes))
            bar.advance(task, len(photos))
    is_met |= is_unchanged
    unmet = before.each(np.flatnonzero(before.holds() & ~is_met)) if before and not force else ()
    hidden = [item.name for item in unmet if not item.missing_since and not item.upload]
    out_of_reach = stream.obstacles(name for name in hidden if source.types is None or name in failures)
    out_of_reach |= {name: name for name in hidden if isinstance(failures.get(name), OutOfReach)}
    return Scan(changed, is_unchanged, is_met, failures, out_of_reach, stream.columns, stream.skipped, stream.remarks)


def _seen(before: Snapshot | None, again: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows in the order of their `seen`, and those. One more at the end matches no file."""
    hashes = np.zeros(before.num_rows + 1 if before else 1, np.int64)
    if before:
        hashes[:-1] = np.concatenate([before.catalogue.seen(), before.journal.catalogue.seen()])[: before.num_rows]
        hashes[:-1][~before.holds()] = hashes[again] = 0
    numbers = np.append(hashes[:-1].argsort(), len(hashes) - 1)
    return numbers, hashes[numbers]


def _photos(stream: Stream, before: Snapshot | None) -> Iterator[tuple[Sequence[Photo], bool]]:
    """The source's own, and then the added ones that it does not list."""
    edited = before.each(before.rows(Catalogue.edited)) if before else ()
    added = {item.name: item.key for item in edited if item.is_added and item.digest}
    for photos in stream:
        for photo in photos if added else ():
            added.pop(photo.name, None)
        yield photos, True
    for names in batches(added):
        yield [Photo(name, key=added[name]) for name in names], False


def as_found(photo: Photo, stamp: int, is_listed: bool = True) -> Found:
    cells = {LABEL: photo.labels, **photo.fields} if photo.labels else photo.fields
    seen = short_hash(ascii((photo.key, photo.name, stamp, cells, is_listed)).encode())
    return Found(photo.key, photo.name, cells, stamp, seen, photo.digest, is_listed)


def _beside_their_items(files: Sequence[Found], items: Sequence[Item]) -> list[tuple[Found, Item | None]]:
    """A file whose stamp is known has its digest too."""
    digests = {item.stamp: item.digest for item in items}
    latest_last = sorted(items, key=lambda item: (not item.missing_since, item.status != Status.AWAY))
    own = {(item.key, item.name): item for item in latest_last}
    return [
        (
            file._replace(digest=digests[file.stamp]) if file.stamp in digests and not file.digest else file,
            own.get((file.key, file.name)),
        )
        for file in files
    ]


def is_from_elsewhere(item: Item) -> bool:
    return item.is_added and os.path.isabs(item.name)  # noqa: PTH117
