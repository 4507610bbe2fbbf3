"""How sure a difference between methods is, given that both the queries and the seeds are a sample."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Difference(NamedTuple):
    """A difference in mAP, with its 95% interval.

    Attributes:
        lacks_seeds: whether a method that depends on its seed was run only once. The interval then covers the
            queries alone, and is too narrow.
    """

    mean: float
    low: float
    high: float
    lacks_seeds: bool = False

    @property
    def is_within_noise(self) -> bool:
        return self.low <= 0 <= self.high

    def __str__(self) -> str:
        return f"{self.mean:+.3f} ({self.low:+.3f} to {self.high:+.3f}){'†' * self.lacks_seeds}"


def contrast(terms: Sequence[tuple[float, np.ndarray]], lacks_seeds: bool = False) -> Difference:
    """A weighted sum of the methods' mAP, such as one less another, with a t interval.

    Each term is a weight and a method's AP as (seeds, queries). All methods have the same queries. The variance is
    the sum of each method's over its seeds and of what the queries add to that, as in a two-way analysis of variance.
    The degrees of freedom are Satterthwaite's.
    """
    from scipy.stats import t

    by_query = sum(weight * precisions.mean(axis=0) for weight, precisions in terms)
    mean, count = float(np.mean(by_query)), np.size(by_query)
    if count < 2:
        return Difference(mean, -1.0, 1.0, lacks_seeds)

    sources = []  # each a variance of the mean, and its degrees of freedom
    over_queries = float(np.var(by_query, ddof=1)) / count
    for weight, precisions in terms:
        if (seeds := len(precisions)) > 1:
            by_seed = precisions.mean(axis=1)
            sources.append((weight**2 * by_seed.var(ddof=1) / seeds, seeds - 1))
            # How a seed moves single queries is part of both variances, and must count once.
            residuals = precisions - by_seed[:, None] - precisions.mean(axis=0) + by_seed.mean()
            over_queries -= weight**2 * np.sum(residuals**2) / ((seeds - 1) * (count - 1) * seeds * count)
    sources.append((max(over_queries, 0.0), count - 1))

    if (variance := sum(part for part, _ in sources)) < 1e-18:
        return Difference(mean, mean, mean, lacks_seeds)
    freedom = variance**2 / sum(part**2 / degrees for part, degrees in sources)
    margin = float(t.ppf(0.975, freedom) * np.sqrt(variance))
    return Difference(mean, mean - margin, mean + margin, lacks_seeds)
