"""The head of CSQ and OrthoHash: one learnt layer, whose signs are the code."""

from torch import Tensor, nn

from lookalike.encoders.encoder import Head
from lookalike.encoders.transforms import WeightedParts
from lookalike.search import Codes


class CodeHead(Head):
    def __init__(self, levels: WeightedParts, num_bits: int, batch_norm: bool) -> None:
        super().__init__()
        self.levels = levels
        self.num_bits = num_bits
        self.batch_norm = batch_norm
        self.hasher = nn.Linear(levels.dim, num_bits)
        self.balance = nn.BatchNorm1d(num_bits) if batch_norm else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        # Inputs of about unit size, as a linear layer's start and its learning rate assume.
        return self.balance(self.hasher(self.levels(features) * self.levels.dim**0.5))

    def signatures(self, features: Tensor) -> Codes:
        return Codes.from_margins(self(features).cpu().numpy())
