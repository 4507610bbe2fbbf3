"""The head of deep hashing: the signs of a learnt network are the code."""

from torch import Tensor, nn

from lookalike.nn.encoder import Head
from lookalike.nn.transforms import WeightedParts, WithinClassWhitening


class CodeHead(Head):
    """`network` maps (batch, layers.dim) to (batch, num_bits). Without one, that is a linear layer.

    With `kept_bits`, the code is only so many of its first values.
    """

    def __init__(
        self,
        layers: WeightedParts | WithinClassWhitening,
        num_bits: int,
        batch_norm: bool,
        network: nn.Module | None = None,
        weighted_bits: bool = False,
        kept_bits: int | None = None,
    ) -> None:
        super().__init__()
        self.layers = layers
        self.num_bits = num_bits
        self.batch_norm = batch_norm
        self.weighted_bits = weighted_bits
        self.kept_bits = kept_bits
        self._has_network = network is not None
        self.hasher = nn.Linear(layers.dim, num_bits) if network is None else network
        self.balance = nn.BatchNorm1d(num_bits) if batch_norm else nn.Identity()

    @property
    def network(self) -> nn.Module | None:
        return self.hasher if self._has_network else None

    def forward(self, features: Tensor) -> Tensor:
        # Inputs of about unit size, as a linear layer's start and its learning rate assume.
        return self.balance(self.hasher(self.layers(features) * self.layers.dim**0.5))[:, : self.kept_bits]

    def inputs(self, features: Tensor) -> Tensor:
        return self.layers(features)

    def shorten(self, length: int) -> None:
        self.kept_bits = length

    def outputs(self, features: Tensor) -> dict[str, Tensor]:
        return {"margins": self(features)}
