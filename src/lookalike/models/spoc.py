"""SPoC (Babenko and Lempitsky, 2015), and every method that differs from it only in its pooling."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lookalike.backbones import Backbone
from lookalike.encoders.encoder import Encoder
from lookalike.encoders.pooled import LAST_LAYERS, Pooling, pooled_encoder
from lookalike.encoders.transforms import Damping
from lookalike.errors import LookalikeError
from lookalike.models.damping import fit_damping
from lookalike.models.descriptor import DescriptorModel
from lookalike.models.fitting import FittingImages


@dataclass(kw_only=True, eq=False, repr=False)
class SPoC(DescriptorModel):
    """Sum-pooled convolutional features, PCA-whitened (Babenko and Lempitsky, 2015), or any other pooling.

    From (batch, 3, size, size) images, `forward` gives (batch, dim) unit vectors, which rank by dot product.

    Attributes:
        pooling: `spoc`, `sum`, `max`, `gem`, `crow` or a registered function's name; `levels` for the last two
            layers, which HDSH reads; or a function or module from (batch, channels, height, width) to (batch, size).
        pooling_options: the named pooling's own arguments, such as GeM's `p`.
        stage: whose map is pooled. -1 is the backbone's last, and a list joins several.
        weights: one for each stage.
        last_level_weight: above 0, fc7 or a transformer's class token joins the stages.
        scales: the image's sizes, as shares of the backbone's.
        turned_weight: above 0, the image turned a quarter left and right is added, for photos that lie on their side.

    Example:
        ```python
        model = SPoC(backbone=create_backbone("resnet18"), pooling="gem", dim=128)
        pl.Trainer().fit(model, datamodule=Folder(path="photos"))
        ```
    """

    pooling: Pooling = "spoc"
    pooling_options: Mapping[str, float] = field(default_factory=dict)
    stage: int | Sequence[int] = -1
    weights: Sequence[float] | None = None
    last_level_weight: float = 0.0
    scales: Sequence[float] = (1,)
    turned_weight: float = 0.0

    def build(self, backbone: Backbone, images: FittingImages) -> Encoder:
        stages: Any = self.stage if isinstance(self.stage, list | tuple) else [self.stage]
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


@dataclass(kw_only=True, eq=False, repr=False)
class ITQ(SPoC):
    """Iterative quantisation (Gong and Lazebnik, 2011) of the features that HDSH reads.

    From (batch, 3, size, size) images, `forward` gives (batch, num_bits) values whose signs are the code.

    Attributes:
        damping: as in HDSH, damp the directions in which images vary within their class. This needs labels.

    Example:
        ```python
        model = ITQ(backbone=create_backbone("resnet18"), num_bits=64)
        ```
    """

    pooling: Pooling = LAST_LAYERS
    weights: Sequence[float] | None = (0.5, 1.0)
    whiten: bool = False
    num_bits: int | None = 64
    damping: bool = False

    @property
    def reads_labels(self) -> bool:
        return self.damping

    def fit_descriptor(self, images: FittingImages) -> None:
        if self.damping:
            if not images.classes.names:
                raise LookalikeError(
                    "model.damping needs training images with labels, and there are none. Leave it out."
                )
            self.head.aggregation = reader = Damping(self.head.aggregation).to(images.device)
            fit_damping(reader, images)
        super().fit_descriptor(images)


@dataclass(kw_only=True, eq=False, repr=False)
class LSH(ITQ):
    """As `ITQ`, with random hyperplanes through the mean (Charikar, 2002).

    Example:
        ```python
        model = LSH(backbone=create_backbone("resnet18"), num_bits=256)
        ```
    """

    hashing: str = "lsh"
