"""The learnt fusion of a backbone's last stages. Without labels, `SPoC` with several stages joins them instead."""

from dataclasses import dataclass
from typing import Any

from lookalike.backbones import Backbone
from lookalike.encoders.aggregations import LayerFusion
from lookalike.encoders.descriptor_head import DescriptorHead
from lookalike.encoders.encoder import Encoder
from lookalike.encoders.extractor import Extractor
from lookalike.encoders.readouts import Grids
from lookalike.encoders.transforms import Projection
from lookalike.errors import require_count
from lookalike.losses import CosineClassifierLoss
from lookalike.models.fitting import FittingImages
from lookalike.models.supervised import SupervisedModel


@dataclass(kw_only=True, eq=False, repr=False)
class LearntMultilayer(SupervisedModel):
    """The last stages, convolved, added with learnt weights and sum-pooled: an entry in Alibaba's 2015 contest.

    From (batch, 3, size, size) images, `forward` gives (batch, dim) unit vectors.

    Attributes:
        num_stages: the backbone's last ones. The original takes GoogLeNet's last 8.
        grid: each map is max-pooled to this size.
        dim: the descriptor's length.
        loss: None is a cosine classifier.

    Example:
        ```python
        model = LearntMultilayer(backbone=create_backbone("googlenet"), num_stages=8)
        ```
    """

    num_stages: int = 3
    grid: int = 4
    dim: int = 256

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("num_stages", "grid", "dim"):
            require_count(f"model.{name}", getattr(self, name))

    @property
    def embedding_size(self) -> int:
        return self.dim

    def own_loss(self) -> Any:
        return CosineClassifierLoss

    def build_encoder(self, backbone: Backbone, images: FittingImages) -> Encoder:
        stages, activations = list(range(-self.num_stages, 0)), backbone.probe()
        fusion = LayerFusion([activations.stage(stage).shape[1] for stage in stages], self.dim)
        return Encoder(Extractor(backbone, Grids(stages, self.grid)), DescriptorHead(fusion, Projection(self.dim)))
