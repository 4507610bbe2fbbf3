"""Fitting the within-class whitening, which damps the directions in which images of one class differ."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from lookalike.methods.fitting import FittingImages, Rows, Transform
from lookalike.nn.functional.projections import Spectrum
from lookalike.nn.transforms import WithinClassWhitening
from lookalike.relevance import is_labelled

KNEE = 2.0  # in mean variances


def within_classes(reader: WithinClassWhitening, images: FittingImages, sample: Rows) -> Tensor:
    """How each labelled image of the sample differs from the mean of all images of its class, or classes.

    The sample's vectors are what `reader.layers` gives.
    """
    means = images.class_means(reader.layers, reader.dim)
    labelled = is_labelled(sample.labels)
    vectors, labels = sample.vectors[labelled], sample.labels[labelled]
    centres = means[labels] if labels.ndim == 1 else normalize(labels.float(), p=1) @ means
    return vectors - centres


def damp(reader: WithinClassWhitening, mean: Tensor, noise: Sequence[Tensor], knee: float = KNEE) -> None:
    """Centres `reader`, and damps the directions in which the rows of `noise` vary."""
    damping = Spectrum.from_vectors(torch.cat(list(noise))).damping(knee) if noise else torch.zeros(0, reader.dim)
    reader.assign(mean, damping)


def fit_within_class_whitening(reader: WithinClassWhitening, images: FittingImages, damping: bool = True) -> None:
    """Centres `reader` on the images and, with `damping`, damps what varies within their classes."""
    sample = images.sample(reader.layers, reader.dim)
    damp(
        reader,
        sample.vectors.mean(dim=0),
        [within_classes(reader, images, sample)] if damping and images.classes.names else [],
    )


def read_on_cpu(module: Transform, vectors: Tensor, device: torch.device) -> Tensor:
    """A sample is kept on the CPU, where float64 is always at hand, and the module may be elsewhere."""
    return torch.cat([module(chunk.to(device)).cpu() for chunk in vectors.split(1024)])
