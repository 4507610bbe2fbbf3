"""Bag of features, VLAD, Fisher vectors and triangulation embedding, over a map's cells or over SIFT."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lookalike.data.sampling import run_seed
from lookalike.errors import LookalikeError, require_choice, require_count
from lookalike.methods.descriptor import DescriptorModel
from lookalike.nn import aggregations
from lookalike.nn.aggregations import without_padding
from lookalike.nn.backbones.base import Backbone
from lookalike.nn.encoder import Encoder, Extractor
from lookalike.nn.functional.encodings import gaussian_mixture, inverse_document_frequency, k_means, triangulate
from lookalike.nn.functional.projections import Spectrum
from lookalike.nn.heads.descriptor import DescriptorHead
from lookalike.nn.readouts import Cells
from lookalike.nn.transforms import Projection
from lookalike.training.images import FittingImages

ENCODINGS = {
    "bof": aggregations.BagOfFeatures,
    "vlad": aggregations.Vlad,
    "fisher": aggregations.FisherVector,
    "triangulation": aggregations.Triangulation,
}
_SAMPLE_FEATURES = 100_000
_LONGEST_TRIANGULATION = 8192  # its whitening is a square matrix, applied to every local feature
_TRIANGULATION_SHRINKAGE = 0.01


@dataclass(kw_only=True, eq=False, repr=False)
class LocalEncoding(DescriptorModel):
    """A classical encoding of local features, which are a map's cells or SIFT descriptors.

    From (batch, 3, size, size) images, `forward` gives (batch, dim) unit vectors.

    Attributes:
        encoding: `bof`, `vlad`, `fisher` or `triangulation`.
        stage: the stage whose feature map gives the local features, one for each cell.
        num_centres: the size of the codebook.
        local_dim: PCA first shortens each local feature to this length.
    """

    encoding: str = "vlad"
    stage: int = -1
    num_centres: int = 64
    local_dim: int = 128
    shrinkage: float = 1.0  # these vectors have far more dimensions than there are images to fit on

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("model.encoding", self.encoding, ENCODINGS)
        require_count("model.num_centres", self.num_centres, most=_SAMPLE_FEATURES)
        require_count("model.local_dim", self.local_dim)
        if self.encoding == "triangulation" and self.num_centres * self.local_dim > _LONGEST_TRIANGULATION:
            raise LookalikeError(
                f"For triangulation, model.num_centres times model.local_dim can be {_LONGEST_TRIANGULATION} at most."
            )

    @property
    def uses_seed(self) -> bool:
        return True

    def build(self, backbone: Backbone, images: FittingImages) -> Encoder:
        extractor = Extractor(backbone, Cells(self.stage))
        aggregation = ENCODINGS[self.encoding](Projection(extractor.feature_shape()[-1]), num_centres=1)
        return Encoder(extractor, DescriptorHead(aggregation, Projection(aggregation.dim)))

    def fit_descriptor(self, images: FittingImages) -> None:
        features = self._sample_local_features(images)
        spectrum, reduction = Spectrum.from_vectors(features), Projection(features.shape[1])
        if spectrum.rank == 0 or len(features) < self.num_centres:
            raise LookalikeError(
                f"{len(features):,} local features, or too uniform ones, cannot make {self.num_centres:,} centres. "
                "Give more photos with data.fit_path, or a smaller model.num_centres."
            )
        reduction.assign(spectrum.mean, spectrum.axes[: self.local_dim])
        features = reduction(features)

        self.head.aggregation = aggregation = ENCODINGS[self.encoding](reduction, self.num_centres)
        if isinstance(aggregation, aggregations.FisherVector):
            mixture = gaussian_mixture(features, self.num_centres, run_seed())
            aggregation.weights, aggregation.centres, aggregation.deviations = mixture
        else:
            aggregation.centres = k_means(features, self.num_centres, run_seed())
        if isinstance(aggregation, aggregations.BagOfFeatures):
            counts = images.sample(aggregation.to(images.device), aggregation.dim).vectors
            aggregation.word_weights = inverse_document_frequency(counts).to(images.device)
        if isinstance(aggregation, aggregations.Triangulation):
            aggregation.whitening.assign(*_direction_whitening(features, aggregation.centres))
        self.head.whitening = Projection(aggregation.dim)
        self.head.to(images.device)
        super().fit_descriptor(images)

    def _sample_local_features(self, images: FittingImages) -> Tensor:
        """Takes equally many local features from each image of a sample, at seeded positions."""
        cells, channels = self.encoder.extractor.feature_shape()
        each = min(cells, -(-_SAMPLE_FEATURES // images.sample_size(1)))
        chosen = torch.randperm(cells, generator=torch.Generator().manual_seed(run_seed()))[:each]
        return without_padding(images.sample(lambda features: features[:, chosen], each * channels).vectors)


@dataclass(kw_only=True, eq=False, repr=False)
class VLAD(LocalEncoding):
    """VLAD (Jégou et al., 2010): the summed residuals of the local features at each centre, whitened.

    Example:
        ```python
        model = VLAD(backbone=create_backbone("resnet18"), dim=256)
        ```
    """


@dataclass(kw_only=True, eq=False, repr=False)
class BagOfFeatures(LocalEncoding):
    """Bag of features (Sivic and Zisserman, 2003): weighted counts of each local feature's nearest centre, whitened.

    Example:
        ```python
        model = BagOfFeatures(backbone=create_backbone("resnet18"), dim=256)
        ```
    """

    encoding: str = "bof"
    num_centres: int = 2048


@dataclass(kw_only=True, eq=False, repr=False)
class FisherVector(LocalEncoding):
    """Fisher vectors (Perronnin, Sánchez and Mensink, 2010): a Gaussian mixture's gradients, whitened.

    Example:
        ```python
        model = FisherVector(backbone=create_backbone("resnet18"), dim=256)
        ```
    """

    encoding: str = "fisher"
    local_dim: int = 64


@dataclass(kw_only=True, eq=False, repr=False)
class TriangulationEmbedding(LocalEncoding):
    """Triangulation embedding (Jégou and Zisserman, 2014): summed unit directions from all centres, whitened.

    Example:
        ```python
        model = TriangulationEmbedding(backbone=create_backbone("resnet18"), dim=256)
        ```
    """

    encoding: str = "triangulation"
    num_centres: int = 16
    local_dim: int = 64


def _direction_whitening(features: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the square matrix that whiten the directions from these centres to the features."""
    size = centres.numel()
    total, outer_products = torch.zeros(size).double(), torch.zeros(size, size).double()
    for chunk in features.split(4096):
        directions = triangulate(chunk, centres).double()
        total, outer_products = total + directions.sum(dim=0), outer_products + directions.T @ directions
    spectrum = Spectrum.from_sums(len(features), total, outer_products)
    matrix = torch.zeros(size, size)
    matrix[: spectrum.rank] = spectrum.whitening(size, _TRIANGULATION_SHRINKAGE)
    return spectrum.mean, matrix
