"""The head of deep hashing: the signs of a learnt network are the code."""

from typing import Any

from torch import Tensor, nn

from lookalike.nn.encoder import Head


class CodeHead(Head):
    """A network whose outputs' signs are the code.

    Args:
        layers: turns the features into a unit vector of `layers.dim` numbers. With None, the features are a feature
            map, and the network reads them as they are.
        network: gives (batch, num_bits). None takes a linear layer.
        kept_bits: the code is cut to this many first bits. None keeps all.
    """

    def __init__(
        self,
        layers: Any,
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
        if self.layers is not None:  # scaled to numbers of about 1, which a linear layer's initialisation assumes
            features = self.layers(features) * self.layers.dim**0.5
        return self.balance(self.hasher(features))[:, : self.kept_bits]

    def inputs(self, features: Tensor) -> Tensor:
        return features.mean(dim=(2, 3)) if self.layers is None else self.layers(features)

    def shorten(self, length: int) -> None:
        self.kept_bits = length

    def outputs(self, features: Tensor) -> dict[str, Tensor]:
        return {"margins": self(features)}
