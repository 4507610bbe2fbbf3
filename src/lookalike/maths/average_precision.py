"""The definitions of average precision (AP) that retrieval benchmarks use.

`ranks` are the sorted ranks, from 0, of the positives that a search found, once ignored images are
removed. `num_positives` is their number in the ground truth, at least 1: one never found still counts.
"""

import numpy as np
from scipy.special import digamma


def step_ap(ranks: np.ndarray, num_positives: int) -> float:
    """The mean of the precision at each positive."""
    return float(_precisions(ranks).sum() / num_positives)


def trapezoid_ap(ranks: np.ndarray, num_positives: int) -> float:
    """As Holidays and Oxford score: each positive takes the mean of the precision before it and at it."""
    ranks = np.asarray(ranks)
    before = np.divide(np.arange(len(ranks)), ranks, out=np.ones(len(ranks)), where=ranks > 0)
    return float((before + _precisions(ranks)).sum() / (2 * num_positives))


def ap_at_k(ranks: np.ndarray, k: int) -> float:
    """As hashing papers score: step AP over the top k, divided by the hits there. No hit scores 0."""
    ranks = np.asarray(ranks)
    hits = ranks[ranks < k]
    return step_ap(hits, max(len(hits), 1))


def tie_aware_ap(tie_starts: np.ndarray, tie_sizes: np.ndarray, num_positives: int) -> float:
    """The mean of step AP over all orders within ties (He et al., 2018).

    Args:
        tie_starts: for each positive, in rank order, the rank at which its group of equal scores starts.
        tie_sizes: the number of images in that group.
    """
    starts, positives_before, positives = np.unique(tie_starts, return_index=True, return_counts=True)
    sizes = np.asarray(tie_sizes)[positives_before]
    return float(_expected_precisions(starts, sizes, positives_before, positives).sum() / num_positives)


def chance_ap(gallery_size: int, num_positives: int) -> float:
    """The expected step AP of a random order: the whole gallery is one tie."""
    return float(_expected_precisions(0, gallery_size, 0, num_positives) / num_positives)


def _precisions(ranks: np.ndarray) -> np.ndarray:
    return np.arange(1, len(ranks) + 1) / (np.asarray(ranks) + 1)


def _expected_precisions(
    start: np.ndarray | int, size: np.ndarray | int, before: np.ndarray | int, positives: np.ndarray | int
) -> np.ndarray:
    """The expected sum of the precisions at a tie's `positives`, when `before` positives precede the tie.

    A positive in place j of the tie has, on average, j * slope of the others ahead of it, so its precision is
    (before + 1 + j * slope) / (start + 1 + j). Summed over j, that needs only two harmonic numbers.
    """
    slope = (positives - 1) / np.maximum(size - 1, 1)
    first = np.asarray(start + 1, np.float64)
    reciprocals = np.log1p(size / first) + _digamma_minus_log(first + size) - _digamma_minus_log(first)
    return positives / size * (size * slope + (before + 1 - slope * first) * reciprocals)


def _digamma_minus_log(x: np.ndarray) -> np.ndarray:
    """Two harmonic numbers far down a ranking share most of their digits. This is the part that differs."""
    return np.where(x < 1000, digamma(x) - np.log(x), -1 / (2 * x) - 1 / (12 * x**2) + 1 / (120 * x**4))
