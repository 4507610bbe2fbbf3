"""Seeded, stratified splits that keep copies together. The order of files on disk changes nothing."""

import os
import zlib
from collections import Counter
from collections.abc import Callable, Hashable
from pathlib import Path

import numpy as np

from lookalike.cache.folder import remembered
from lookalike.data.records import Records, id_array, name_array, shuffle_keys
from lookalike.files import file_digest

FOLDS, FEWEST_TO_HOLD_OUT = 3, 6

_MOST_QUERIES = 2000  # of a fold, unless a single class has more. One such fold is enough.
_SAMPLE_BYTES = 512


def drawn_by(seed: int) -> str:
    """The `split_origin` of a set whose files give no split."""
    return f"drawn, with data.split_seed={seed}"


def by_class(records: Records, ids: np.ndarray, salt: str) -> list[np.ndarray]:
    """The labelled images among `ids`: one shuffled array for each class."""
    ids = records.shuffled(records.labelled(ids), salt)
    ids = ids[np.argsort(records.main_classes[ids], kind="stable")]
    return np.split(ids, np.flatnonzero(np.diff(records.main_classes[ids])) + 1) if len(ids) else []


def train_and_test(records: Records, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Half of each class is for testing: at least two images, so that each has another to find.

    Classes of one or two images only train, unless no class is larger: then pairs are tested.
    """
    everything = np.arange(len(records))
    originals = first_copies(records, everything)
    classes = by_class(records, np.unique(originals), f"test {seed}")
    smallest_tested = 3 if any(len(members) > 2 for members in classes) else 2
    tested = [members[: max(2, len(members) // 2)] for members in classes if len(members) >= smallest_tested]
    test = everything[np.isin(originals, np.concatenate([id_array(), *tested]))]
    return np.setdiff1d(everything, test), test


def hold_out(records: Records, train: np.ndarray, fraction: float, class_fraction: float, seed: int) -> np.ndarray:
    """Validation images: `class_fraction` of the classes whole, and `fraction` of the other images.

    Those other classes each keep a training image, however small they are.
    """
    originals = first_copies(records, train) if fraction or class_fraction else train
    classes = by_class(records, np.unique(originals), f"val {seed}")
    names = name_array(records.class_names[records.main_classes[members[0]]] for members in classes)
    classes = [classes[position] for position in np.argsort(shuffle_keys(names, f"classes {seed}"))]
    whole = round(class_fraction * len(classes))
    held, rest = classes[:whole], classes[whole:]
    # Rounding is carried from class to class, so that many small classes still give their share.
    owed = 0.5
    for members in rest:
        owed += fraction * len(members)
        count = min(int(owed), len(members) - 1)
        held.append(members[:count])
        owed = min(owed - count, 1.0)
    return np.sort(train[np.isin(originals, np.concatenate([id_array(), *held]))])


def first_copies(records: Records, ids: np.ndarray) -> np.ndarray:
    """For each image, the first of these with the same bytes. A split draws among those, and copies follow them."""
    places = np.arange(len(ids))
    for mark in (os.path.getsize, _sample, _digest):
        marks = _marks(records, ids[places], mark)
        counts = Counter(marks)
        shared = [(place, each) for place, each in zip(places, marks, strict=True) if each and counts[each] > 1]
        places = id_array(int(place) for place, _ in shared)
    originals, firsts = ids.copy(), dict[Hashable, int]()
    for place, digest in sorted(shared, key=lambda pair: records.name(ids[pair[0]])):
        originals[place] = firsts.setdefault(digest, ids[place])
    return originals


def copies_among(records: Records, these: np.ndarray, those: np.ndarray) -> np.ndarray:
    """The ids in `these` whose file has the bytes of one of `those`. A file that is not there has no copy."""
    for mark in (os.path.getsize, _sample, _digest):
        if not len(these) or not len(those):
            return these[:0]
        ours, theirs = _marks(records, these, mark), _marks(records, those, mark)
        shared = set(ours).intersection(theirs) - {None}
        these, those = these[[each in shared for each in ours]], those[[each in shared for each in theirs]]
    return these


def _marks(records: Records, ids: np.ndarray, mark: Callable[[bytes], Hashable]) -> list[Hashable]:
    root, marks = os.fsencode(records.root), list[Hashable]()
    for name in records.names[ids].tolist():
        try:
            marks.append(mark(os.path.join(root, name)))  # noqa: PTH118 (a Path costs more than the file's size does)
        except OSError:
            marks.append(None)
    return marks


def _sample(path: bytes) -> int:
    """Among a million files nearly every size is shared, and their middles tell them apart."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        size = file.seek(0, os.SEEK_END)
        file.seek(size // 2)
        return size << 32 | zlib.crc32(file.read(_SAMPLE_BYTES))


def _digest(path: bytes) -> str:
    return remembered(Path(os.fsdecode(path)), "digest", file_digest)


def held_out_classes(records: Records, train: np.ndarray, seed: int) -> list[np.ndarray]:
    """Folds of training images, each of other classes: a third of them, or fewer where they have many images.

    There are none with fewer than six classes, or with several labels for an image.
    """
    classes = [members for members in by_class(records, train, "") if len(members) > 1]
    if len(classes) < FEWEST_TO_HOLD_OUT or records.labels.ndim > 1:
        return []
    classes = [classes[place] for place in np.random.default_rng(seed).permutation(len(classes))]
    thirds = [classes[fold::FOLDS] for fold in range(FOLDS)]
    counts = [max(int(np.searchsorted(np.cumsum(list(map(len, third))), _MOST_QUERIES)), 1) for third in thirds]
    folds = [np.concatenate(third[:count]) for third, count in zip(thirds, counts, strict=True)]
    return folds if len(train) <= FOLDS * _MOST_QUERIES else folds[:1]
