"""What names say of the images below them: splits, labels and partitions. Folders, tables and shards all ask here."""

import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple
from urllib.parse import unquote

from lookalike.data.sources.rows import Notes, Roles
from lookalike.data.sources.spelling import tidy
from lookalike.terminal import counted, some_of

USUAL_SPLITS = "train, val, query, gallery or test"
OTHER_CAMERAS = (
    "A query also finds the photos that share its {}. Other tools leave those out, and so get lower figures."
)

_WORDS = {
    "train": ("train", "training", "trainval"),
    "val": ("val", "valid", "validation", "validate", "dev", "development"),
    "eval": ("eval", "evaluation"),
    "test": ("test", "testing"),
    "query": ("query", "queries", "probe", "probes"),
    "gallery": ("gallery", "index", "reference", "references"),
    "database": ("database", "db"),
}
_KINDS = {word: kind for kind, words in _WORDS.items() for word in words}
_FILLER = r"(?:set|data|dataset|split|images?|imgs?|photos|\d+)"
_SPLIT = re.compile(rf"{_FILLER}?({'|'.join(_KINDS)}){_FILLER}?")
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_NUMBER_AND_SUFFIX = re.compile(r"([-_.]?\d+-of-\d+.*|[-_.]?\d+)?\.(parquet|jsonl|ndjson|tar|tar\.gz|tgz)$", re.I)
# As in Market-1501, DukeMTMC-reID and VeRi: the identity, and then the camera. -1 and 0 are nobody's.
_IDENTITY = re.compile(r"(?:^|/)(-1|\d+)_c\d+[^/]*$")

Folder = tuple[str, ...]  # the parts of its path


def roles_of(names: Collection[str]) -> dict[str, Roles]:
    """What each of the names that is a split's stands for. Two depend on their company.

    `eval` is the test set unless there is another. `test` is both query and gallery, but beside a `database`
    and no `query` it is the queries alone, as in hashing papers.
    """
    kinds = split_kinds(names)
    present = set(kinds.values())
    test = {"query"} if "database" in present and "query" not in present else {"query", "gallery"}
    meanings = {"test": test, "eval": {"val"} if present & {"test", "query"} else test, "database": {"gallery"}}
    return {name: frozenset(meanings.get(kind, {kind})) for name, kind in kinds.items()}


def split_kinds(names: Collection[str]) -> dict[str, str]:
    """The usual word for each name that is a split's.

    `Train_Set` is a split anywhere, and `cars_train` is one beside `cars_test`, but not beside `test_tube`.
    """
    kinds, affixed = {}, {}
    for name in names:
        words = re.findall(r"[^\W_]+", name.lower())
        if match := _SPLIT.fullmatch("".join(words)):
            kinds[name] = _KINDS[match[1]]
        elif len(found := [word for word in words if word in _KINDS]) == 1:
            affixed[name] = _KINDS[found[0]], tuple("" if word in found else word for word in words)
    kinds_with = Counter(affixes for _, affixes in set(affixed.values()))
    return kinds | {name: kind for name, (kind, affixes) in affixed.items() if kinds_with[affixes] > 1}


def partitions(file: str) -> dict[str, str | None]:
    """The columns in a table's folder names, as Spark and pyarrow write them."""
    pairs = (map(unquote, folder.split("=", 1)) for folder in file.split("/")[:-1] if "=" in folder[1:])
    return {column: None if value == _NO_PARTITION else value for column, value in pairs}


def splits_of_tables(files: Sequence[str]) -> list[str]:
    """Each file's split, or none at all. A file beside the splits keeps its own name, which training refuses."""
    places = [tuple(part for part in _NUMBER_AND_SUFFIX.sub("", file).split("/") if "=" not in part) for file in files]
    depth, kinds = _find_splits([(*place, "rows") for place in places])
    found = (kinds.get("".join(place[depth : depth + 1]), file) for place, file in zip(places, files, strict=True))
    return list(found) if kinds else []


class Placed(NamedTuple):
    """For each image of a folder, its label and its split, or None."""

    labels: list[str | None]
    splits: list[str | None]
    notes: Notes


def place_images(names: Sequence[str], root: object) -> Placed:
    """An image's label is its folder, such as `cats` or `animals/cats`, less the part that names a split."""
    homes = list(map(posixpath.dirname, names))
    folders = {home: tuple(home.split("/")) if home else () for home in set(homes)}
    if names and all(map(_IDENTITY.search, names)) and (placed := _by_identity(names, homes)):
        return placed
    found, notes = _place_folders(sorted(folders.values()), root)
    described = {home: found.get(parts, (home, None)) for home, parts in folders.items()}
    labels = {home: unicodedata.normalize("NFC", label) or None for home, (label, _) in described.items()}
    return Placed([labels[home] for home in homes], [described[home][1] for home in homes], notes)


def _by_identity(names: Sequence[str], homes: Sequence[str]) -> Placed | None:
    """The layout of re-identification: `bounding_box_train`, `query`, and `bounding_box_test` as the gallery."""
    kinds = split_kinds({posixpath.basename(home) for home in homes})
    if not {"query", "test"} <= set(kinds.values()):
        return None
    splits = [kinds.get(posixpath.basename(home)) for home in homes]
    identities = [match[1] for match in map(_IDENTITY.search, names) if match]
    remarks = [f"The labels are the starts of the files' names. {OTHER_CAMERAS.format('camera')}"]
    if junk := identities.count("-1"):
        remarks.append(f"The label -1 marks {counted(junk, 'photo')} as junk, which is in no split.")
    splits = [None if identity == "-1" else split for identity, split in zip(identities, splits, strict=True)]
    return Placed(
        [identity if int(identity) > 0 else None for identity in identities],
        ["gallery" if split == "test" else split for split in splits],
        Notes(split_source=f"the folders {some_of(sorted(kinds))}", remarks=remarks),
    )


def _place_folders(folders: list[Folder], root: object) -> tuple[dict[Folder, tuple[str, str]], Notes]:
    """The label and the split of each folder that is in a split."""
    depth, kinds = _find_splits(folders)
    if not kinds:
        doubtful = sorted(split_kinds({parts[0] for parts in folders if len(parts) > 1}))[:1]
        remark = "The folder {} is read as a part of its photos' labels, since no split stands beside it."
        return {}, Notes(remarks=list(map(remark.format, doubtful)))
    inside = {parts for parts in folders if len(parts) > depth and parts[depth] in kinds}
    above = {parts[:length] for parts in inside for length in range(depth + 1)}
    start = depth if len(above) == depth + 1 else 0  # folders that only wrap the splits are no part of a label
    placed = {parts: ("/".join(parts[start:depth] + parts[depth + 1 :]), kinds[parts[depth]]) for parts in inside}
    split_source, problems = f"the folders {some_of(sorted(kinds))}", _misspelt(placed.values())
    if strangers := sorted({"/".join(parts[: depth + 1]) for parts in set(folders) - inside - above}):
        problem = (
            f"{root} is split by {split_source}, but {some_of(strangers)} cannot be placed. "
            f"Move those photos into a split or out of the folder, or name their folder {USUAL_SPLITS}."
        )
        problems = [problem, *problems]
    return placed, Notes(split_source=split_source, problems=problems)


def _find_splits(folders: list[Folder]) -> tuple[int, Mapping[str, str]]:
    """The first depth at which the folders are all splits, or two are splits that hold further folders."""
    for depth in range(max(map(len, folders), default=0)):
        names = {parts[depth] for parts in folders if len(parts) > depth}
        roles = roles_of(names)
        with_classes = {parts[depth] for parts in folders if len(parts) > depth + 1} & roles.keys()
        if len(set(roles.values())) > 1 and (len(roles) == len(names) or len(with_classes) > 1):
            return depth, split_kinds(names)
    return 0, {}


def _misspelt(placed: Collection[tuple[str, str]]) -> list[str]:
    """`train/Cats` and `test/cats` are one class spelt twice. `train/A` and `train/a` are two."""
    spellings = defaultdict(list)
    for label, split in sorted(set(placed)):
        spellings[tidy(label).casefold()].append((unicodedata.normalize("NFC", label), split))
    return [
        f"The class folders {uses[0][0]} and {uses[-1][0]} differ by letter case or blanks alone. "
        "Spell them alike if they are one class, or rename one."
        for uses in spellings.values()
        if uses[0][0] != uses[-1][0] and len({split for _, split in uses}) == len(uses)
    ]
