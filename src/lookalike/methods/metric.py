"""Float descriptors that learn from labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from lookalike.data.retrieval_set import RetrievalSet
from lookalike.data.sampling import run_seed
from lookalike.errors import require_count
from lookalike.methods.fitting import FittingImages
from lookalike.methods.supervised import SupervisedModel
from lookalike.methods.training_batch import TrainingBatch
from lookalike.methods.whitening import fit_within_class_whitening
from lookalike.nn.aggregations import LayerFusion
from lookalike.nn.backbones.base import Backbone
from lookalike.nn.encoder import Encoder, Extractor
from lookalike.nn.functional.projections import completed_axes
from lookalike.nn.heads.descriptor import LAST_LAYERS, DescriptorHead, Pooling, pooled_encoder
from lookalike.nn.losses.classifiers import CosineClassifierLoss
from lookalike.nn.losses.mining import MultiSimilarityMiner
from lookalike.nn.readouts import Grids
from lookalike.nn.transforms import Projection, WithinClassWhitening
from lookalike.parts import Unused, completed


@dataclass(kw_only=True, eq=False, repr=False)
class MetricLearning(SupervisedModel):
    """A descriptor that learns by any of pytorch-metric-learning's losses and miners (Musgrave et al., 2020).

    From (batch, 3, size, size) images, `forward` gives (batch, dim) unit vectors, which rank by dot product.
    The head is a linear layer on damped features. It starts at their principal directions, so that an
    untrained model is a good one already.

    Attributes:
        dim: the descriptor's length.
        loss: None is Multi-Similarity (Wang et al., 2019), with its miner.
        miner: picks the pairs or triplets that the loss sees.
        head: any module from (batch, in_features) to (batch, dim), in place of the linear layer.
        pooling: `levels` for the backbone's last two layers; a pooling's name; or a module, which may learn.
        weights: of the last two layers.
        damping: damp the directions in which images vary within their class.
        refit_head: while stages learn, they alone take the gradient. The linear layer does not, and is fitted anew
            on their features.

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
        miner = MultiSimilarityMiner() if self.loss is None and self.miner is None else completed(self.miner)
        return None if self._refits and isinstance(miner, MultiSimilarityMiner) and miner.epsilon is None else miner

    def build_encoder(self, backbone: Backbone, images: FittingImages) -> Encoder:
        pooled = pooled_encoder(backbone, self.pooling, weights=self.weights if self.pooling == LAST_LAYERS else None)
        assert isinstance(pooled.head, DescriptorHead)
        reader = WithinClassWhitening(pooled.head.aggregation)
        network = completed(self.head, in_features=reader.dim, out_features=self.dim)
        network = nn.Linear(reader.dim, self.dim) if network is None else network
        return Encoder(pooled.extractor, DescriptorHead(nn.Sequential(reader, network), Projection(self.dim)))

    def prepare_training(self, images: FittingImages) -> None:
        super().prepare_training(images)
        if self.head is None:
            self._parts[1].requires_grad_(not self._refits)

    def losses(self, batch: TrainingBatch) -> dict[str, Tensor]:
        """The head hides what varies within classes, which is what stages must unlearn. Only proxies need its size."""
        if self._refits and not (self.uses_loss and self.criterion.state_dict()):
            return self.terms_on(self._parts[0].undamped(batch.features), batch, whole=True)
        return super().losses(batch)

    def refit(self, images: FittingImages) -> None:
        if self._refits:
            self.fit_statistics(images)

    def fits_without_labels(self) -> bool:
        return self.damping

    def unused_keys(self, dataset: RetrievalSet) -> Iterator[Unused]:
        yield from super().unused_keys(dataset)
        if self.pooling != LAST_LAYERS:
            yield ["model.weights"], "only model.pooling=levels has two parts"
        if not self.tunes or self.head is not None:
            yield ["model.refit_head"], "it is for the linear layer, while stages learn"

    @property
    def _refits(self) -> bool:
        return self.refit_head and self.head is None and self.tunes

    @property
    def _parts(self) -> tuple[WithinClassWhitening, nn.Module]:
        reader, network = self.own_head.get_submodule("aggregation").children()
        assert isinstance(reader, WithinClassWhitening)
        return reader, network

    def fit_statistics(self, images: FittingImages) -> None:
        reader, network = self._parts
        fit_within_class_whitening(reader, images, self.damping)
        if self.head is None:
            network.get_parameter("bias").zero_()
            axes = images.spectrum(reader, reader.dim).axes
            network.get_parameter("weight").copy_(
                completed_axes(axes, self.dim, torch.Generator().manual_seed(run_seed()))
            )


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
