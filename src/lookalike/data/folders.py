"""A folder of photos. Its sub-folders give the labels and, if they are named so, the split."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

from lookalike.data.listing import list_folder
from lookalike.data.photo_list import Photo, PhotoList
from lookalike.data.phrases import counted, some_of
from lookalike.data.split_names import USUAL_SPLITS, Roles, roles_of
from lookalike.data.tables import tidy

Parts = tuple[str, ...]  # of a folder's path


def read_folder(folder: Path) -> PhotoList:
    """A photo's label is its folder, such as `cats` or `animals/cats`, less the part that names a split."""
    listing = list_folder(folder)
    listed = PhotoList(folder, [], skipped=listing.skipped, unreachable=listing.unreachable)
    folder_of = {name: tuple(name.split("/")[:-1]) for name in listing.images}
    placed = _place(sorted(set(folder_of.values())), listed)
    for name, parts in folder_of.items():
        label, roles = placed.get(parts, ("/".join(parts), Roles()))
        listed.entries.append(Photo(name, (label,) if label else (), roles))
    if listing.other_files:
        endings = [f"{count:,} {ending or 'with no ending'}" for ending, count in listing.other_files.most_common()]
        total = counted(listing.other_files.total(), "other file")
        listed.remarks.append(f"Passed over {total}, in no format that is read: {some_of(endings, most=20)}.")
    return listed


def _place(folders: list[Parts], listed: PhotoList) -> dict[Parts, tuple[str, Roles]]:
    """The label and the roles of each folder that is in a split. What is doubtful is noted in `listed`."""
    depth, roles = _find_splits(folders)
    if not roles:
        if doubtful := sorted(roles_of({parts[0] for parts in folders if len(parts) > 1})):
            listed.remarks.append(
                f"The folder {doubtful[0]} is read as a part of its photos' labels, since no split stands beside it."
            )
        return {}
    inside = {parts for parts in folders if len(parts) > depth and parts[depth] in roles}
    above = {parts[:length] for parts in inside for length in range(depth + 1)}
    start = depth if len(above) == depth + 1 else 0  # folders that only wrap the splits are no part of a label
    placed = {parts: ("/".join(parts[start:depth] + parts[depth + 1 :]), roles[parts[depth]]) for parts in inside}
    listed.split_source = f"the folders {some_of(sorted(roles))}"
    if strangers := sorted({"/".join(parts[: depth + 1]) for parts in set(folders) - inside - above}):
        listed.problems.append(
            f"{listed.root} is split by {listed.split_source}, but {some_of(strangers)} cannot be placed. "
            f"Move those photos into a split or out of the folder, or name their folder {USUAL_SPLITS}."
        )
    listed.problems += _misspelt(placed.values())
    return placed


def _find_splits(folders: list[Parts]) -> tuple[int, Mapping[str, Roles]]:
    """The first depth at which the folders are all splits, or two are splits that hold class folders."""
    for depth in range(max(map(len, folders), default=0)):
        names = {parts[depth] for parts in folders if len(parts) > depth}
        roles = roles_of(names)
        with_classes = {parts[depth] for parts in folders if len(parts) > depth + 1} & roles.keys()
        if len(set(roles.values())) > 1 and (len(roles) == len(names) or len(with_classes) > 1):
            return depth, roles
    return 0, {}


def _misspelt(placed: Collection[tuple[str, Roles]]) -> list[str]:
    """`train/Cats` and `test/cats` are one class spelt twice. `train/A` and `train/a` are two."""
    spellings: dict[str, list[tuple[str, Roles]]] = defaultdict(list)
    for label, roles in sorted(set(placed), key=lambda pair: pair[0]):
        spellings[tidy(label).casefold()].append((label, roles))
    return [
        f"The class folders {uses[0][0]} and {uses[-1][0]} differ by letter case, blanks or accents alone. "
        "Spell them alike if they are one class, or rename one."
        for uses in spellings.values()
        if uses[0][0] != uses[-1][0] and len({roles for _, roles in uses}) == len(uses)
    ]
