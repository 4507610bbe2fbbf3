"""CSQ and OrthoHash: both train each image's code towards a fixed centre of its class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from lookalike.backbones import Backbone
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.encoders.code_head import CodeHead
from lookalike.encoders.encoder import Encoder
from lookalike.encoders.extractor import Extractor
from lookalike.encoders.pooled import joined_levels
from lookalike.encoders.readouts import Levels
from lookalike.errors import require_count, require_number
from lookalike.maths.hashing import MAX_BITS, class_centres
from lookalike.maths.losses import csq_loss, orthohash_loss
from lookalike.models.supervised import SupervisedModel


@dataclass(kw_only=True, eq=False, repr=False)
class CentreHashing(SupervisedModel):
    batch_norm: ClassVar[bool] = False
    learning_rate: float = 1e-2
    num_bits: int = 64
    weights: Sequence[float] = (0.5, 1.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.centres: Tensor
        require_count("model.num_bits", self.num_bits, least=2, most=MAX_BITS)

    def build_for_classes(self, backbone: Backbone, class_names: list[str], dataset: RetrievalSet) -> Encoder:
        self.register_buffer("centres", class_centres(len(class_names), self.num_bits, torch.default_generator))
        head = CodeHead(joined_levels(backbone, self.weights), self.num_bits, self.batch_norm)
        return Encoder(Extractor(backbone, Levels()), head)


@dataclass(kw_only=True, eq=False, repr=False)
class CSQ(CentreHashing):
    """Central similarity quantisation (Yuan et al., 2020)."""

    quantisation_weight: float = 1e-4

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("model.quantisation_weight", self.quantisation_weight)

    def losses(self, features: Tensor, classes: Tensor) -> dict[str, Tensor]:
        return {"central": csq_loss(self.encoder.head(features), self.centres[classes], self.quantisation_weight)}


@dataclass(kw_only=True, eq=False, repr=False)
class OrthoHash(CentreHashing):
    """One loss for all (Hoe et al., 2021)."""

    batch_norm = True
    margin: float = 0.2

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("model.margin", self.margin, most=1)

    def losses(self, features: Tensor, classes: Tensor) -> dict[str, Tensor]:
        return {"cosine": orthohash_loss(self.encoder.head(features), self.centres, classes, self.margin)}
