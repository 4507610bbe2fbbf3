"""How alike two classes are, given who is whose parent."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class ClassSimilarity:
    """A (classes, classes) matrix with ones on the diagonal, and elsewhere `weight` times the cosine of two lineages.

    Only the lineages are kept, as 100,000 classes would make it 40 GB. A lineage is a class with all its ancestors,
    so siblings under one parent have a cosine of 1/2.

    Attributes:
        lineages: (classes, longest), the numbers of each one's members. They count from 1, and 0 is padding.
    """

    lineages: np.ndarray
    weight: float

    def __len__(self) -> int:
        return len(self.lineages)

    def __getitem__(self, classes: np.ndarray | int) -> np.ndarray:
        """These rows, as float32."""
        members = self.lineages[classes][..., None]
        shared = np.zeros((*members.shape[:-2], len(self)), np.int16)
        for column in self.lineages.T:
            shared += (members == column).any(axis=-2) & (column > 0)
        lengths = np.sqrt(np.count_nonzero(self.lineages, axis=1))
        rows = (self.weight * shared / (lengths[classes][..., None] * lengths)).astype(np.float32)
        np.put_along_axis(rows, np.asarray(classes, np.intp)[..., None], 1, axis=-1)
        return rows


def class_similarity(classes: Sequence[str], parents: Mapping[str, Collection[str]], weight: float) -> ClassSimilarity:
    """An ancestor of every class says nothing about any two, and is left out."""
    ancestors = [_ancestors(name, parents) for name in classes]
    universal = set.intersection(*ancestors)
    lineages = [sorted((above - universal) | {name}) for name, above in zip(classes, ancestors, strict=True)]
    numbers: dict[str, int] = {}
    padded = np.zeros((len(classes), max(map(len, lineages))), np.int64)
    for row, members in zip(padded, lineages, strict=True):
        row[: len(members)] = [numbers.setdefault(member, len(numbers) + 1) for member in members]
    return ClassSimilarity(padded, weight)


def _ancestors(name: str, parents: Mapping[str, Collection[str]]) -> set[str]:
    found: set[str] = set()
    frontier = {name}
    while frontier:
        frontier = {parent for child in frontier for parent in parents.get(child, ())} - found
        found |= frontier
    return found
