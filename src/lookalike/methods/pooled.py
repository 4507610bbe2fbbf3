"""Descriptors that pool a feature map: SPoC and R-MAC; and the baselines that hash or quantise one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from lookalike.data.sampling import run_seed
from lookalike.errors import LookalikeError
from lookalike.methods.descriptor import DescriptorModel, FittedModel
from lookalike.nn.aggregations import RegionSum
from lookalike.nn.backbones.base import Backbone
from lookalike.nn.encoder import Encoder, Extractor, Head
from lookalike.nn.functional.projections import completed_axes, random_rotation
from lookalike.nn.heads.descriptor import LAST_LAYERS, DescriptorHead, Pooling, pooled_encoder
from lookalike.nn.heads.quantised import QuantisedHead
from lookalike.nn.quantisers import ProductQuantiser
from lookalike.nn.readouts import RegionMaxima
from lookalike.nn.transforms import Projection, WithinClassWhitening
from lookalike.search.signatures import require_bytes
from lookalike.training.images import FittingImages, Supervision
from lookalike.training.whitening import whitening_statistics


@dataclass(kw_only=True, eq=False, repr=False)
class SPoC(DescriptorModel):
    """Sum-pooled convolutional features, PCA-whitened (Babenko and Lempitsky, 2015), or any other pooling.

    From (batch, 3, size, size) images, `forward` gives (batch, dim) unit vectors, which rank by dot product.

    Attributes:
        pooling: `spoc`, `sum`, `max`, `gem`, `crow` or a registered function's name; `levels` for the last two
            layers, which HDSH reads; or a function or module from (batch, channels, height, width) to (batch, size).
        pooling_options: the named pooling's own arguments, such as GeM's `p`.
        stage: the stage whose feature map is pooled. -1 is the backbone's last, and a list joins several.
        weights: the weight of each of those stages.
        last_level_weight: above 0, fc7 or a transformer's class token is joined to the stages with this weight.
        scales: the features are averaged over the image at these shares of the backbone's size.
        turned_weight: above 0, the image turned a quarter left and right is averaged in with this weight. That
            helps with images that lie on their side.

    Example:
        ```python
        model = SPoC(backbone=create_backbone("resnet18"), pooling="gem", dim=128)
        pl.Trainer().fit(model, datamodule=Folder(path="photos"))
        ```
    """

    pooling: Pooling = "spoc"
    pooling_options: Mapping[str, float] = field(default_factory=dict)
    stage: int | Sequence[int] = -1
    weights: Sequence[float] | None = None
    last_level_weight: float = 0.0
    scales: Sequence[float] = (1,)
    turned_weight: float = 0.0

    def build(self, backbone: Backbone, images: FittingImages) -> Encoder:
        stages: Any = self.stage if isinstance(self.stage, list | tuple) else [self.stage]
        return pooled_encoder(
            backbone,
            self.pooling,
            stages,
            weights=self.weights,
            scales=self.scales,
            options=self.pooling_options,
            last_level_weight=self.last_level_weight,
            turned_weight=self.turned_weight,
        )


@dataclass(kw_only=True, eq=False, repr=False)
class ITQ(SPoC):
    """Iterative quantisation (Gong and Lazebnik, 2011) of the features that HDSH reads.

    From (batch, 3, size, size) images, `forward` gives (batch, num_bits) values whose signs are the code.

    Attributes:
        damping: whether to damp the directions in which images vary within their class. This needs labels.

    Example:
        ```python
        model = ITQ(backbone=create_backbone("resnet18"), num_bits=64)
        ```
    """

    pooling: Pooling = LAST_LAYERS
    weights: Sequence[float] | None = (0.5, 1.0)
    whiten: bool = False
    num_bits: int | None = 64
    damping: bool = False

    def supervision(self, has_labels: bool) -> Supervision:
        return "labels" if self.damping else None

    def fit_descriptor(self, images: FittingImages) -> None:
        if self.damping:
            if not images.classes.names:
                raise LookalikeError(
                    "model.damping needs training images with labels, and there are none. Leave it out."
                )
            self.head.aggregation = whitening = WithinClassWhitening(self.head.aggregation).to(images.device)
            whitening.assign(*whitening_statistics(whitening, images))
        super().fit_descriptor(images)


@dataclass(kw_only=True, eq=False, repr=False)
class LSH(ITQ):
    """Locality-sensitive hashing (Charikar, 2002): like `ITQ`, but with random hyperplanes through the mean.

    Example:
        ```python
        model = LSH(backbone=create_backbone("resnet18"), num_bits=256)
        ```
    """

    hashing: str = "lsh"


@dataclass(kw_only=True, eq=False, repr=False)
class RMac(DescriptorModel):
    """Regional maximum activations of convolutions (Tolias, Sicre and Jégou, 2016).

    From (batch, 3, size, size) images, `forward` gives (batch, dim) unit vectors.

    Attributes:
        stage: the stage whose feature map is pooled.
        levels: how many sizes of square the regions have.

    Example:
        ```python
        model = RMac(backbone=create_backbone("resnet50"))
        ```
    """

    stage: int = -1
    levels: int = 3

    def build(self, backbone: Backbone, images: FittingImages) -> Encoder:
        backbone.require_maps("R-MAC")
        extractor = Extractor(backbone, RegionMaxima(self.stage, self.levels))
        channels = extractor.feature_shape()[-1]
        return Encoder(extractor, DescriptorHead(RegionSum(Projection(channels)), Projection(channels)))

    def fit_descriptor(self, images: FittingImages) -> None:
        """Whitens each region's vector, and not their sum."""
        if self.whiten:
            assert isinstance(self.head.aggregation, RegionSum)
            spectrum = images.spectrum(lambda regions: regions, self.head.aggregation.whitening.size)
            # One image's regions overlap, so they count as one when judging whether there are enough.
            whitening = self.pca_whitening(replace(spectrum, count=len(images.ids)))
            self.head.aggregation.whitening = whitening
            self.head.whitening = Projection(whitening.output_size).to(images.device)


@dataclass(kw_only=True, eq=False, repr=False)
class PQ(FittedModel):
    """Product quantisation (Jégou, Douze and Schmid, 2011) of the last layer, after PCA and a random rotation.

    From (batch, 3, size, size) images, `forward` gives the (batch, 4 * bytes) unit vectors that are the queries.

    Attributes:
        bytes: the size of a signature. Each byte holds two parts, of two dimensions each.
        weights: the weights of the last two layers. The last is a class token, or a network's pooled output.

    Example:
        ```python
        model = PQ(backbone=create_backbone("dinov2_small"), bytes=32)
        ```
    """

    bytes: int = 16
    weights: Sequence[float] = (0.0, 1.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_bytes("model.bytes", self.bytes)

    def build(self, backbone: Backbone, images: FittingImages) -> Encoder:
        return pooled_encoder(backbone, LAST_LAYERS, weights=self.weights)

    def fit_statistics(self, images: FittingImages) -> None:
        head = self.own_head
        assert isinstance(head, DescriptorHead)
        spectrum = images.spectrum(head.aggregation, head.whitening.size)
        generator, dim = torch.Generator().manual_seed(run_seed()), 4 * self.bytes
        head.whitening.assign(
            spectrum.mean, random_rotation(dim, generator) @ completed_axes(spectrum.axes, dim, generator)
        )

    def quantised_head(self, head: Head, size: int, num_bytes: int) -> QuantisedHead:
        return QuantisedHead(head, ProductQuantiser(size, 2 * num_bytes))
