"""Descriptors that pool a feature map: SPoC and R-MAC; and the baselines that hash or quantise one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from lookalike.data.retrieval_set import RetrievalSet
from lookalike.data.sampling import run_seed
from lookalike.errors import LookalikeError
from lookalike.methods.descriptor import DescriptorModel, FittedModel
from lookalike.methods.fitting import FittingImages, Learns
from lookalike.methods.whitening import fit_within_class_whitening
from lookalike.nn.aggregations import RegionSum
from lookalike.nn.backbones.base import Backbone
from lookalike.nn.encoder import Encoder, Extractor
from lookalike.nn.functional.projections import completed_axes, random_rotation
from lookalike.nn.heads.descriptor import LAST_LAYERS, DescriptorHead, Pooling, pooled_encoder
from lookalike.nn.heads.quantised import QuantisedHead
from lookalike.nn.quantisers import ProductQuantiser, require_bytes
from lookalike.nn.readouts import RegionMaxima
from lookalike.nn.transforms import Projection, WithinClassWhitening
from lookalike.parts import Unused


@dataclass(kw_only=True, eq=False, repr=False)
class SPoC(DescriptorModel):
    """Sum-pooled convolutional features, PCA-whitened (Babenko and Lempitsky, 2015), or any other pooling.

    From (batch, 3, size, size) images, `forward` gives (batch, dim) unit vectors, which rank by dot product.

    Attributes:
        pooling: `spoc`, `sum`, `max`, `gem`, `crow` or a registered function's name; `levels` for the last two
            layers, which HDSH reads; or a function or module from (batch, channels, height, width) to (batch, size).
        pooling_options: the named pooling's own arguments, such as GeM's `p`.
        stage: whose map is pooled. -1 is the backbone's last, and a list joins several.
        weights: one for each stage.
        last_level_weight: above 0, fc7 or a transformer's class token joins the stages.
        scales: the image's sizes, as shares of the backbone's.
        turned_weight: above 0, the image turned a quarter left and right is added, for photos that lie on their side.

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

    def unused_keys(self, dataset: RetrievalSet) -> Iterator[Unused]:
        yield from super().unused_keys(dataset)
        if self.pooling == LAST_LAYERS:
            yield (
                ["model.stage", "model.last_level_weight", "model.pooling_options"],
                "model.pooling=levels reads no map",
            )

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
        damping: as in HDSH, damp the directions in which images vary within their class. This needs labels.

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

    def learns_from(self, has_labels: bool) -> Learns:
        return "labels" if self.damping else None

    def fit_descriptor(self, images: FittingImages) -> None:
        if self.damping:
            if not images.classes.names:
                raise LookalikeError(
                    "model.damping needs training images with labels, and there are none. Leave it out."
                )
            self.head.aggregation = reader = WithinClassWhitening(self.head.aggregation).to(images.device)
            fit_within_class_whitening(reader, images)
        super().fit_descriptor(images)


@dataclass(kw_only=True, eq=False, repr=False)
class LSH(ITQ):
    """As `ITQ`, with random hyperplanes through the mean (Charikar, 2002).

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
        stage: whose map is pooled.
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
        """It is the regions that are whitened, not their sum."""
        if self.whiten:
            assert isinstance(self.head.aggregation, RegionSum)
            whitening = self.head.aggregation.whitening
            spectrum = images.spectrum(lambda regions: regions, whitening.size)
            # One image's regions overlap, so they count as one when judging whether there are enough.
            self.fit_whitening(whitening, replace(spectrum, count=len(images.ids)))
            self.head.whitening = Projection(whitening.output_size).to(images.device)


@dataclass(kw_only=True, eq=False, repr=False)
class PQ(FittedModel):
    """The class token, PCA, a random rotation and a product quantiser (Jégou, Douze and Schmid, 2011).

    From (batch, 3, size, size) images, `forward` gives the (batch, 4 * bytes) unit vectors that are the queries.

    Attributes:
        bytes: each holds two parts of two dimensions.
        weights: of the last two layers. The last is a transformer's class token, or a network's pooled output.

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

    def quantised_head(self, size: int, num_bytes: int) -> QuantisedHead:
        return QuantisedHead(self.own_head, ProductQuantiser(size, 2 * num_bytes))
