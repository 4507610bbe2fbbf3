"""Writing an update's result, and keeping the edits that others have made since it began."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from lookalike.data.sources.pictures import Pictures, stamp_of
from lookalike.errors import LookalikeError
from lookalike.index.encoding.choice import Asked, Encoding
from lookalike.index.encoding.records import Found, Reader, RecordCache
from lookalike.index.identify.calibration import Calibration, calibrated
from lookalike.index.items import Item, Status
from lookalike.index.storage.encoder import EncoderFiles
from lookalike.index.storage.folder import IndexStore
from lookalike.index.storage.journal import Change
from lookalike.index.storage.snapshot import Header, Snapshot, State
from lookalike.index.storage.vectors import Layout
from lookalike.index.update.kept import record_cache
from lookalike.terminal import progress_bar
from lookalike.threads import batches, map_ahead

Changes = list[tuple[Item | None, Item | None]]  # each item as it was, and as it is


@dataclass(frozen=True)
class Outcome:
    """
    Attributes:
        stays: for each row of the index, whether it is as it should be.
        items: the others that the index should hold.
        cache: gives their records, beside the index as it is at some moment.
        keeps_records: whether the records of the rows that stay still hold.
    """

    stays: np.ndarray
    items: Collection[Item]
    state: State
    encoder: EncoderFiles
    layout: Layout
    cache: Callable[[Snapshot | None], RecordCache]
    keeps_records: bool


def compact(store: IndexStore, seconds_to_wait: float = 1) -> None:
    """Writes the index anew, without its journal and without what was removed. It reads no source."""
    with store.updating(seconds_to_wait):
        with store.writing():
            store.migrated()
        header = (before := store.read_finished()).header
        encoding = replace(Encoding.choose(before, Asked()), is_provisional=False)
        cache = lambda now: record_cache(store.path, encoding, now, None)  # noqa: E731
        _rewrite(store, before, Outcome(before.holding(), (), header.state, header.encoder, header.layout, cache, True))
        with store.writing():
            store.remove_leftovers(keep_work=True)


def apply(store: IndexStore, before: Snapshot | None, outcome: Outcome) -> None:
    """Other writers wait only while it commits."""
    if not (before and _fits_the_journal(before, outcome) and _append(store, before, outcome)):
        _rewrite(store, before, outcome)
    stored = Calibration.stored(after := store.read_finished())
    if not (stored and stored.serves(after)):
        store_calibration(store, calibrated(after))


def store_calibration(store: IndexStore, calibration: Calibration) -> None:
    with store.writing():
        store.migrated()
        if (now := store.read_finished()).header.encoder.fit != calibration.fit:
            raise LookalikeError(f"{store.path} has got another model meanwhile. Run this again.")
        store.commit(replace(now.header, calibration=calibration.written(now)))


def wanted_file(item: Item, index: Snapshot) -> Found:
    """Where an item's image is read from."""
    name = str(index.path_of(item).absolute()) if item.upload else item.name
    return Found(None, name, {}, stamp_of(name, item.picture), 0, item.picture)


def _fits_the_journal(before: Snapshot, outcome: Outcome) -> bool:
    is_current = before.header.gallery is not None and before.state.recall == outcome.state.recall
    more = max(len(outcome.items), int((before.holding() & ~outcome.stays).sum()))
    return is_current and outcome.keeps_records and not before.state.has_removed and not before.has_long_journal(more)


def _append(store: IndexStore, before: Snapshot, outcome: Outcome) -> bool:
    """False if others have edited some of the same items meanwhile."""
    items, leaving = list(outcome.items), set(np.flatnonzero(before.holding() & ~outcome.stays).tolist())
    change = _with_records(items, outcome.cache(before), outcome.layout)
    with store.writing():
        now = store.read_finished()
        taken = {each for _, item in _changes(before, now) if item for each in (item.id, item.name)}
        if not leaving.isdisjoint(now.journal.left) or any({item.id, item.name} & taken for item in items):
            return False
        header = store.append(now, change._replace(dropped=sorted(leaving - {item.number for item in items})))
        header = replace(header, encoder=outcome.encoder, state=_merged(outcome.state, header, now))
        if header != now.header:
            store.commit(header)
    return True


def _rewrite(store: IndexStore, before: Snapshot | None, outcome: Outcome) -> None:
    moved_to = np.full(len(outcome.stays), -1)
    header = store.write_rows(_parts(before, outcome, moved_to), outcome.encoder, outcome.layout, outcome.state)
    if before:  # what was added meanwhile may have to be encoded, which should hold nobody up
        now = store.read_finished()
        _encode_lacking([item for _, item in _changes(before, now) if item], now, outcome)
    with store.writing():
        if before and (changes := _changes(before, now := store.read_finished())):
            change = _replayed(changes, new := store.open(header), moved_to)
            _encode_lacking(change.items, now, outcome)
            records = _with_records(change.items, outcome.cache(now), outcome.layout)
            header = store.append(new, records._replace(dropped=change.dropped))
            header = replace(header, state=_merged(outcome.state, header, now))
        store.commit(replace(header, calibration=store.read_finished().header.calibration if before else None))


def _merged(state: State, header: Header, now: Snapshot) -> State:
    precisions = sorted({*state.precisions, *(now.state.precisions if now.header.encoder == header.encoder else ())})
    changed = {"num_present": header.state.num_present, "has_removed": now.state.has_removed, "is_backup": False}
    return replace(state, precisions=precisions, **changed)  # type: ignore[arg-type]


def _parts(before: Snapshot | None, outcome: Outcome, moved_to: np.ndarray) -> Iterator[Change]:
    """All items with their records, which are made a part ahead. It fills `moved_to` with each row's new number."""
    staying, count, cache = np.flatnonzero(outcome.stays), 0, outcome.cache(before)

    def with_records(part: tuple[list[Item], bool]) -> Change:
        items, is_kept = part
        if before and is_kept and outcome.keeps_records:
            return Change(items, before.signatures.as_records([item.number for item in items]))
        return _with_records(items, cache, outcome.layout)

    kept = ((items, True) for items in batches(before.each(staying) if before else ()))
    with progress_bar() as bar:
        task = bar.add_task("Writing", total=len(staying) + len(outcome.items))
        for change in map_ahead(with_records, chain(kept, ((items, False) for items in batches(outcome.items)))):
            numbers = np.array([item.number for item in change.items])
            moved_to[numbers[numbers >= 0]] = count + np.flatnonzero(numbers >= 0)
            yield change
            bar.update(task, completed=(count := count + len(numbers)))


def _with_records(items: Sequence[Item], cache: RecordCache, layout: Layout) -> Change:
    """An item that has none cannot be searched, and waits for its image."""
    pictures, blank = [item.picture if item.has_record else b"" for item in items], bytes(layout.record_size)
    records = {b"": blank} | cache.get(list(dict.fromkeys(filter(None, pictures))))
    pairs = zip(items, pictures, strict=True)
    items = [item if picture in records else item.missing(0)._replace(has_record=False) for item, picture in pairs]
    return Change(items, [records.get(picture, blank) for picture in pictures])


def _encode_lacking(items: Sequence[Item], now: Snapshot, outcome: Outcome) -> None:
    files = [wanted_file(item, now) for item in items if item.status == Status.PRESENT]
    for _ in Reader(Pictures(now.photos)).identify_all(files, outcome.cache(now)):
        pass


def _changes(before: Snapshot, now: Snapshot) -> Changes:
    """Those that others have made meanwhile."""

    def origin(number: int) -> int:
        while number >= before.num_rows:
            number = now.journal.origins[number]
        return number

    latest = list(now.each(before.num_rows + np.flatnonzero(now.holding(start=before.num_rows))))
    left = [number for number in now.journal.left[before.num_left : now.num_left] if number < before.num_rows]
    was = dict(zip(left, before.numbered(left), strict=True))
    return [*((was.pop(origin(item.number), None), item) for item in latest), *((item, None) for item in was.values())]


def _replayed(changes: Changes, new: Snapshot, moved_to: np.ndarray) -> Change:
    """The same edits, as if they had been made right after the update."""
    items, dropped, replaced = [], [], {int(moved_to[was.number]) for was, _ in changes if was}
    for was, item in changes:
        if was and moved_to[was.number] >= 0:
            counterparts = new.numbered([moved_to[was.number]])
        else:  # the update may have found the row or the file of an item that was added meanwhile
            counterparts = [each for each in new.with_ids([item.id] if item else []) if each.number not in replaced]
        if item is None:
            dropped += [each.number for each in counterparts]
        else:
            alone = (
                item if item.is_added or was is None else item.missing(int(time.time()))
            )  # the update has dropped it
            items += [_with_edits(each, was, item) for each in counterparts] or [alone._replace(number=-1, seen=0)]
    return Change(items, (), dropped)


def _with_edits(updated: Item, was: Item | None, item: Item) -> Item:
    """The `updated` item, with the edits that have made `item` of `was`."""
    if item.status == Status.REMOVED:
        return updated.removed()
    if was is None or was.status == Status.REMOVED or (was.name, was.digest) != (item.name, item.digest):
        is_given_again = True
        if not item.upload:
            updated = updated._replace(name=item.name, digest=item.digest, stamp=item.stamp, upload=b"")
    else:
        is_given_again = item.status != was.status or item.is_added != was.is_added
    if item.upload and not item.is_upload_seen:
        updated, is_given_again = updated._replace(upload=item.upload, is_upload_seen=False), True
    if is_given_again:
        updated = updated._replace(status=Status.PRESENT, is_added=True, has_record=True, missing_since=0)
    edits = {column: edit.values for column, edit in item.edits.items() if edit.is_new}
    is_fresh = was is None or any(column not in item.edits for column in was.edits)  # it was removed, and added again
    return (updated._replace(edits={}) if was and is_fresh else updated).edited(edits)
