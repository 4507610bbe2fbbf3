"""How a code's similarity H and its classes' similarity R make one score."""

from dataclasses import dataclass

import numpy as np

from lookalike.errors import LookalikeError, require_choice, require_number
from lookalike.maths.hierarchy import ClassSimilarity
from lookalike.search.signatures import Codes

RULES = ("adaptive", "product", "filter", "hash", "class")

# Under product, filter and class, an image that is no candidate scores H minus this: below every candidate.
OUTSIDER_PENALTY = 2.0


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
