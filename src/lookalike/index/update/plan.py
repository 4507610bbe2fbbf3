"""What becomes of the items whose files have changed. This reads and writes nothing: it takes values, and gives one.

An item goes with its id if it has one, or else with its picture, or else with its name. Where that leaves a choice
that matters, the item waits as away, with all that it was told.
"""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from lookalike.data.sources.table import plain
from lookalike.index.filters import typed
from lookalike.index.items import Cells, Item, Status, Told, cell

DAYS_KEPT = 30  # for so long, a picture of which nothing was told comes back without being encoded
_CLOCK_STEP = 0.01  # a file's times lag by up to so many seconds
_MOST_FOLDERS_COMPARED = 4

Value = TypeVar("Value")


class Found(NamedTuple):
    """A file as it is now, and what its source says of it. An added photo's file need not be listed."""

    key: str | None
    name: str
    cells: Cells
    stamp: int
    seen: int
    digest: bytes = b""  # empty until it has been read
    is_listed: bool = True

    @property
    def id(self) -> str:
        return self.key or self.name


@dataclass(frozen=True)
class Circumstances:
    """
    Attributes:
        now: in microseconds since 1970.
        columns: those that the table has, in `plain` spelling.
        changed_at: when the table was changed, in seconds since 1970.
        unreadable: names whose files are there, and cannot be read.
        from_elsewhere: names of added photos outside the folder. Nothing lists them, so they stay if their files go.
        saved_again: names that now hold the same picture in other bytes.
        left_behind: names whose files still lie in the photos' former folder.
        uploaded_later: ids whose upload is later than the last change of their file.
    """

    now: int = 0
    columns: Collection[str] = ()
    changed_at: float = 0.0
    unreadable: Collection[str] = ()
    from_elsewhere: Collection[str] = ()
    saved_again: Collection[str] = ()
    left_behind: Collection[str] = ()
    uploaded_later: Collection[str] = ()


@dataclass(frozen=True)
class Plan:
    """
    Attributes:
        items: all that the items, the files and the twins become. An item that is not among them is dropped.
        doubts: for each item whose move is ambiguous, its id and the names of the files that may be its.
    """

    items: tuple[Item, ...]
    doubts: tuple[tuple[str, tuple[str, ...]], ...]


def plan(items: Sequence[Item], files: Sequence[Found], twins: Sequence[Item], given: Circumstances) -> Plan:
    """
    Args:
        items: those whose files are not as they were.
        files: the new and changed files that share an id, a name or a picture with one of them.
        twins: the items that are in place, and share a picture with one of them.
    """
    in_place = {twin.digest for twin in twins if twin.status == Status.PRESENT}
    pairs, unmatched, new = _match(items, files, in_place, given)
    placed = [refreshed(item, file, given) for item, file in pairs]
    placed += [*(arrival(file, given.now) for file in new if file.is_listed), *twins]
    by_picture, waiting, doubts = _grouped(placed, lambda item: item.digest), [], []
    for digest, rivals in _grouped(unmatched, lambda item: item.digest).items():
        copies = by_picture[digest]
        free = [copy for copy in copies if not copy.is_edited]
        if (owner := _sole_owner(rivals)) and len(heirs := [copy for copy in free if _is_later_copy(copy, owner)]) == 1:
            copies[copies.index(heirs[0])] = _standing_in(owner, heirs[0], given)
            continue
        is_contested = any(item.is_edited and item.status != Status.REMOVED for item in rivals)
        for item in rivals:
            is_old = 0 < item.missing_since < given.now / 1e6 - DAYS_KEPT * 86_400
            if item.is_edited or is_contested or not (copies or is_old or _has_removed(rivals)):
                waiting.append(_without_file(item, given))
            choices = [
                copy for copy in free if _may_be(item, copy) and (item.status != Status.REMOVED or copy.number < 0)
            ]
            if item.is_edited and choices and not item.upload:
                doubts.append((item.id, tuple(copy.name for copy in choices)))
    return Plan((*(item for group in by_picture.values() for item in group), *waiting), tuple(doubts))


def arrival(file: Found, born: int) -> Item:
    return Item(file.key, file.name, file.digest, file.cells, file.stamp, file.seen, born=born)


def refreshed(item: Item, file: Found, given: Circumstances) -> Item:
    """The item at this file. For each column and the picture, the later of the user's word and the source's wins."""
    seen = 0 if (home := None if item.home == file.name else item.home) else file.seen
    item = item._replace(
        key=file.key or (item.key if item.upload else None),
        name=file.name,
        digest=file.digest,
        stamp=file.stamp,
        seen=seen,
        missing_since=0,
        home=home,
        upload=item.upload if item.digest in (b"", file.digest) or item.id in given.uploaded_later else b"",
    )
    if item.status == Status.REMOVED:
        return item
    told = {column: _holding(column, said, file, given) for column, said in item.told.items()}
    kept = {column: said for column, said in told.items() if said}
    return item._replace(cells=file.cells, told=kept, status=Status.PRESENT, has_record=True)


def _holding(column: str, said: Told, file: Found, given: Circumstances) -> Told | None:
    if not file.is_listed or (name := plain(column)) not in given.columns:
        return said
    listed = cell(file.cells, column)
    if said.over is None or said.at > given.changed_at + _CLOCK_STEP:
        return said._replace(over=listed)
    return said if {typed(name, text) for text in listed} == {typed(name, text) for text in said.over} else None


def _sole_owner(rivals: Sequence[Item]) -> Item | None:
    """Of items of one picture: the one that was told something, if all others are only later copies of it."""
    owner = next((item for item in rivals if item.is_edited and item.status != Status.REMOVED), None)
    return owner if owner and all(item is owner or _is_later_copy(item, owner) for item in rivals) else None


def _is_later_copy(item: Item, owner: Item) -> bool:
    return not item.is_edited and item.born > owner.told_since and _may_be(owner, item)


def _standing_in(item: Item, copy: Item, given: Circumstances) -> Item:
    file = Found(copy.key, copy.name, copy.cells, copy.stamp, copy.seen, copy.digest)
    return refreshed(item._replace(home=item.home or item.name), file, given)


def _without_file(item: Item, given: Circumstances) -> Item:
    if item.upload or (item.name in given.from_elsewhere and item.status == Status.PRESENT):
        return item._replace(seen=0)
    return item.missing(0 if item.name in given.unreadable else given.now // 10**6)


def _has_removed(items: Iterable[Item]) -> bool:
    return any(item.status == Status.REMOVED for item in items)


def _may_be(item: Item, file: Found | Item) -> bool:
    """Two ids are two items, whatever their pictures."""
    return item.key is None or file.key is None or item.key == file.key


Pairs = list[tuple[Item, Found]]


def _match(
    items: Sequence[Item], files: Sequence[Found], in_place: Collection[bytes], given: Circumstances
) -> tuple[Pairs, list[Item], list[Found]]:
    """The pairs, and the items and files that are left over. The surer evidence goes first."""
    pairs: Pairs = []
    left_items, left_files = list(items), list(files)

    def take(found: Pairs) -> None:
        pairs.extend(found)
        taken = {id(each) for pair in found for each in pair}
        left_items[:] = [item for item in left_items if id(item) not in taken]
        left_files[:] = [file for file in left_files if id(file) not in taken]

    def by(key: Callable[[Any], Hashable], only: Callable[[Item], object] = bool) -> None:
        take(_only_pairs(filter(only, left_items), left_files, key))

    by(lambda each: (each.id, each.name), lambda item: item.key)
    by(lambda each: (each.id, each.digest), lambda item: item.key)
    by(lambda each: each.id, lambda item: item.key)
    by(lambda each: (getattr(each, "home", each.name), each.digest), lambda item: item.home)
    by(lambda each: (each.name, each.digest))
    by(lambda each: each.name, lambda item: item.name in given.saved_again and not item.missing_since)
    for depth in range(_MOST_FOLDERS_COMPARED, 0, -1):
        by(lambda each: (each.digest, *each.name.split("/")[-depth:]))  # noqa: B023 - it is called at once

    def claims(item: Item) -> bool:
        """A duplicate that was removed and deleted has no claim on later copies of the one that stayed."""
        return not (item.status == Status.REMOVED and item.missing_since and item.digest in in_place)

    copies = _grouped(left_files, lambda file: file.digest)
    rivals = _grouped((item for item in left_items if claims(item)), lambda item: item.digest)
    take([pair for digest, group in rivals.items() for pair in _among_twins(group, copies.get(digest, []))])

    claimed, found = {item.digest for item in left_items}, {file.digest for file in left_files}
    replaced = [item for item in left_items if not item.missing_since and item.name not in given.left_behind]
    take(
        _only_pairs(
            (item for item in replaced if item.digest not in found),
            (file for file in left_files if file.digest not in claimed),
            lambda each: each.name,
        )
    )
    return pairs, left_items, left_files


def _among_twins(items: Sequence[Item], files: Sequence[Found]) -> Pairs:
    """Items and files of one picture, whose names tell nothing."""
    items = [item for item in items if any(_may_be(item, file) for file in files)]
    pairs = _only_pairs(items, files, lambda each: posixpath.dirname(each.name)) if len(items) == len(files) > 1 else []
    items = [item for item in items if all(item is not taken for taken, _ in pairs)]
    files = [file for file in files if all(file is not taken for _, taken in pairs)]
    live = [item for item in items if item.status != Status.REMOVED]
    if len(lately := [item for item in items if not item.missing_since]) == len(files):
        items = lately
    elif len(live) >= len(files):
        items = live
    if items and all(item.status == Status.REMOVED for item in items):  # a removal goes to every copy
        copies = [items[0]._replace(number=-1) for _ in files[len(items) :]]
        return [*pairs, *zip([*items, *copies], files, strict=False)]
    meanings = {repr((item.status == Status.REMOVED, _said(item), item.upload)) for item in items}
    is_plain = not any(item.is_edited for item in items)
    if is_plain or (len(meanings) == 1 and len(items) == len(files)):
        pairs += [pair for pair in zip(items, files, strict=False) if _may_be(*pair)]
    return pairs


def _said(item: Item) -> list[tuple[str, tuple[str, ...]]]:
    return sorted((plain(column), said.values) for column, said in item.told.items())


def _only_pairs(items: Iterable[Item], files: Iterable[Found], key: Callable[[Any], Hashable]) -> Pairs:
    """Each item and file that are the only two to share a key."""
    if not (groups := _grouped(items, key)):
        return []
    candidates = _grouped(files, key)
    pairs = [
        (group[0], candidates[value][0]) for value, group in groups.items() if len(group) == len(candidates[value]) == 1
    ]
    return [pair for pair in pairs if _may_be(*pair)]


def _grouped(values: Iterable[Value], key: Callable[[Value], Any]) -> defaultdict[Any, list[Value]]:
    groups = defaultdict(list)
    for value in values:
        groups[key(value)].append(value)
    return groups
