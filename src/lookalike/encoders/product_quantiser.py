"""Product quantisation (Jégou, Douze and Schmid, 2011)."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from lookalike.encoders.quantisers import Quantiser
from lookalike.maths.additive import NUM_CENTRES

_ITERATIONS = 25


class ProductQuantiser(Quantiser):
    """Cuts a vector into parts of equal length, and stores each part's nearest k-means centre.

    Args:
        size: of a vector.
        num_parts: twice the bytes of a code.
        euclidean: a score is 1 minus half the squared distance between the unit query and the decoded vector.
            Otherwise it is their dot product.
    """

    centres: Tensor

    def __init__(self, size: int, num_parts: int, euclidean: bool = True) -> None:
        super().__init__(size, num_parts)
        self.euclidean = euclidean
        self.register_buffer("centres", torch.zeros(num_parts, NUM_CENTRES, -(-size // num_parts)))

    def encode(self, embeddings: Tensor) -> Tensor:
        return (self._products(embeddings) - self._half_squares).argmax(dim=2)

    def tables(self, embeddings: Tensor) -> Tensor:
        products = self._products(embeddings)
        return products - self._half_squares + 0.5 / self.num_parts if self.euclidean else products

    def decode(self, codes: Tensor) -> Tensor:
        return self.centres[torch.arange(self.num_parts), codes].flatten(1)[:, : self.size]

    @property
    def _half_squares(self) -> Tensor:
        return self.centres.square().sum(dim=2) / 2

    def _cut(self, vectors: Tensor) -> Tensor:
        """(batch, num_parts, length), filled up with zeros."""
        return pad(vectors, (0, self.centres[:, 0].numel() - self.size)).unflatten(1, (self.num_parts, -1))

    def _products(self, vectors: Tensor) -> Tensor:
        return torch.einsum("bpd,pcd->bpc", self._cut(vectors), self.centres)

    def _fit(self, embeddings: Tensor, generator: torch.Generator) -> None:
        """k-means in all parts at once, from the start of k-means++."""
        parts = self._cut(embeddings).transpose(0, 1)
        gaps = torch.full(parts.shape[:2], 1e9)
        for centre in self.centres.unbind(dim=1):
            drawn = torch.multinomial(gaps + 1e-12, 1, generator=generator)
            centre.copy_(parts[torch.arange(self.num_parts), drawn[:, 0]])
            gaps = gaps.minimum((parts - centre[:, None]).square().sum(dim=2))
        for _ in range(_ITERATIONS):
            members = one_hot(self.encode(embeddings), NUM_CENTRES).permute(1, 2, 0).float()
            counts = members.sum(dim=2, keepdim=True)
            self.centres = torch.where(counts > 0, members @ parts / counts, self.centres)
