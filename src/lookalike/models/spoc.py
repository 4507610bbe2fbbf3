"""SPoC (Babenko and Lempitsky, 2015), and every method that differs from it only in its pooling."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from lookalike.backbones import Backbone
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.encoders.encoder import Encoder
from lookalike.encoders.pooled import pooled_encoder
from lookalike.models.descriptor import DescriptorModel


@dataclass(kw_only=True, eq=False, repr=False)
class SPoC(DescriptorModel):
    pooling: str = "spoc"
    pooling_options: Mapping[str, float] = field(default_factory=dict)
    stage: int | Sequence[int] = -1
    weights: Sequence[float] | None = None
    last_level_weight: float = 0.0
    scales: Sequence[float] = (1,)
    turned_weight: float = 0.0

    def build(self, backbone: Backbone, dataset: RetrievalSet) -> Encoder:
        stages = self.stage if isinstance(self.stage, Sequence) else [self.stage]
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
