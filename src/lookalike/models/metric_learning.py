"""A float descriptor, trained by any loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from lookalike.backbones import Backbone
from lookalike.data.sampling import run_seed
from lookalike.encoders.descriptor_head import DescriptorHead
from lookalike.encoders.encoder import Encoder
from lookalike.encoders.pooled import LAST_LAYERS, Pooling, pooled_encoder
from lookalike.encoders.transforms import Damping, Projection
from lookalike.errors import require_count
from lookalike.maths.spectrum import completed_axes
from lookalike.models.criterion import Criterion
from lookalike.models.damping import fit_damping
from lookalike.models.fitting import Classes, FittingImages
from lookalike.models.supervised import SupervisedModel
from lookalike.parts import completed


@dataclass(kw_only=True, eq=False, repr=False)
class MetricLearning(SupervisedModel):
    """A descriptor that learns by any of pytorch-metric-learning's losses and miners (Musgrave et al., 2020).

    From (batch, 3, size, size) images, `forward` gives (batch, dim) unit vectors, which rank by dot product.
    The head is a linear layer on damped features. It starts at their principal directions, so that an
    untrained model is a good one already.

    Attributes:
        dim: the descriptor's length.
        loss: None is Multi-Similarity (Wang et al., 2019).
        miner: picks the pairs or triplets that the loss sees.
        head: any module from (batch, in_features) to (batch, dim), in place of the linear layer.
        pooling: `levels` for the backbone's last two layers; a pooling's name; or a module, which may learn.
        weights: of the last two layers.
        damping: damp the directions in which images vary within their class.

    Example:
        ```python
        from pytorch_metric_learning import losses, miners

        model = MetricLearning(dim=128, loss=losses.TripletMarginLoss(), miner=miners.MultiSimilarityMiner())
        model = MetricLearning(dim=128, loss=losses.ArcFaceLoss)  # it is told num_classes and embedding_size
        ```
    """

    dim: int = 256
    miner: Any = None
    head: Any = None
    pooling: Pooling = LAST_LAYERS
    weights: Sequence[float] = (0.25, 1.0)
    damping: bool = True
    choose_epochs: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("model.dim", self.dim, least=2)

    @property
    def embedding_size(self) -> int:
        return self.dim

    def own_loss(self) -> Any:
        from pytorch_metric_learning.losses import MultiSimilarityLoss

        return MultiSimilarityLoss

    def build_criterion(self, classes: Classes, miner: Any = None) -> Criterion:
        return super().build_criterion(classes, completed(self.miner))

    def build_encoder(self, backbone: Backbone, images: FittingImages) -> Encoder:
        pooled = pooled_encoder(backbone, self.pooling, weights=self.weights if self.pooling == LAST_LAYERS else None)
        assert isinstance(pooled.head, DescriptorHead)
        reader = Damping(pooled.head.aggregation)
        network = completed(self.head, in_features=reader.dim, out_features=self.dim)
        network = nn.Linear(reader.dim, self.dim) if network is None else network
        return Encoder(pooled.extractor, DescriptorHead(nn.Sequential(reader, network), Projection(self.dim)))

    def fit_statistics(self, images: FittingImages) -> None:
        reader, network = self.own_head.get_submodule("aggregation").children()
        assert isinstance(reader, Damping)
        fit_damping(reader, images, self.damping)
        if self.head is None:
            network.get_parameter("bias").zero_()
            axes = images.spectrum(reader, reader.dim).axes
            network.get_parameter("weight").copy_(
                completed_axes(axes, self.dim, torch.Generator().manual_seed(run_seed()))
            )
