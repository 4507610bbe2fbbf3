"""The head of every method that ends in a float descriptor, or in the signs of one's projection."""

from torch import Tensor, nn
from torch.nn.functional import normalize

from lookalike.encoders.encoder import Head
from lookalike.encoders.transforms import Projection


class DescriptorHead(Head):
    """Aggregate, whiten, scale to unit length; with `hashing`, project and keep the signs."""

    def __init__(
        self,
        aggregation: nn.Module,
        whitening: Projection,
        hashing: Projection | None = None,
        weighted_bits: bool = False,
    ) -> None:
        super().__init__()
        self.aggregation = aggregation
        self.whitening = whitening
        self.hashing = hashing
        self.weighted_bits = weighted_bits

    def forward(self, features: Tensor) -> Tensor:
        descriptors = self.descriptors(features)
        return descriptors if self.hashing is None else self.hashing(descriptors)

    def descriptors(self, features: Tensor) -> Tensor:
        return normalize(self.whitening(self.aggregation(features)), dim=-1)

    def outputs(self, features: Tensor) -> dict[str, Tensor]:
        return {"descriptor" if self.hashing is None else "margins": self(features)}
