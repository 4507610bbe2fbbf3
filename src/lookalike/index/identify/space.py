"""Where a query is compared with the labels' means."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_DAMPING = 2.0  # a direction is halved where it varies six times as much within labels as the mean one
_SHRINKAGE = 0.1  # of the mean variance, added to each before whitening
_FIRST_LEVERAGE = 0.9  # about how much of the scale of a whitening's first axis is the data's own, and not shrinkage
# A whitening's last axes describe only the images that it was fitted on. Their share is axes / images, times a factor:
# the first where there are as many axes as images, rising to the second where a few axes were chosen from many.
_CHANCE_AXES, _CHANCE_AXES_IF_CHOSEN = 0.1, 0.7


class Space(NamedTuple):
    """Two views about the `mean`. Each shortens its `axes` by their shares in `losses`.

    The first damps the variation within labels, and ranks them. The second also evens out the variation between them,
    so that what sets a label apart from its siblings counts as much as what they share. It scores a label.
    """

    mean: np.ndarray
    axes: np.ndarray
    losses: np.ndarray
    even_axes: np.ndarray
    even_losses: np.ndarray

    @classmethod
    def fitted(cls, groups: Sequence[np.ndarray]) -> "Space":
        """On the vectors of several labels."""
        vectors = np.concatenate(groups)
        damping = _shortening(np.concatenate([group - group.mean(axis=0) for group in groups]), _DAMPING)
        damped = _shortened(vectors - vectors.mean(axis=0), *damping)
        return cls(vectors.mean(axis=0), *damping, *_shortening(damped, _SHRINKAGE))

    def project(self, vectors: np.ndarray) -> np.ndarray:
        """(2, ..., dim): unit vectors in both views."""
        damped = _shortened(vectors - self.mean, self.axes, self.losses)
        return unit(np.stack([damped, _shortened(damped, self.even_axes, self.even_losses)]))


def likeliest(query: np.ndarray, means: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of projected vectors: the places of the likeliest means, their scores, and for each the best other score."""
    ranking, scores = (means @ query[..., None])[..., 0]
    best, (first, second, *_) = np.argsort(-ranking, kind="stable")[:count], [*np.sort(scores)[:-3:-1], 0.0, 0.0]
    return best, scores[best], np.where(scores[best] == first, second, first)


class Refit(NamedTuple):
    """An index's own whitening, as if it had been fitted without some of the images.

    A whitening pushes the very images that it was fitted on apart. They then seem less alike than later ones will.
    """

    mean: np.ndarray
    axes: np.ndarray
    losses: np.ndarray
    kept_axes: np.ndarray

    @classmethod
    def without(cls, left_out: np.ndarray, others: np.ndarray) -> "Refit":
        """Both are whitened vectors. Their covariance with its shrinkage is even, so the first's can be taken off."""
        whole = _spectrum(np.concatenate([left_out, others]))[0].max() / _FIRST_LEVERAGE
        variances, axes = _spectrum(left_out)
        mean, losses = others.mean(axis=0), 1 - 1 / np.sqrt(1 - variances / whole)
        own_axes = _spectrum(unit(_shortened(others - mean, axes, losses)))[1]
        rank = min(len(others) - 1, len(mean))
        per_image = rank / len(others)
        by_chance = per_image * np.interp(per_image, [0, 1], [_CHANCE_AXES_IF_CHOSEN, _CHANCE_AXES])
        return cls(mean, axes, losses, own_axes[: int(rank * (1 - by_chance))])

    def known(self, vectors: np.ndarray) -> np.ndarray:
        return _shortened(vectors - self.mean, self.axes, self.losses)

    def later(self, vectors: np.ndarray) -> np.ndarray:
        """As queries: they lose what the other images never showed."""
        return unit(self.known(vectors) @ self.kept_axes.T @ self.kept_axes)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)


def _spectrum(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sums of squares along the rows' principal axes, largest first, and those axes."""
    if len(rows) < rows.shape[1]:
        _, lengths, axes = np.linalg.svd(rows, full_matrices=False)
        return np.square(lengths), axes
    squares, axes = np.linalg.eigh(rows.T @ rows)
    return squares[::-1].clip(0), np.ascontiguousarray(axes.T[::-1])


def _shortening(deviations: np.ndarray, knee: float) -> tuple[np.ndarray, np.ndarray]:
    squares, axes = _spectrum(deviations)
    return axes, 1 - 1 / np.sqrt(1 + squares / max(knee * float(squares.sum()) / deviations.shape[1], 1e-12))


def _shortened(vectors: np.ndarray, axes: np.ndarray, losses: np.ndarray) -> np.ndarray:
    return vectors - (vectors @ axes.T * losses) @ axes
