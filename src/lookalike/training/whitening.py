"""Statistics for the within-class whitening, which damps the directions in which images of one class differ."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from lookalike.nn.functional.projections import Spectrum
from lookalike.nn.transforms import WithinClassWhitening
from lookalike.relevance import is_labelled
from lookalike.training.images import FittingImages, Rows, Transform

KNEE = 2.0  # a direction is damped noticeably once it varies this many times as much as the average one


def whitening_statistics(
    whitening: WithinClassWhitening, images: FittingImages, damping: bool = True
) -> tuple[Tensor, Tensor]:
    """The mean and the damping matrix for `whitening.assign`. Without `damping` or labels, nothing is damped."""
    sample = images.sample(whitening.layers, whitening.dim)
    noise = [within_class_deviations(whitening, images, sample)] if damping and images.classes.names else []
    return sample.vectors.mean(dim=0), damping_matrix(noise, whitening.dim)


def within_class_deviations(whitening: WithinClassWhitening, images: FittingImages, sample: Rows) -> Tensor:
    """Each labelled vector of the sample, less the mean of its class, or of its classes.

    The sample's vectors are what `whitening.layers` gives.
    """
    means = images.class_means(whitening.layers, whitening.dim)
    labelled = is_labelled(sample.labels)
    vectors, labels = sample.vectors[labelled], sample.labels[labelled]
    centres = means[labels] if labels.ndim == 1 else normalize(labels.float(), p=1) @ means
    return vectors - centres


def damping_matrix(noise: Sequence[Tensor], size: int, knee: float = KNEE) -> Tensor:
    """The matrix that damps the directions in which the rows of the `noise` tensors vary. It is empty without any."""
    return Spectrum.from_vectors(torch.cat(list(noise))).damping(knee) if noise else torch.zeros(0, size)


def apply_on(device: torch.device, transform: Transform, vectors: Tensor) -> Tensor:
    """Applies a transform that lives on `device` to vectors on the CPU, in chunks. The result is on the CPU."""
    return torch.cat([transform(chunk.to(device)).cpu() for chunk in vectors.split(1024)])
