"""Any module from images to vectors or to a feature map, as a backbone."""

from torch import Tensor, nn

from lookalike.backbones.base import Activations, Backbone, Preprocessing
from lookalike.errors import LookalikeError


class OwnNetwork(Backbone):
    """It gives one map, and one last layer: that map's mean. Each child that has weights is a stage to unfreeze."""

    def __init__(self, network: nn.Module, preprocessing: Preprocessing) -> None:
        super().__init__(type(network).__name__, preprocessing)
        self.network = network

    def forward(self, images: Tensor) -> Activations:
        return self.activations(self.preprocessing.normalise(images).contiguous())  # it may call `view`

    def activations(self, pixels: Tensor) -> Activations:
        output = self.network(pixels)
        if not isinstance(output, Tensor) or output.ndim not in (2, 4):
            given = f"the shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
            raise LookalikeError(
                f"The backbone {self.name} gives {given}. "
                "It must give one tensor: (batch, channels), or (batch, channels, height, width)."
            )
        maps = output if output.ndim == 4 else output[:, :, None, None]
        vectors = maps.mean(dim=(2, 3))
        return Activations([maps], (vectors[:, :0], vectors))

    def stage_ends(self) -> list[nn.Module]:
        return [child for child in self.network.children() if list(child.parameters())] or [self.network]
