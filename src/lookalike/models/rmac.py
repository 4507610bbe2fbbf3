"""R-MAC (Tolias, Sicre and Jégou, 2016)."""

from dataclasses import dataclass, replace

from lookalike.backbones import Backbone
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.encoders.aggregations import RegionSum
from lookalike.encoders.descriptor_head import DescriptorHead
from lookalike.encoders.encoder import Encoder
from lookalike.encoders.extractor import Extractor
from lookalike.encoders.readouts import RegionMaxima
from lookalike.encoders.transforms import Projection
from lookalike.errors import require_count
from lookalike.models.descriptor import DescriptorModel
from lookalike.models.survey import Survey


@dataclass(kw_only=True, eq=False, repr=False)
class RMac(DescriptorModel):
    stage: int = -1
    levels: int = 3

    def build(self, backbone: Backbone, dataset: RetrievalSet) -> Encoder:
        backbone.require_maps("R-MAC")
        require_count("model.levels", self.levels, most=8)
        extractor = Extractor(backbone, RegionMaxima(self.stage, self.levels))
        channels = extractor.feature_shape()[-1]
        return Encoder(extractor, DescriptorHead(RegionSum(Projection(channels)), Projection(channels)))

    def fit_descriptor(self, survey: Survey) -> None:
        """It is the regions that are whitened, not their sum."""
        if self.whiten:
            assert isinstance(self.head.aggregation, RegionSum)
            whitening = self.head.aggregation.whitening
            spectrum = survey.spectrum(lambda regions: regions, whitening.size)
            # One image's regions overlap, so they count as one when judging whether there are enough.
            self.fit_whitening(whitening, replace(spectrum, count=len(survey.ids)))
            self.head.whitening = Projection(whitening.output_size)
