"""What becomes of the items whose rows have changed, by the manual's rules. It takes values, and gives values.

An item is known by its id. One without an id follows its image when the file moves. Where that leaves a choice, the
item waits as away, with all its edits.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from lookalike.data.sources.spelling import plain
from lookalike.index.encoding.records import Found
from lookalike.index.filters import differ
from lookalike.index.items import Edit, Item, Status, cell

DAYS_KEPT = 30  # for so long, an image without edits comes back without being encoded
_MOST_FOLDERS_COMPARED = 4

Pairs = list[tuple[Item, Found]]


@dataclass(frozen=True)
class Circumstances:
    """
    Attributes:
        now: in microseconds since 1970.
        columns: those that the source has, in `plain` spelling.
        unreadable: names whose files are there, and cannot be read.
        from_elsewhere: names of added photos outside the folder. Nothing lists them, so they stay if their files go.
        saved_again: names that now hold the same image in other bytes.
        is_other_folder: the names now start at another folder, and so say nothing of who is who.
    """

    now: int = 0
    columns: Collection[str] = ()
    unreadable: Collection[str] = ()
    from_elsewhere: Collection[str] = ()
    saved_again: Collection[str] = ()
    is_other_folder: bool = False


def plan(items: Sequence[Item], files: Sequence[Found], given: Circumstances) -> list[Item]:
    """All that the items and the files become. An item that is not among them is dropped.

    Args:
        items: those whose rows are not as they were.
        files: the new and changed files that share an id, a name or an image with one of them.
    """
    pairs, lost, new = _match(items, files, given)
    shown = {file.digest for file in files}
    oldest = given.now / 1e6 - DAYS_KEPT * 86_400

    def waits(item: Item) -> bool:
        if item.is_edited:
            return bool(item.picture)  # a removed upload has no row that it would have to keep out
        return not item.upload and item.digest not in shown and not 0 < item.missing_since < oldest

    return [
        *(refreshed(item, file, given) for item, file in pairs),
        *(arrival(file, given.now) for file in new if file.is_listed),
        *(_without_file(item, given) for item in lost if waits(item)),
    ]


def arrival(file: Found, born: int) -> Item:
    return Item(file.key, file.name, file.digest, file.cells, file.stamp, file.seen, Status.PRESENT, born)


def refreshed(item: Item, file: Found, given: Circumstances) -> Item:
    """The item at this file. An edit gives way only if the source changes that thing after an update has seen it."""
    is_overruled = item.digest != file.digest and (item.is_upload_seen or not item.is_added)
    item = item._replace(
        key=file.key or (item.key if item.upload else None),
        name=file.name,
        digest=file.digest,
        stamp=file.stamp,
        seen=file.seen,
        missing_since=0,
        is_added=item.is_added and not (item.upload and is_overruled),
        upload=b"" if is_overruled else item.upload,
        is_upload_seen=bool(item.upload) and not is_overruled,
    )
    if item.status == Status.REMOVED:
        return item
    item = item._replace(status=Status.PRESENT, has_record=True)
    if not file.is_listed:
        return item
    edits = {column: _standing(column, edit, file, given) for column, edit in item.edits.items()}
    return item._replace(cells=file.cells, edits={column: edit for column, edit in edits.items() if edit})


def _standing(column: str, edit: Edit, file: Found, given: Circumstances) -> Edit | None:
    if plain(column) not in given.columns:
        return edit
    listed = cell(file.cells, column)
    is_overruled = not edit.is_new and edit.over is not None and differ(column, listed, edit.over)
    return None if is_overruled else Edit(edit.values, listed, is_new=False)


def _without_file(item: Item, given: Circumstances) -> Item:
    if item.is_added and (item.upload or (item.name in given.from_elsewhere and item.status == Status.PRESENT)):
        return item._replace(seen=0)
    return item.missing(0 if item.name in given.unreadable else given.now // 10**6)


def _match(
    items: Sequence[Item], files: Sequence[Found], given: Circumstances
) -> tuple[Pairs, list[Item], list[Found]]:
    """The pairs, and the items and files that are left over. The surer evidence goes first."""
    pairs: Pairs = []
    lost, new = list(items), list(files)

    def by(key: Callable[[Any], Hashable], only: Callable[[Item], object] = bool) -> None:
        pairs.extend(found := _only_pairs(filter(only, lost), new, key))
        taken = {id(each) for pair in found for each in pair}
        lost[:] = [item for item in lost if id(item) not in taken]
        new[:] = [file for file in new if id(file) not in taken]

    by(lambda each: (each.id, each.name), lambda item: item.key)
    by(lambda each: (each.id, each.digest), lambda item: item.key)
    by(lambda each: each.id, lambda item: item.key)
    by(lambda each: (each.name, each.digest), lambda item: not item.missing_since)
    by(lambda each: (each.name, each.digest))
    by(lambda each: each.name, lambda item: item.name in given.saved_again and not item.missing_since)
    for depth in range(_MOST_FOLDERS_COMPARED, 0, -1):  # copies of one image are told apart by the ends of their names
        by(lambda each: (each.digest, *each.name.split("/")[-depth:]))  # noqa: B023 - it is called at once
    by(lambda each: each.digest, lambda item: not item.missing_since)
    by(lambda each: each.digest, lambda item: item.is_edited or not item.missing_since)

    # What is left at a name is another image in the same item, unless either image is known to belong elsewhere.
    elsewhere = {item.digest for item in lost if item.is_edited} & {file.digest for file in new}
    by(
        lambda each: id(each) if each.digest in elsewhere else each.name,
        lambda item: not item.missing_since and not (given.is_other_folder and item.is_edited),
    )
    return pairs, lost, new


def _only_pairs(items: Iterable[Item], files: Iterable[Found], key: Callable[[Any], Hashable]) -> Pairs:
    """Each item and file that are the only two to share a key. Two ids are two items, whatever their images."""
    groups: defaultdict[Hashable, tuple[list[Item], list[Found]]] = defaultdict(lambda: ([], []))
    for item in items:
        groups[key(item)][0].append(item)
    for file in files if groups else ():
        if (value := key(file)) in groups:
            groups[value][1].append(file)
    pairs = [(own[0], found[0]) for own, found in groups.values() if len(own) == len(found) == 1]
    return [(item, file) for item, file in pairs if item.key is None or file.key is None or item.key == file.key]
