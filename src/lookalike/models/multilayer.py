"""The learnt fusion of a backbone's last stages. Without labels, `SPoC` with several stages joins them instead."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from lookalike.backbones import Backbone
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.encoders.aggregations import LayerFusion
from lookalike.encoders.descriptor_head import DescriptorHead
from lookalike.encoders.encoder import Encoder
from lookalike.encoders.extractor import Extractor
from lookalike.encoders.hdsh_head import CLASS_SCALE
from lookalike.encoders.readouts import Grids
from lookalike.encoders.transforms import Projection
from lookalike.errors import require_count
from lookalike.models.supervised import SupervisedModel


@dataclass(kw_only=True, eq=False, repr=False)
class LearntMultilayer(SupervisedModel):
    """Trained through a cosine classifier, which is dropped afterwards."""

    num_stages: int = 3
    grid: int = 4
    dim: int = 256

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("num_stages", "grid", "dim"):
            require_count(f"model.{name}", getattr(self, name))

    def build_for_classes(self, backbone: Backbone, class_names: list[str], dataset: RetrievalSet) -> Encoder:
        stages, activations = list(range(-self.num_stages, 0)), backbone.probe()
        fusion = LayerFusion([activations.stage(stage).shape[1] for stage in stages], self.dim)
        self.prototypes = nn.Parameter(normalize(torch.randn(len(class_names), self.dim)))
        return Encoder(Extractor(backbone, Grids(stages, self.grid)), DescriptorHead(fusion, Projection(self.dim)))

    def losses(self, features: Tensor, classes: Tensor) -> dict[str, Tensor]:
        return {
            "class": cross_entropy(CLASS_SCALE * self.encoder.head(features) @ normalize(self.prototypes).T, classes)
        }

    def parameter_groups(self) -> list[dict[str, object]]:
        return [*super().parameter_groups(), {"params": [self.prototypes]}]
