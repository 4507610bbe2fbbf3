"""Codebooks of (count, size) local features, from scikit-learn."""

import warnings

import torch
from torch import Tensor

_ITERATIONS = 25
_LEAST_VARIANCE = 1e-4  # of unit-length features; keeps a component from collapsing onto repeated ones


def k_means(features: Tensor, count: int, seed: int) -> Tensor:
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fitted = KMeans(count, init="random", n_init=1, max_iter=_ITERATIONS, random_state=seed).fit(features.numpy())
    return torch.from_numpy(fitted.cluster_centers_).float()


def gaussian_mixture(features: Tensor, count: int, seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """Weights (count,), means and deviations (count, size)."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    mixture = GaussianMixture(
        count, covariance_type="diag", reg_covar=_LEAST_VARIANCE, max_iter=_ITERATIONS, random_state=seed
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        mixture.fit(features.double().numpy())
    weights, means, variances = (
        torch.from_numpy(array).float() for array in (mixture.weights_, mixture.means_, mixture.covariances_)
    )
    return weights, means, variances.sqrt()
