"""How a code's similarity H and its classes' similarity R make one score, and how alike two classes are."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lookalike.errors import LookalikeError, require_choice, require_number
from lookalike.search.signatures import Codes

RULES = ("adaptive", "product", "filter", "hash", "class")

# Under product, filter and class, an image that is no candidate scores H minus this: below every candidate.
OUTSIDER_PENALTY = 2.0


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


@dataclass(frozen=True, eq=False)
class Rule:
    """A way to score codes.

    Attributes:
        scoring: one of `RULES`.
        threshold: the least product of two class probabilities that counts towards R.
        class_similarity: (C, C) in [0, 1], how far one class stands for another. None is the identity.
        least_cap: `adaptive` counts R up to the query's R with itself, or up to this if it is more.
    """

    scoring: str = "hash"
    threshold: float = 0.01
    class_similarity: np.ndarray | ClassSimilarity | None = None
    least_cap: float = 0.0

    def __post_init__(self) -> None:
        require_choice("model.scoring", self.scoring, RULES)
        require_number("model.threshold", self.threshold, most=1.0)
        similarity = self.class_similarity
        if isinstance(similarity, np.ndarray):
            square = similarity.ndim == 2 and similarity.shape[0] == similarity.shape[1]
            if not square or not np.all((similarity >= 0) & (similarity <= 1)):
                raise LookalikeError("The class similarity must be a square matrix of numbers from 0 to 1.")

    def reads_classes(self, gallery: Codes) -> bool:
        """Without classes `adaptive` is Hw alone, which any method's codes can be ranked by."""
        return self.scoring != "hash" and (self.scoring != "adaptive" or gallery.classes is not None)

    def require_fields(self, codes: Codes, *, as_queries: bool) -> None:
        """Refuse codes that lack what this rule reads of classes."""
        if codes.classes is None:
            raise LookalikeError(
                f"model.scoring={self.scoring} needs class probabilities, and these codes have none. "
                "Use model.scoring=hash."
            )
        if as_queries and self.scoring == "adaptive" and codes.confidence is None:
            raise LookalikeError(
                "model.scoring=adaptive needs each query's confidence, which stored codes lack. "
                "Encode the queries again, or use another rule."
            )

    def spread(self, classes: np.ndarray, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Queries' classes and probabilities (Q, M) as search uses them: S p (Q, C) under a hierarchy.

        S p is rounded to float16, as p is. Then R is exact in float64, whatever the order of its terms.
        """
        if self.class_similarity is None:
            return classes, probabilities
        num_classes = len(self.class_similarity)
        spread = np.zeros((len(classes), num_classes))
        by_class = self.class_similarity.T if isinstance(self.class_similarity, np.ndarray) else self.class_similarity
        for column, probability in zip(classes.T, probabilities.T, strict=True):
            spread += by_class[column] * probability[:, None].astype(np.float64)
        every_class = np.broadcast_to(np.arange(num_classes, dtype=classes.dtype), spread.shape)
        return every_class, np.minimum(spread, 1).astype(np.float16)
