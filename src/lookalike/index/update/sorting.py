"""From a scan to what the index should hold. Most files are as they were, or plainly new. The plan decides the rest."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import tee
from pathlib import Path

import numpy as np

from lookalike.data.sources.pictures import Absent, Pictures
from lookalike.data.sources.source import Source
from lookalike.duplicates.comparison import are_copies, load_for_comparing
from lookalike.images.decode import UnreadableImage
from lookalike.index.items import Item, Status
from lookalike.index.storage.snapshot import Snapshot
from lookalike.index.update.cache import EmbeddingCache, identified
from lookalike.index.update.plan import Circumstances, Found, Plan, arrival, plan, refreshed
from lookalike.index.update.scan import Scan, is_from_elsewhere
from lookalike.spool import Spool
from lookalike.terminal import progress_bar
from lookalike.threads import batches

_SAME_PICTURE = 0.7  # as `lookalike duplicates` takes it


@dataclass(frozen=True)
class Sorted:
    """
    Attributes:
        stays: for each row of the index, whether it is as it should be.
        plain: items that are new, or whose files have only been touched or described anew.
        planned_for: the items that went into the `plan`.
        num_arrived: how many of `plain` were not searched before.
    """

    stays: np.ndarray
    plain: Spool[Item]
    planned_for: Sequence[Item]
    plan: Plan
    failures: Mapping[str, UnreadableImage]
    num_arrived: int
    num_encoded: int

    def planned(self) -> list[Item]:
        return [item for item in self.plan.items if item.number < 0 or not self.stays[item.number]]

    def items(self) -> Iterator[Item]:
        """All but those that stay."""
        replanned = {item.number for item in self.planned_for}
        yield from (item for item in self.plain if item.number not in replanned)
        yield from self.planned()


def sort_out(
    source: Source,
    before: Snapshot | None,
    found: Scan,
    cache: EmbeddingCache,
    given: Circumstances,
    *,
    force: bool,
    forget: bool,
) -> Sorted:
    """With `forget`, items are taken as if nothing had been told of them."""
    plain, others, failures = Spool[Item](cache.index), Spool[Found](cache.index), dict(found.failures)
    stays, is_settled = found.is_unchanged.copy(), found.is_unchanged.copy()
    num_arrived = num_encoded = 0
    files, olds = tee(found.changed)
    with progress_bar() as bar:
        task = bar.add_task("Encoding", total=len(found.changed))
        for part in identified((file for file, _ in files), source.pictures, cache):
            items, unsettled = [], []
            for file, (_, old) in zip(part.files, olds, strict=False):
                if not file.digest:
                    continue
                if before is None:
                    items.append(arrival(file, 0))
                elif old and old.digest == file.digest and not old.home and not (forget and old.is_edited):
                    is_settled[old.number], stays[old.number] = True, (item := refreshed(old, file, given)) == old
                    items += [] if stays[old.number] else [item]
                    num_arrived += old.status == Status.AWAY
                else:
                    unsettled.append(file)
            plain.extend(items)
            others.extend(unsettled)
            failures |= part.failures
            num_encoded += part.num_encoded
            bar.advance(task, len(part.files))
    if before is None:
        return Sorted(stays, plain, (), Plan((), ()), failures, len(plain), num_encoded)

    loose = list(before.each(np.flatnonzero(before.holds() & ~is_settled)))
    stays[[item.number for item in loose if item.name in found.out_of_reach and not item.missing_since]] = True
    loose = [item for item in loose if not stays[item.number]]
    names, digests = {name for item in loose for name in (item.id, item.name)}, {item.digest for item in loose}
    twins = [item for item in (plain if loose else ()) if item.digest in digests]
    twins += [item for part in batches(digests) for item in before.showing(part) if stays[item.number]]
    contested = []
    for some in others.parts():
        is_contested = [file.id in names or file.name in names or file.digest in digests for file in some]
        contested += [file for file, flag in zip(some, is_contested, strict=True) if flag]
        new = [file for file, flag in zip(some, is_contested, strict=True) if not flag and file.is_listed]
        plain.extend([arrival(file, given.now) for file in new])
        num_arrived += len(new)

    items = [_untold(item) for item in loose if item.digest and item.status != Status.REMOVED] if forget else loose
    given = replace(
        given,
        unreadable={name for name, error in failures.items() if not isinstance(error, Absent)},
        from_elsewhere={item.name for item in items if is_from_elsewhere(item) and not force},
        saved_again=set(_saved_again(items, contested, source.pictures)),
        left_behind=set(_left_behind(items, before, source.pictures)),
        uploaded_later=set(_uploaded_later(items, contested, before, source.pictures, given.changed_at)),
    )
    decided = plan(items, contested, twins, given)
    was = {item.number: item for item in (*loose, *(twin for twin in twins if stays[twin.number]))}
    stays[list(was)] = False
    stays[[item.number for item in decided.items if was.get(item.number) == item]] = True
    return Sorted(stays, plain, [*loose, *twins], decided, failures, num_arrived, num_encoded)


def _untold(item: Item) -> Item:
    return item._replace(
        told={}, told_since=0, is_added=False, upload=b"", home=None, has_record=item.has_record and not item.upload
    )


def _saved_again(items: Sequence[Item], files: Sequence[Found], pictures: Pictures) -> Iterator[str]:
    """A photo was saved again, and its old file kept under another name. That is no move, as their pixels show."""
    now, places = {file.name: file.digest for file in files}, {file.digest: file.name for file in files}
    known = {item.digest for item in items}
    for item in items:
        if (
            item.is_edited
            and item.digest in places
            and now.get(item.name, item.digest) not in known
            and pictures.is_local(item.name)
        ):
            with suppress(UnreadableImage):
                pair = (load_for_comparing(Path(pictures.locate(name))) for name in (item.name, places[item.digest]))
                if are_copies(next(pair), next(pair), _SAME_PICTURE):
                    yield item.name


def _uploaded_later(
    items: Sequence[Item], files: Sequence[Found], before: Snapshot, pictures: Pictures, table_changed_at: float
) -> Iterator[str]:
    """An upload gives way only to a later change: of its item's file, or of the table that now names another."""
    now = {file.id: file.name for file in files}
    for item in (item for item in items if item.upload and item.id in now):
        with suppress(OSError):
            is_same_file = now[item.id] == item.name and pictures.is_local(item.name)
            changed_at = Path(pictures.locate(item.name)).stat().st_ctime if is_same_file else table_changed_at
            if before.path_of(item).stat().st_mtime > changed_at:
                yield item.id


def _left_behind(items: Sequence[Item], before: Snapshot, pictures: Pictures) -> Iterator[str]:
    """In another folder, a file of the same name is another photo, as long as the first is where it was."""
    if isinstance(pictures.root, Path) and before.photos != pictures.root.resolve():
        edited = [item for item in items if item.is_edited]
        stamps = Pictures(before.photos).stamps([item.name for item in edited])
        yield from (item.name for item, stamp in zip(edited, stamps, strict=True) if stamp == item.stamp)
