"""A binary code, trained by any loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

from lookalike.backbones import Backbone
from lookalike.encoders.code_head import CodeHead
from lookalike.encoders.encoder import Encoder, Head
from lookalike.encoders.extractor import Extractor
from lookalike.encoders.pooled import joined_layers
from lookalike.encoders.readouts import LastLayers
from lookalike.encoders.transforms import Damping
from lookalike.errors import LookalikeError, require_count, require_number
from lookalike.losses import CSQLoss, OrthoHashLoss, csq, orthohash
from lookalike.maths.hashing import MAX_BITS
from lookalike.models.damping import fit_damping
from lookalike.models.fitting import FittingImages
from lookalike.models.supervised import SupervisedModel
from lookalike.parts import completed


@dataclass(kw_only=True, eq=False, repr=False)
class DeepHashing(SupervisedModel):
    """A head on the backbone's last two layers, whose signs are the code. Codes rank by Hamming distance.

    From (batch, 3, size, size) images, `forward` gives the (batch, num_bits) values that the loss sees.

    Attributes:
        num_bits: the code's length.
        loss: one of `lookalike.losses`, or your own. None is CSQ's.
        head: any module from (batch, in_features) to (batch, num_bits). None is a linear layer.
        weights: of the last two layers, as for HDSH.
        batch_norm: balance the bits by batch norm after the head.
        damping: as in HDSH, damp the directions in which images vary within their class.
        weighted_bits: as in HDSH, a query's surer bits count more.

    Example:
        ```python
        from lookalike.losses import DPSHLoss

        model = DeepHashing(backbone=create_backbone("resnet18"), num_bits=48, loss=DPSHLoss())
        ```
    """

    num_bits: int = 64
    head: Any = None
    weights: Sequence[float] = (0.5, 1.0)
    batch_norm: bool = False
    damping: bool = False
    weighted_bits: bool = False
    learning_rate: float = 1e-2

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("model.num_bits", self.num_bits, least=2, most=MAX_BITS)

    @property
    def embedding_size(self) -> int:
        return self.num_bits

    def own_loss(self) -> Any:
        return CSQLoss

    def build_encoder(self, backbone: Backbone, images: FittingImages) -> Encoder:
        joined = joined_layers(backbone, self.weights)
        layers = Damping(joined) if self.damping else joined
        arguments = {"layers": layers, "num_bits": self.num_bits, "batch_norm": self.batch_norm}
        arguments["weighted_bits"] = self.weighted_bits
        head = completed(self.head, **arguments, in_features=layers.dim, out_features=self.num_bits)
        if not isinstance(head, Head):
            head = CodeHead(layers, self.num_bits, self.batch_norm, head, self.weighted_bits)
        return Encoder(Extractor(backbone, LastLayers()), head)

    def fit_statistics(self, images: FittingImages) -> None:
        super().fit_statistics(images)
        for reader in self.own_head.modules():
            if self.damping and isinstance(reader, Damping):
                fit_damping(reader, images)

    def training_step(self, batch: Any, batch_idx: int = 0) -> Tensor:
        if self.batch_norm and len(self.labels_of(batch)) < 2:
            raise LookalikeError(
                "Batch norm on the code needs two images or more in every batch. "
                "Raise data.batch_size, or give your own loader drop_last=True."
            )
        return super().training_step(batch, batch_idx)


@dataclass(kw_only=True, eq=False, repr=False)
class CSQ(DeepHashing):
    """`DeepHashing` with `CSQLoss`: central similarity quantisation (Yuan et al., 2020).

    Example:
        ```python
        model = CSQ(backbone=create_backbone("resnet18"), num_bits=64)
        ```
    """

    quantisation_weight: float = csq.QUANTISATION_WEIGHT

    def own_loss(self) -> Any:
        require_number("model.quantisation_weight", self.quantisation_weight)
        return partial(CSQLoss, quantisation_weight=self.quantisation_weight)


@dataclass(kw_only=True, eq=False, repr=False)
class OrthoHash(DeepHashing):
    """`DeepHashing` with `OrthoHashLoss` and batch norm (Hoe et al., 2021).

    Example:
        ```python
        model = OrthoHash(backbone=create_backbone("resnet18"), num_bits=64)
        ```
    """

    margin: float = orthohash.MARGIN
    batch_norm: bool = True

    def own_loss(self) -> Any:
        require_number("model.margin", self.margin, most=1)
        return partial(OrthoHashLoss, margin=self.margin)
