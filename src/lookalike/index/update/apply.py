"""Writing an update's result, and keeping what others have changed since it began."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from lookalike.data.sources.pictures import Pictures, stamp_of
from lookalike.index.items import Item, Status, overruled
from lookalike.index.storage.encoder import exported, write_encoder
from lookalike.index.storage.folder import IndexStore
from lookalike.index.storage.journal import Change
from lookalike.index.storage.snapshot import Header, Snapshot, State
from lookalike.index.update.cache import EmbeddingCache, identified
from lookalike.index.update.plan import Found
from lookalike.terminal import progress_bar
from lookalike.threads import batches

# Each opening reads the journal row by row. Past this, the rows are written anew.
_JOURNAL_SHARE, _JOURNAL_ROWS = 0.05, (1000, 20_000)


@dataclass(frozen=True)
class Outcome:
    """
    Attributes:
        stays: for each row of the index, whether it is as it should be.
        items: gives the other items that the index should hold.
    """

    stays: np.ndarray
    items: Callable[[], Iterable[Item]]
    num_items: int
    state: State


def apply(store: IndexStore, before: Snapshot | None, outcome: Outcome, cache: EmbeddingCache) -> list[str]:
    """Other writers wait only while it commits. Returns notes for the user."""
    encoding = cache.encoding
    encoder = encoding.stored or write_encoder(store.path, encoding.checkpoint, encoding.given, encoding.num_bytes)
    encoder, notes = exported(
        store.path, encoder, encoding.load, None if before is None or encoding.is_new_network else before.header.encoder
    )
    if before and encoding.stored and _fits_the_journal(before, outcome):
        items = list(outcome.items())
        leaving = set(np.flatnonzero(before.holds() & ~outcome.stays).tolist())
        dropped = sorted(leaving - {item.number for item in items})
        change = _with_records(items, cache, before.header.layout.record_size)._replace(dropped=dropped)
        with store.writing():
            now = store.read_finished()
            meanwhile = [item for _, item in _changes(before, now) if item]
            taken = {item.id for item in meanwhile} | {item.name for item in meanwhile}
            if leaving.isdisjoint(now.journal.left) and not any({item.id, item.name} & taken for item in items):
                header = store.append(now, change)
                if (
                    header := replace(header, encoder=encoder, state=_merged(outcome.state, header, now))
                ) != now.header:
                    store.commit(header)
                return notes

    layout, moved_to = (
        before.header.layout if before and encoding.stored else encoding.layout,
        np.full(len(outcome.stays), -1),
    )
    header = store.write_rows(
        _parts(before, outcome, cache, layout.record_size, moved_to), encoder, layout, outcome.state
    )
    if before:  # what was added meanwhile may have to be encoded, which should hold nobody up
        now = store.read_finished()
        _encode_lacking([item for _, item in _changes(before, now) if item], now, cache)
    with store.writing():
        if before and (changes := _changes(before, now := store.read_finished())):
            change = _carried_over(changes, new := store.open(header), moved_to)
            _encode_lacking(change.items, now, cache)
            header = store.append(
                new, _with_records(change.items, cache.over(now), layout.record_size)._replace(dropped=change.dropped)
            )
            header = replace(header, state=_merged(outcome.state, header, now))
        store.commit(header)
    return notes


def wanted_file(item: Item, index: Snapshot) -> Found:
    """Where an item's picture is read from."""
    name = str(index.path_of(item).absolute()) if item.upload else item.name
    return Found(None, name, {}, stamp_of(name, item.picture), 0, item.picture)


def _fits_the_journal(before: Snapshot, outcome: Outcome) -> bool:
    rows = outcome.num_items + before.num_rows - before.catalogue.count + int((before.holds() & ~outcome.stays).sum())
    return not before.state.has_removed and rows <= np.clip(_JOURNAL_SHARE * before.num_rows, *_JOURNAL_ROWS)


def _merged(state: State, header: Header, now: Snapshot) -> State:
    precisions = sorted({*state.precisions, *(now.state.precisions if now.header.encoder == header.encoder else ())})
    return replace(
        state, precisions=precisions, num_present=header.state.num_present, has_removed=now.state.has_removed
    )


def _parts(
    before: Snapshot | None, outcome: Outcome, cache: EmbeddingCache, size: int, moved_to: np.ndarray
) -> Iterator[Change]:
    """All items with their records. It fills `moved_to` with each earlier row's new number."""
    staying, count = np.flatnonzero(outcome.stays), 0
    kept = ((items, True) for items in batches(before.each(staying) if before else ()))
    with progress_bar() as bar:
        task = bar.add_task("Writing", total=len(staying) + outcome.num_items)
        for items, is_kept in chain(kept, ((items, False) for items in batches(outcome.items()))):
            numbers = np.array([item.number for item in items])
            moved_to[numbers[numbers >= 0]] = count + np.flatnonzero(numbers >= 0)
            if before and is_kept and cache.encoding.stored:
                yield Change(items, before.records.read(numbers.tolist()))
            else:
                yield _with_records(items, cache, size)
            bar.update(task, completed=(count := count + len(items)))


def _with_records(items: Sequence[Item], cache: EmbeddingCache, size: int) -> Change:
    """An item that has none cannot be searched, and waits for its picture."""
    records, blank = cache.get(list({item.picture: None for item in items if item.has_record})), bytes(size)
    items = [
        item.missing(0)._replace(has_record=False) if item.has_record and item.picture not in records else item
        for item in items
    ]
    return Change(items, [records[item.picture] if item.has_record else blank for item in items])


def _encode_lacking(items: Sequence[Item], now: Snapshot, cache: EmbeddingCache) -> None:
    files = [wanted_file(item, now) for item in items if item.status == Status.PRESENT]
    for _ in identified(files, Pictures(now.photos), cache.over(now)):
        pass


def _changes(before: Snapshot, now: Snapshot) -> list[tuple[Item | None, Item | None]]:
    """Each item that others have changed meanwhile: as it was, and as it is."""

    def origin(number: int) -> int:
        while number >= before.num_rows:
            number = now.journal.origins[number]
        return number

    latest = list(now.each(before.num_rows + np.flatnonzero(now.holds()[before.num_rows :])))
    left = [number for number in now.journal.left[before.num_left : now.num_left] if number < before.num_rows]
    was = dict(zip(left, before.numbered(left), strict=True))
    return [*((was.pop(origin(item.number), None), item) for item in latest), *((item, None) for item in was.values())]


def _carried_over(changes: Sequence[tuple[Item | None, Item | None]], new: Snapshot, moved_to: np.ndarray) -> Change:
    """The same changes for the updated index. The next update looks at these items again."""
    items, dropped = [], set()
    replaced = {int(moved_to[was.number]) for was, _ in changes if was}
    for was, item in changes:
        number = int(moved_to[was.number]) if was else -1
        if item is None:
            dropped.add(number)
            continue
        if was and number >= 0 and (was.name, was.picture, was.status) == (item.name, item.picture, item.status):
            (updated,) = new.numbered([number])
            told = overruled(
                updated.told, {name: said for name, said in item.told.items() if said != was.told.get(name)}
            )
            item = updated._replace(told=told, told_since=item.told_since, is_added=item.is_added)
        elif was and number >= 0 and item.status == Status.REMOVED:
            item = new.numbered([number])[0].removed()
        else:  # the update may have found its file too
            for rival in new.with_ids([item.id]):
                if (
                    not rival.is_edited
                    and rival.number not in replaced
                    and (rival.name == item.name or not item.digest)
                ):
                    dropped.add(rival.number)
                    item = item if item.status == Status.REMOVED else item._replace(cells=rival.cells)
        items.append(item._replace(number=number, seen=0))
    return Change(items, (), sorted(dropped - {-1}))
