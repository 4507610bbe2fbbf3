"""The head that compresses another head's embedding to a few bytes."""

from typing import Self

import torch
from torch import Tensor

from lookalike.encoders.encoder import Head
from lookalike.encoders.quantisers import AdditiveQuantiser, Quantiser
from lookalike.search import Quantised


class QuantisedHead(Head):
    """Stores `quantiser`'s codes of `head`'s embeddings, and ranks them with the query left as floats."""

    def __init__(self, head: Head, quantiser: Quantiser) -> None:
        super().__init__()
        self.head = head
        self.quantiser = quantiser
        self.class_names = head.class_names

    @classmethod
    @torch.no_grad()
    def fitted(cls, head: Head, features: Tensor, num_bytes: int) -> Self:
        """`head`, compressed by a quantiser that is fitted on these images. One that it has already is replaced."""
        head = head.head if isinstance(head, QuantisedHead) else head
        embeddings = torch.cat([head(batch) for batch in features.split(256)])
        quantiser = AdditiveQuantiser(embeddings.shape[1], 2 * num_bytes).to(embeddings.device)
        quantiser.fit(embeddings)
        return cls(head, quantiser).eval()

    def forward(self, features: Tensor) -> Tensor:
        return self.head(features)

    def errors(self, features: Tensor) -> Tensor:
        """(batch,): how much of each image its signature misses, from 0 to about 1."""
        return self.quantiser.errors(self(features))

    def signatures(self, features: Tensor) -> Quantised:
        embeddings = self(features)
        codes, tables = self.quantiser.encode(embeddings), self.quantiser.tables(embeddings)
        return Quantised.from_centres(codes.cpu().numpy(), tables=tables.cpu().numpy())
