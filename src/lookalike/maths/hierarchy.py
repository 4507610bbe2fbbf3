"""How alike two classes are, given who is whose parent."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from scipy.sparse import csr_array


def class_similarity(classes: Sequence[str], parents: Mapping[str, Collection[str]], weight: float) -> np.ndarray:
    """(classes, classes): ones on the diagonal, elsewhere `weight` times the cosine of two lineages.

    A lineage is a class with all its ancestors, so siblings under one parent have a cosine of 1/2.
    An ancestor of every class says nothing about any two, and is left out.
    """
    ancestors = [_ancestors(name, parents) for name in classes]
    universal = set.intersection(*ancestors)
    columns: dict[str, int] = {}
    cells = [
        (row, columns.setdefault(ancestor, len(columns)))
        for row, name in enumerate(classes)
        for ancestor in (ancestors[row] - universal) | {name}
    ]
    lineages = csr_array((np.ones(len(cells)), tuple(zip(*cells, strict=True))))
    shared = (lineages @ lineages.T).toarray()
    lengths = np.sqrt(shared.diagonal())
    similarity = weight * shared / np.outer(lengths, lengths)
    np.fill_diagonal(similarity, 1)
    return np.asarray(similarity, np.float32)


def _ancestors(name: str, parents: Mapping[str, Collection[str]]) -> set[str]:
    found: set[str] = set()
    frontier = {name}
    while frontier:
        frontier = {parent for child in frontier for parent in parents.get(child, ())} - found
        found |= frontier
    return found
