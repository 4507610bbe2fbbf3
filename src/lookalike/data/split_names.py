"""The names that people give their splits, as folders and as a column's values."""

import re
from collections import Counter
from collections.abc import Collection

Roles = frozenset[str]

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
_NAME = re.compile(rf"{_FILLER}?({'|'.join(_KINDS)}){_FILLER}?")
USUAL_SPLITS = "train, val, query, gallery or test"


def roles_of(names: Collection[str]) -> dict[str, Roles]:
    """What each of the names that is a split's stands for. Two depend on their company.

    `eval` is the test set unless there is another. `test` is both query and gallery, but beside a `database`
    and no `query` it is the queries alone, as in hashing papers.
    """
    kinds = _kinds(names)
    present = set(kinds.values())
    test = {"query"} if "database" in present and "query" not in present else {"query", "gallery"}
    meanings = {"test": test, "eval": {"val"} if present & {"test", "query"} else test, "database": {"gallery"}}
    return {name: frozenset(meanings.get(kind, {kind})) for name, kind in kinds.items()}


def _kinds(names: Collection[str]) -> dict[str, str]:
    """`Train_Set` is a split anywhere, and `cars_train` is one beside `cars_test`, but not beside `test_tube`."""
    kinds, affixed = {}, {}
    for name in names:
        words = re.findall(r"[^\W_]+", name.lower())
        if match := _NAME.fullmatch("".join(words)):
            kinds[name] = _KINDS[match[1]]
        elif len(found := [word for word in words if word in _KINDS]) == 1:
            affixed[name] = _KINDS[found[0]], tuple("" if word in found else word for word in words)
    kinds_with = Counter(affixes for _, affixes in set(affixed.values()))
    return kinds | {name: kind for name, (kind, affixes) in affixed.items() if kinds_with[affixes] > 1}
