"""Float descriptors that learn from labels."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from lookalike.data.sampling import run_seed
from lookalike.errors import require_count
from lookalike.methods.supervised import SupervisedModel
from lookalike.nn.aggregations import LayerFusion
from lookalike.nn.backbones.base import Backbone
from lookalike.nn.encoder import Encoder, Extractor, Head
from lookalike.nn.functional.projections import completed_axes
from lookalike.nn.heads.descriptor import LAST_LAYERS, DescriptorHead, Pooling, pooled_features
from lookalike.nn.losses.classifiers import CosineClassifierLoss
from lookalike.nn.losses.mining import MultiSimilarityMiner
from lookalike.nn.readouts import Grids
from lookalike.nn.transforms import Projection, WithinClassWhitening
from lookalike.parts import completed
from lookalike.training.batch import TrainingBatch
from lookalike.training.images import FittingImages
from lookalike.training.whitening import whitening_statistics


@dataclass(kw_only=True, eq=False, repr=False)
class MetricLearning(SupervisedModel):
    """A descriptor that learns by any of pytorch-metric-learning's losses and miners (Musgrave et al., 2020).

    From (batch, 3, size, size) images, `forward` gives (batch, dim) unit vectors, which rank by dot product.
    The head is a linear layer on damped features. It starts at their principal directions, so that an
    untrained model is a good one already.

    Attributes:
        dim: the length of the descriptor.
        loss: None takes the Multi-Similarity loss (Wang et al., 2019), with its miner.
        miner: picks the pairs or triplets that the loss sees.
        head: any module from (batch, in_features) to (batch, dim), in place of the linear layer.
        pooling: what the head reads: `levels` for the backbone's last two layers, the name of a pooling of its last
            feature map, or a function or module that pools that map. A module may learn.
        weights: the weights of the last two layers.
        damping: whether to damp the directions in which images vary within their class.
        refit_head: whether the linear layer is fitted anew on the features of the fine-tuned stages. It then takes
            no gradient, because a head that learns beside the stages overfits first.

    Example:
        ```python
        from pytorch_metric_learning import losses, miners

        model = MetricLearning(dim=128, loss=losses.TripletMarginLoss(), miner=miners.MultiSimilarityMiner())
        model = MetricLearning(dim=128, loss=losses.ArcFaceLoss)  # it is told num_classes and embedding_size
        ```
    """

    length_key = "dim"

    dim: int = 256
    miner: Any = None
    head: Any = None
    pooling: Pooling = LAST_LAYERS
    weights: Sequence[float] = (0.25, 1.0)
    damping: bool = True
    refit_head: bool = True
    choose_epochs: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("model.dim", self.dim, least=2)

    def own_loss(self) -> Any:
        from pytorch_metric_learning.losses import MultiSimilarityLoss

        return MultiSimilarityLoss

    def own_miner(self) -> Any:
        """While only the stages learn, Multi-Similarity keeps all pairs, unless its miner was given an `epsilon`."""
        miner = MultiSimilarityMiner() if self.loss is None and self.miner is None else completed(self.miner)
        keeps_all_pairs = self._refits_head and isinstance(miner, MultiSimilarityMiner) and miner.epsilon is None
        return None if keeps_all_pairs else miner

    def build_encoder(self, backbone: Backbone, images: FittingImages) -> Encoder:
        readout, pooling = pooled_features(backbone, self.pooling, self.weights)
        whitening = WithinClassWhitening(pooling)
        network = completed(self.head, in_features=whitening.dim, out_features=self.dim)
        network = nn.Linear(whitening.dim, self.dim) if network is None else network
        head = DescriptorHead(nn.Sequential(whitening, network), Projection(self.dim))
        return Encoder(Extractor(backbone, readout), head)

    def losses(self, batch: TrainingBatch) -> dict[str, Tensor]:
        """Where the head is fitted anew, the stages learn on their own features.

        The head's damping hides the variation within classes, which is what the stages must unlearn. A loss with
        proxies still goes through the head, as the proxies have the head's size.
        """
        has_proxies = self.criterion.uses_loss and self.criterion.state_dict()
        if self._refits_head and not has_proxies:
            whitening, _ = _parts(self.own_head)
            return self.criterion(whitening.undamped(batch.features), batch, nested=False)
        return super().losses(batch)

    def prepare_training(self, images: FittingImages) -> None:
        super().prepare_training(images)
        if self.head is None:
            _, linear = _parts(self.own_head)
            linear.requires_grad_(not self._refits_head)

    def fit_statistics(self, images: FittingImages) -> None:
        self.own_head.load_state_dict(self._fitted(self.own_head, images).state_dict())

    def refitted_head(self, head: Head, images: FittingImages) -> Head:
        return self._fitted(head, images) if self._refits_head else head

    def _fitted(self, head: Head, images: FittingImages) -> Head:
        """A copy of the head with its whitening fitted, and its linear layer at the principal directions."""
        head = copy.deepcopy(head)
        whitening, network = _parts(head)
        whitening.assign(*whitening_statistics(whitening, images, self.damping))
        if self.head is None:
            axes = images.spectrum(whitening, whitening.dim).axes
            network.weight.copy_(completed_axes(axes, self.dim, torch.Generator().manual_seed(run_seed())))
            network.bias.zero_()
        return head

    @property
    def _refits_head(self) -> bool:
        return self.refit_head and self.head is None and self.recipe.fine_tunes


def _parts(head: Any) -> tuple[WithinClassWhitening, Any]:
    """The whitening of a `MetricLearning` head, and the network that follows it."""
    whitening, network = head.aggregation
    return whitening, network


@dataclass(kw_only=True, eq=False, repr=False)
class LearntMultilayer(SupervisedModel):
    """A descriptor that fuses the backbone's last stages, after an entry in Alibaba's 2015 image search contest.

    Each stage's map passes through a convolution. They are added with learnt weights, and sum-pooled.
    From (batch, 3, size, size) images, `forward` gives (batch, dim) unit vectors.

    Attributes:
        num_stages: how many of the last stages are fused. The original takes GoogLeNet's last 8.
        grid: each map is max-pooled to this size.
        dim: the length of the descriptor.
        loss: None takes a cosine classifier.

    Example:
        ```python
        model = LearntMultilayer(backbone=create_backbone("googlenet"), num_stages=8)
        ```
    """

    length_key = "dim"

    num_stages: int = 3
    grid: int = 4
    dim: int = 256

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("num_stages", "grid", "dim"):
            require_count(f"model.{name}", getattr(self, name))

    def own_loss(self) -> Any:
        return CosineClassifierLoss

    def build_encoder(self, backbone: Backbone, images: FittingImages) -> Encoder:
        stages, activations = list(range(-self.num_stages, 0)), backbone.probe()
        fusion = LayerFusion([activations.stage(stage).shape[1] for stage in stages], self.dim)
        return Encoder(Extractor(backbone, Grids(stages, self.grid)), DescriptorHead(fusion, Projection(self.dim)))
