"""For each class, the images that may belong to it."""

from typing import NamedTuple

import numpy as np

from lookalike.search.engines.hamming.words import to_rows
from lookalike.search.signatures import Codes


class ClassLists(NamedTuple):
    """Class c's entries run from `starts[c]` to `starts[c + 1]`, by falling probability.

    Images are stored in *slots*, in the order in which the lists of their first classes name them.
    So a query's best candidates lie side by side in memory.

    Attributes:
        entry_slots: uint32 (entries,).
        entry_probabilities: float32 (entries,).
        entry_words: int64 (words, entries), their codes. So a list's distances are taken several at a time.
        positions: uint32 (N,), the gallery position of the image in each slot.
        classes: (N, M), its classes.
        probabilities: float32 (N, M), their probabilities.
        bounds: float64 (2,): the greatest sum of an image's probabilities, and the least term of R that counts.
    """

    starts: np.ndarray
    entry_slots: np.ndarray
    entry_probabilities: np.ndarray
    entry_words: np.ndarray
    positions: np.ndarray
    classes: np.ndarray
    probabilities: np.ndarray
    bounds: np.ndarray


def make_class_lists(codes: Codes, threshold: float) -> ClassLists:
    assert codes.classes is not None and codes.probabilities is not None
    least = np.float64(max(threshold, np.finfo(np.float64).tiny))
    positions = _list_order(codes.classes[:, 0], codes.probabilities[:, 0]).astype(np.uint32)
    classes, halves = codes.classes.take(positions, axis=0), codes.probabilities.take(positions, axis=0)
    probabilities = halves.astype(np.float32)
    listed = probabilities >= least  # no query's probability exceeds 1, so the others never count
    order = _list_order(classes[listed], halves[listed])
    slots = np.nonzero(listed)[0].astype(np.uint32)[order]
    sizes = np.bincount(classes[listed], minlength=int(classes.max(initial=0)) + 1)
    return ClassLists(
        starts=np.concatenate([[0], sizes.cumsum()]),
        entry_slots=slots,
        entry_probabilities=probabilities[listed][order],
        entry_words=np.array([words[positions[slots]] for words in to_rows(codes.bits).T]),
        positions=positions,
        classes=classes,
        probabilities=probabilities,
        bounds=np.array([probabilities.sum(axis=1, dtype=np.float64, where=listed).max(initial=0), least]),
    )


def _list_order(classes: np.ndarray, halves: np.ndarray) -> np.ndarray:
    # Positive floats sort as their bit patterns do, and 16-bit integers sort in linear time.
    return np.lexsort((~halves.view(np.uint16), classes))
