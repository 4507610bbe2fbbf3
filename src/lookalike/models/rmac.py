"""R-MAC (Tolias, Sicre and Jégou, 2016)."""

from dataclasses import dataclass, replace

from lookalike.backbones import Backbone
from lookalike.encoders.aggregations import RegionSum
from lookalike.encoders.descriptor_head import DescriptorHead
from lookalike.encoders.encoder import Encoder
from lookalike.encoders.extractor import Extractor
from lookalike.encoders.readouts import RegionMaxima
from lookalike.encoders.transforms import Projection
from lookalike.models.descriptor import DescriptorModel
from lookalike.models.fitting import FittingImages


@dataclass(kw_only=True, eq=False, repr=False)
class RMac(DescriptorModel):
    """Regional maximum activations of convolutions (Tolias, Sicre and Jégou, 2016).

    From (batch, 3, size, size) images, `forward` gives (batch, dim) unit vectors.

    Attributes:
        stage: whose map is pooled.
        levels: how many sizes of square the regions have.

    Example:
        ```python
        model = RMac(backbone=create_backbone("resnet50"))
        ```
    """

    stage: int = -1
    levels: int = 3

    def build(self, backbone: Backbone, images: FittingImages) -> Encoder:
        backbone.require_maps("R-MAC")
        extractor = Extractor(backbone, RegionMaxima(self.stage, self.levels))
        channels = extractor.feature_shape()[-1]
        return Encoder(extractor, DescriptorHead(RegionSum(Projection(channels)), Projection(channels)))

    def fit_descriptor(self, images: FittingImages) -> None:
        """It is the regions that are whitened, not their sum."""
        if self.whiten:
            assert isinstance(self.head.aggregation, RegionSum)
            whitening = self.head.aggregation.whitening
            spectrum = images.spectrum(lambda regions: regions, whitening.size)
            # One image's regions overlap, so they count as one when judging whether there are enough.
            self.fit_whitening(whitening, replace(spectrum, count=len(images.ids)))
            self.head.whitening = Projection(whitening.output_size).to(images.device)
