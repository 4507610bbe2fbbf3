"""A binary code, trained by any loss."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor, nn

from lookalike.data.retrieval_set import RetrievalSet
from lookalike.errors import LookalikeError, require_count, require_number
from lookalike.methods.fitting import FittingImages
from lookalike.methods.supervised import SupervisedModel
from lookalike.methods.training_batch import TrainingBatch
from lookalike.methods.whitening import fit_within_class_whitening
from lookalike.nn.backbones.base import Backbone
from lookalike.nn.encoder import Encoder, Extractor, Head
from lookalike.nn.functional.projections import MAX_BITS
from lookalike.nn.heads.code import CodeHead
from lookalike.nn.heads.descriptor import joined_layers
from lookalike.nn.losses import csq, orthohash
from lookalike.nn.losses.csq import CSQLoss
from lookalike.nn.losses.orthohash import OrthoHashLoss
from lookalike.nn.readouts import LastLayers
from lookalike.nn.transforms import WithinClassWhitening
from lookalike.parts import Unused, completed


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

    def own_loss(self) -> Any:
        return CSQLoss

    def own_network(self, in_features: int, out_features: int) -> nn.Module | None:
        """The method's head, where the user gives none. None is a linear layer."""

    def build_encoder(self, backbone: Backbone, images: FittingImages) -> Encoder:
        joined = joined_layers(backbone, self.weights)
        layers = WithinClassWhitening(joined) if self.damping else joined
        arguments = {"layers": layers, "num_bits": self.num_bits, "batch_norm": self.batch_norm}
        arguments["weighted_bits"] = self.weighted_bits
        head = completed(self.head, **arguments, in_features=layers.dim, out_features=self.num_bits)
        head = self.own_network(layers.dim, self.num_bits) if head is None else head
        if not isinstance(head, Head):
            head = CodeHead(layers, self.num_bits, self.batch_norm, head, self.weighted_bits)
        return Encoder(Extractor(backbone, LastLayers()), head)

    def fit_statistics(self, images: FittingImages) -> None:
        super().fit_statistics(images)
        for reader in self.own_head.modules():
            if self.damping and isinstance(reader, WithinClassWhitening):
                fit_within_class_whitening(reader, images)

    def fits_without_labels(self) -> bool:
        return self.damping

    def unused_keys(self, dataset: RetrievalSet) -> Iterator[Unused]:
        yield from super().unused_keys(dataset)
        if self.bytes:
            yield ["model.weighted_bits"], "model.bytes stores no Hamming code"

    def losses(self, batch: TrainingBatch) -> dict[str, Tensor]:
        if self.batch_norm and len(batch) < 2:
            raise LookalikeError(
                "Batch norm on the code needs two images or more in every batch. "
                "Raise data.batch_size, or give your own loader drop_last=True."
            )
        return super().losses(batch)


@dataclass(kw_only=True, eq=False, repr=False)
class CSQ(DeepHashing):
    """`DeepHashing` with `CSQLoss`: central similarity quantisation (Yuan et al., 2020).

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
    """`DeepHashing` with `OrthoHashLoss` and batch norm (Hoe et al., 2021).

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
