"""The plain baseline for compression: what faiss builds as `PCAR{4N},L2norm,PQ{2N}x4` for N bytes."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from lookalike.backbones import Backbone
from lookalike.data.sampling import run_seed
from lookalike.encoders.descriptor_head import DescriptorHead
from lookalike.encoders.encoder import Encoder
from lookalike.encoders.pooled import LAST_LAYERS, pooled_encoder
from lookalike.encoders.product_quantiser import ProductQuantiser
from lookalike.encoders.quantised_head import QuantisedHead
from lookalike.encoders.quantisers import require_bytes
from lookalike.maths.hashing import random_rotation
from lookalike.maths.spectrum import completed_axes
from lookalike.models.descriptor import FittedModel
from lookalike.models.fitting import FittingImages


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
