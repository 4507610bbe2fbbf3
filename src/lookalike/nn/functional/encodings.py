"""Encodings turn one image's local features (count, size) into a vector, by a codebook. The count may be 0."""

import warnings

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

_ITERATIONS = 25
_LEAST_VARIANCE = 1e-4  # of unit-length features; keeps a component from collapsing onto repeated ones


def nearest_centre(features: Tensor, centres: Tensor) -> Tensor:
    return (centres.square().sum(dim=1) - 2 * features @ centres.T).argmin(dim=1)


def signed_root(vector: Tensor) -> Tensor:
    """Damps the bursts that repeated structure causes, and scales to unit length."""
    return normalize(vector.sign() * vector.abs().sqrt(), dim=-1)


def word_counts(features: Tensor, centres: Tensor) -> Tensor:
    """The bag of features (Sivic and Zisserman, 2003), before weighting."""
    return nearest_centre(features, centres).bincount(minlength=len(centres)).to(features)


def inverse_document_frequency(counts: Tensor) -> Tensor:
    """Each word's weight, from (images, words) counts. One empty image is added, so that no weight is 0."""
    return ((len(counts) + 1) / (counts > 0).sum(dim=0).clamp(min=1)).log()


def vlad(features: Tensor, centres: Tensor) -> Tensor:
    """For each centre, the summed residuals of the features nearest to it (Jégou et al., 2010)."""
    members = one_hot(nearest_centre(features, centres), len(centres)).T.to(features)
    return signed_root((members @ features - members.sum(dim=1, keepdim=True) * centres).flatten())


def fisher_vector(features: Tensor, weights: Tensor, means: Tensor, deviations: Tensor) -> Tensor:
    """Gradients of a diagonal Gaussian mixture, for its means and then its deviations (Perronnin et al., 2010)."""
    return signed_root(fisher_embeddings(features, weights, means, deviations).sum(dim=0))


def fisher_embeddings(features: Tensor, weights: Tensor, means: Tensor, deviations: Tensor) -> Tensor:
    """Each feature's own term of the Fisher vector: (count, 2 * components * size)."""
    standard = (features[:, None] - means) / deviations
    shares = (weights.log() - deviations.log().sum(dim=1) - standard.square().sum(dim=2) / 2).softmax(dim=1)
    scale = (shares / weights.sqrt())[:, :, None]
    return torch.cat([scale * standard, scale * (standard.square() - 1) / 2**0.5], dim=1).flatten(1)


def triangulate(features: Tensor, centres: Tensor) -> Tensor:
    """Each feature's directions from all centres: (count, centres * size) (Jégou and Zisserman, 2014)."""
    return normalize(features[:, None] - centres, dim=2).flatten(1)


def k_means(features: Tensor, count: int, seed: int) -> Tensor:
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fitted = KMeans(count, init="random", n_init=1, max_iter=_ITERATIONS, random_state=seed).fit(features.numpy())
    return torch.from_numpy(fitted.cluster_centers_).float()


def gaussian_mixture(features: Tensor, count: int, seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """Fits a diagonal Gaussian mixture. Returns weights (count,), and means and deviations (count, size)."""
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
