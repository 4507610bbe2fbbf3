"""Seeded, stratified splits. They follow file names, so the order of files on disk changes nothing."""

import numpy as np

from lookalike.data.records import Records, id_array, name_array, shuffle_keys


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
    classes = by_class(records, everything, f"test {seed}")
    smallest_tested = 3 if any(len(members) > 2 for members in classes) else 2
    tested = [members[: max(2, len(members) // 2)] for members in classes if len(members) >= smallest_tested]
    test = np.sort(np.concatenate([id_array(), *tested]))
    return np.setdiff1d(everything, test), test


def hold_out(records: Records, train: np.ndarray, fraction: float, class_fraction: float, seed: int) -> np.ndarray:
    """Validation images: `class_fraction` of the classes whole, and `fraction` of the other images.

    Those other classes each keep a training image, however small they are.
    """
    classes = by_class(records, train, f"val {seed}")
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
    return np.sort(np.concatenate([id_array(), *held]))
