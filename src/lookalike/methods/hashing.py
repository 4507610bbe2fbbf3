"""A binary code, trained by any loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor, nn

from lookalike.errors import LookalikeError, require_count, require_number
from lookalike.methods.supervised import SupervisedModel
from lookalike.nn.backbones.base import Backbone
from lookalike.nn.encoder import Encoder, Extractor, Head
from lookalike.nn.functional.projections import MAX_BITS
from lookalike.nn.heads.code import CodeHead
from lookalike.nn.heads.descriptor import LAST_LAYERS, Pooling, pooled_features
from lookalike.nn.losses import csq, orthohash
from lookalike.nn.losses.csq import CSQLoss
from lookalike.nn.losses.orthohash import OrthoHashLoss
from lookalike.nn.readouts import Maps
from lookalike.nn.transforms import WithinClassWhitening
from lookalike.parts import completed, takes
from lookalike.training.batch import TrainingBatch
from lookalike.training.images import FittingImages
from lookalike.training.whitening import whitening_statistics


@dataclass(kw_only=True, eq=False, repr=False)
class DeepHashing(SupervisedModel):
    """A head on the backbone's features, whose signs are the code. Codes rank by Hamming distance.

    From (batch, 3, size, size) images, `forward` gives the (batch, num_bits) values that the loss sees.

    Attributes:
        num_bits: the length of the code.
        loss: one of `lookalike.losses`, or your own. None takes CSQ's.
        head: any module from (batch, in_features) to (batch, num_bits). None takes a linear layer. A class that
            names `in_channels` gets the backbone's last feature map instead, as (batch, in_channels, height, width).
        pooling: what the head reads: `levels` for the backbone's last two layers, the name of a pooling of its last
            feature map, or a function or module that pools that map. A module may learn.
        weights: the weights of the last two layers, as for HDSH.
        batch_norm: whether batch norm after the head balances the bits.
        damping: whether to damp the directions in which images vary within their class, as HDSH does.
        weighted_bits: whether a query's surer bits count more, as in HDSH.

    Example:
        ```python
        from lookalike.losses import DPSHLoss

        model = DeepHashing(backbone=create_backbone("resnet18"), num_bits=48, loss=DPSHLoss())
        ```
    """

    num_bits: int = 64
    head: Any = None
    pooling: Pooling = LAST_LAYERS
    weights: Sequence[float] = (0.5, 1.0)
    batch_norm: bool = False
    damping: bool = False
    weighted_bits: bool = False
    learning_rate: float = 1e-2

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("model.num_bits", self.num_bits, least=2, most=MAX_BITS)

    def own_loss(self) -> Any:
        return CSQLoss

    def own_network(self, in_features: int, out_features: int) -> nn.Module | None:
        """Returns the head to use where `head` is None. None takes a linear layer."""

    def build_encoder(self, backbone: Backbone, images: FittingImages) -> Encoder:
        settings = {"num_bits": self.num_bits, "batch_norm": self.batch_norm, "weighted_bits": self.weighted_bits}
        if isinstance(self.head, type | partial) and takes(self.head, "in_channels"):
            if self.damping or self.pooling != LAST_LAYERS:
                raise LookalikeError("A head that reads the feature map takes no model.damping and no model.pooling.")
            channels = backbone.probe().stage(-1).shape[1]
            network = completed(self.head, **settings, in_channels=channels, out_features=self.num_bits)
            return Encoder(Extractor(backbone, Maps()), CodeHead(None, network=network, **settings))  # type: ignore[arg-type]

        layers: Any
        readout, layers = pooled_features(backbone, self.pooling, self.weights)
        layers = WithinClassWhitening(layers) if self.damping else layers
        head = completed(self.head, **settings, layers=layers, in_features=layers.dim, out_features=self.num_bits)
        head = self.own_network(layers.dim, self.num_bits) if head is None else head
        if not isinstance(head, Head):
            head = CodeHead(layers, network=head, **settings)  # type: ignore[arg-type]
        return Encoder(Extractor(backbone, readout), head)

    def fit_statistics(self, images: FittingImages) -> None:
        super().fit_statistics(images)
        for part in self.own_head.modules():
            if self.damping and isinstance(part, WithinClassWhitening):
                part.assign(*whitening_statistics(part, images))

    def losses(self, batch: TrainingBatch) -> dict[str, Tensor]:
        if self.batch_norm and len(batch) < 2:
            raise LookalikeError(
                "Batch norm on the code needs two images or more in every batch. "
                "Raise data.batch_size, or give your own loader drop_last=True."
            )
        return super().losses(batch)


@dataclass(kw_only=True, eq=False, repr=False)
class CSQ(DeepHashing):
    """Central similarity quantisation (Yuan et al., 2020): `DeepHashing` with `CSQLoss`.

    Example:
        ```python
        model = CSQ(backbone=create_backbone("resnet18"), num_bits=64)
        ```
    """

    own_loss_keys = ("quantisation_weight",)

    quantisation_weight: float = csq.QUANTISATION_WEIGHT

    def own_loss(self) -> Any:
        require_number("model.quantisation_weight", self.quantisation_weight)
        return partial(CSQLoss, quantisation_weight=self.quantisation_weight)


@dataclass(kw_only=True, eq=False, repr=False)
class OrthoHash(DeepHashing):
    """OrthoHash (Hoe et al., 2021): `DeepHashing` with `OrthoHashLoss`, and batch norm on the code.

    Example:
        ```python
        model = OrthoHash(backbone=create_backbone("resnet18"), num_bits=64)
        ```
    """

    own_loss_keys = ("margin",)

    margin: float = orthohash.MARGIN
    batch_norm: bool = True

    def own_loss(self) -> Any:
        require_number("model.margin", self.margin, most=1)
        return partial(OrthoHashLoss, margin=self.margin)
