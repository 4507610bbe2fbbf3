"""Regions of a feature map, as masks (regions, height, width), and matching a query against them."""

import math
import warnings

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

_OVERLAP = 0.4


def pyramid_squares(height: int, width: int, num_scales: int = 3) -> list[tuple[slice, slice]]:
    """R-MAC's squares (Tolias et al., 2016): at scale l their side is 2 / (l + 1) of the shorter side."""
    shorter = min(height, width)
    extra = math.ceil((max(height, width) - shorter) / (shorter * (1 - _OVERLAP)))
    squares = []
    for scale in range(1, num_scales + 1):
        side = max(2 * shorter // (scale + 1), 1)
        tops, lefts = (
            np.linspace(0, length - side, scale + (extra if length > shorter else 0)).astype(int)
            for length in (height, width)
        )
        squares += [(slice(top, top + side), slice(left, left + side)) for top in tops for left in lefts]
    return squares


def pyramid_masks(height: int, width: int, num_scales: int = 3) -> Tensor:
    squares = pyramid_squares(height, width, num_scales)
    masks = torch.zeros(len(squares), height, width)
    for mask, square in zip(masks, squares, strict=True):
        mask[square] = 1
    return masks


def channel_masks(feature_map: Tensor, count: int) -> Tensor:
    """Each channel's active cells are a region; k-means merges them into `count` (Cao et al., 2016).

    A mask holds, for each cell, the share of its cluster's channels that are active there.
    """
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    active = (feature_map > 0).flatten(1).float().cpu()
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # a blank image has one region
        centres = KMeans(min(count, len(active)), n_init=1, max_iter=20, random_state=0).fit(active).cluster_centers_
    return torch.from_numpy(centres).float().clamp(min=0).unflatten(1, feature_map.shape[1:])


def best_mix_cosine(query: np.ndarray, regions: np.ndarray) -> float:
    """The best cosine between a unit query (size,) and any non-negative mix of (count, size) regions."""
    mix, _ = nnls(regions.T.astype(np.float64), query.astype(np.float64))
    return float(np.linalg.norm(mix @ regions))
