"""Aggregations of local features and regions into one unit vector for each image."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from lookalike.nn.functional import encodings
from lookalike.nn.functional.pooling import gem_pool
from lookalike.nn.transforms import Projection


def without_padding(features: Tensor) -> Tensor:
    return features[features.any(dim=-1)]


class GeM(nn.Module):
    """The generalised mean, with an exponent that learns (Radenović, Tolias and Chum, 2018).

    From (batch, channels, height, width) maps to (batch, channels).

    Example:
        ```python
        model = MetricLearning(backbone=create_backbone("resnet50"), pooling=GeM(p=3.0))
        ```
    """

    def __init__(self, p: float = 3.0) -> None:
        super().__init__()
        self.p = p
        self.exponent = nn.Parameter(torch.tensor(float(p)))

    def forward(self, maps: Tensor) -> Tensor:
        return gem_pool(maps, self.exponent.clamp(min=1))


class Pool(nn.Module):
    """Applies a user's pooling and scales to unit length. As part of the head, it can learn from cached maps."""

    def __init__(self, pooling: Callable[[Tensor], Tensor], dim: int) -> None:
        super().__init__()
        self.pooling = pooling
        self.dim = dim

    def forward(self, maps: Tensor) -> Tensor:
        return normalize(self.pooling(maps).flatten(1))


class LocalAggregation(nn.Module):
    """Aggregates (batch, cells, channels) local features into (batch, dim). `reduction` first shortens each."""

    centres: Tensor

    def __init__(self, reduction: Projection, num_centres: int) -> None:
        super().__init__()
        self.reduction = reduction
        self.num_centres = num_centres
        self.register_buffer("centres", torch.zeros(num_centres, reduction.output_size))
        self.add_statistics()

    def add_statistics(self) -> None:
        """Registers the buffers that this encoding fits besides its centres."""

    def encode(self, features: Tensor) -> Tensor:
        raise NotImplementedError

    @property
    def dim(self) -> int:
        return len(self.encode(self.centres[:1]))

    def forward(self, cells: Tensor) -> Tensor:
        return normalize(torch.stack([self.encode(self.reduction(without_padding(image))) for image in cells]))


class BagOfFeatures(LocalAggregation):
    word_weights: Tensor

    def add_statistics(self) -> None:
        self.register_buffer("word_weights", torch.ones(self.num_centres))

    def encode(self, features: Tensor) -> Tensor:
        return self.word_weights * encodings.word_counts(features, self.centres)


class Vlad(LocalAggregation):
    def encode(self, features: Tensor) -> Tensor:
        return encodings.vlad(features, self.centres)


class FisherVector(LocalAggregation):
    weights: Tensor
    deviations: Tensor

    def add_statistics(self) -> None:
        self.register_buffer("weights", torch.ones(self.num_centres))
        self.register_buffer("deviations", torch.ones_like(self.centres))

    def encode(self, features: Tensor) -> Tensor:
        return encodings.fisher_vector(features, self.weights, self.centres, self.deviations)


class Triangulation(LocalAggregation):
    def add_statistics(self) -> None:
        self.whitening = Projection(self.centres.numel(), self.centres.numel())

    def encode(self, features: Tensor) -> Tensor:
        return normalize(self.whitening(encodings.triangulate(features, self.centres))).sum(dim=0)


class RegionSum(nn.Module):
    """R-MAC's second half: (batch, regions, channels) are whitened one by one, and summed."""

    def __init__(self, whitening: Projection) -> None:
        super().__init__()
        self.whitening = whitening

    def forward(self, regions: Tensor) -> Tensor:
        return normalize(normalize(self.whitening(regions), dim=2).sum(dim=1))


class LayerFusion(nn.Module):
    """Each stage's grid passes through a convolution; they are added with learnt weights, and sum-pooled."""

    def __init__(self, channels: list[int], dim: int) -> None:
        super().__init__()
        self.channels = list(channels)
        self.dim = dim
        self.convolutions = nn.ModuleList(nn.Conv2d(count, dim, kernel_size=1) for count in channels)
        self.weights = nn.Parameter(torch.ones(len(channels)))

    def forward(self, grids: Tensor) -> Tensor:
        stages = zip(self.weights, self.convolutions, grids.split(self.channels, dim=1), strict=True)
        # Stages differ a hundredfold in scale, so each cell goes in at unit length.
        fused = torch.stack([weight * convolution(normalize(grid)) for weight, convolution, grid in stages]).sum(dim=0)
        return normalize(fused.sum(dim=(2, 3)))
