"""From a scan to what the index should hold. Most files are as they were, or plainly new. The plan decides the rest."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, repeat, tee
from pathlib import Path

import numpy as np

from lookalike.data.sources.pictures import Absent, Pictures
from lookalike.images.decode import UnreadableImage
from lookalike.index.encoding.records import Found, Reader, RecordCache
from lookalike.index.items import Item, Status
from lookalike.index.storage.snapshot import Snapshot
from lookalike.index.update.plan import Circumstances, arrival, plan, refreshed
from lookalike.index.update.scan import Scan
from lookalike.spool import Spool
from lookalike.threads import batches


@dataclass(frozen=True)
class Sorted:
    """
    Attributes:
        stays: for each row of the index, whether it is as it should be.
        plain: items without edits that are new, or whose files have only been touched or described anew.
        planned_for: the items that went into the plan, which made `planned` of them.
        num_arrived: how many of `plain` were not searched before.
    """

    stays: np.ndarray
    plain: Spool[Item]
    planned_for: Sequence[Item]
    planned: Sequence[Item]
    failures: Mapping[str, UnreadableImage]
    num_arrived: int
    num_encoded: int

    def __len__(self) -> int:
        return len(self.plain) + len(self._replanned())

    def __iter__(self) -> Iterator[Item]:
        """All items but those that stay."""
        return chain(self.plain, self._replanned())

    def _replanned(self) -> list[Item]:
        return [item for item in self.planned if item.number < 0 or not self.stays[item.number]]


def with_items(files: Iterable[Found], before: Snapshot | None) -> Iterator[tuple[Found, Item | None]]:
    """Each file with the item of its id and name, if there is one. A file whose stamp is known gets its digest."""
    for part in batches(files):
        if not (items := before.named([file.name for file in part]) if before else []):
            yield from zip(part, repeat(None))
            continue
        digests = {item.stamp: item.digest for item in items}
        latest_last = sorted(items, key=lambda item: (not item.missing_since, item.status != Status.AWAY))
        own = {(item.key, item.name): item for item in latest_last}
        for file in part:
            is_known = not file.digest and file.stamp in digests
            yield file._replace(digest=digests[file.stamp]) if is_known else file, own.get((file.key, file.name))


def sort_out(
    before: Snapshot | None,
    found: Scan,
    reader: Reader,
    cache: RecordCache,
    given: Circumstances,
    out_of_reach: Collection[str],
    *,
    force: bool,
    forget: bool,
) -> Sorted:
    """The items of the names `out_of_reach` stay as they are. With `forget`, items are taken as if without edits."""
    scratch = found.changed.folder
    plain, others, failures = Spool[Item](scratch, Item), Spool[Found](scratch, Found), dict(found.failures)
    stays, is_settled = found.is_unchanged.copy(), found.is_unchanged.copy()
    num_arrived = num_encoded = 0
    files, olds = tee(with_items(found.files(), before))
    for part in reader.identify_showing("Encoding", (file for file, _ in files), found.num_changed, cache):
        items, unsettled = [], []
        for file, (_, old) in zip(part.files, olds, strict=False):
            if file.digest and before is None:
                items.append(arrival(file, 0))
            elif file.digest and old and old.digest == file.digest and not old.is_edited:
                is_settled[old.number], stays[old.number] = True, (item := refreshed(old, file, given)) == old
                items += [] if stays[old.number] else [item]
                num_arrived += old.status == Status.AWAY
            elif file.digest:
                unsettled.append(file)
        plain.extend(items)
        others.extend(unsettled)
        failures |= part.failures
        num_encoded += part.num_encoded
    if before is None:
        return Sorted(stays, plain, (), (), failures, len(plain), num_encoded)

    loose = list(before.each(np.flatnonzero(before.holding() & ~is_settled)))
    is_hidden = [
        item.name in out_of_reach and not item.missing_since and not (forget and item.is_edited) for item in loose
    ]
    stays[[item.number for item, hidden in zip(loose, is_hidden, strict=True) if hidden]] = True
    loose = [item for item in loose if not stays[item.number]]
    claimed = {claim for item in loose for claim in (item.id, item.name, item.digest)}
    contested = []
    for some in others.parts():
        is_contested = [not claimed.isdisjoint((file.id, file.name, file.digest)) for file in some]
        contested += [file for file, flag in zip(some, is_contested, strict=True) if flag]
        new = [file for file, flag in zip(some, is_contested, strict=True) if not flag and file.is_listed]
        plain.extend([arrival(file, given.now) for file in new])
        num_arrived += len(new)

    items = [_unedited(item) for item in loose if item.digest and item.status != Status.REMOVED] if forget else loose
    given = replace(
        given,
        unreadable={name for name, error in failures.items() if not isinstance(error, Absent)},
        from_elsewhere={item.name for item in items if is_from_elsewhere(item) and not force},
        saved_again=set(_saved_again(items, contested, reader.pictures)),
    )
    planned, was = plan(items, contested, given), {item.number: item for item in loose}
    stays[[item.number for item in planned if was.get(item.number) == item]] = True
    return Sorted(stays, plain, loose, planned, failures, num_arrived, num_encoded)


def is_from_elsewhere(item: Item) -> bool:
    return item.is_added and os.path.isabs(item.name)  # noqa: PTH117


def _unedited(item: Item) -> Item:
    has_record = item.has_record and not item.upload
    return item._replace(edits={}, is_added=False, upload=b"", is_upload_seen=False, has_record=has_record)


def _saved_again(items: Sequence[Item], files: Sequence[Found], pictures: Pictures) -> Iterator[str]:
    """A photo was saved again, and its old file kept under another name. That is no move, as their pixels show."""
    now, places = {file.name: file.digest for file in files}, {file.digest: file.name for file in files}
    known = {item.digest for item in items}
    for item in items:
        is_doubtful = item.is_edited and item.digest in places and now.get(item.name, item.digest) not in known
        if is_doubtful and not item.key and pictures.is_local(item.name):
            from lookalike.duplicates.comparison import SAME_PICTURE, are_copies, load_for_comparing

            with suppress(UnreadableImage):
                pair = (load_for_comparing(Path(pictures.locate(name))) for name in (item.name, places[item.digest]))
                if are_copies(next(pair), next(pair), SAME_PICTURE):
                    yield item.name
