"""What every backbone offers: the map of any stage, and its last two layers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from lookalike.errors import LookalikeError, first_line
from lookalike.preprocessing import Preprocessing


@dataclass(frozen=True)
class Activations:
    maps: Sequence[Tensor]  # one (batch, channels, height, width) for each stage
    layers: tuple[Tensor, Tensor]  # (batch, size) each: fc6 and fc7, or what stands for them

    @classmethod
    def of_convolutions(cls, maps: Sequence[Tensor]) -> Self:
        return cls(maps, (maps[-2].mean(dim=(2, 3)), maps[-1].mean(dim=(2, 3))))

    @classmethod
    def of_tokens(cls, maps: Sequence[Tensor], summary: Tensor) -> Self:
        """`summary` is the network's own vector for the whole image: most often its class token."""
        return cls(maps, (maps[-1].mean(dim=(2, 3)), summary))

    def stage(self, index: int) -> Tensor:
        count = len(self.maps)
        if type(index) is not int or not -count <= index < count:
            raise LookalikeError(
                f"The backbone has {count} stages, and no stage {index}: "
                f"choose from -{count} (the first) to -1 (the last)."
            )
        return self.maps[index].float()


class Backbone(nn.Module):
    """A network without its classifier, frozen until `unfreeze` is called.

    A subclass's constructor builds the architecture alone, with no download, so that a checkpoint
    opens offline. `create_backbone` adds the weights.
    """

    network: nn.Module
    has_maps = True  # False where the local features lie on no grid

    def __init__(self, name: str, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.name = name
        self.preprocessing = preprocessing
        self._learning: list[str] = []  # names, as synchronised batch norm swaps modules out

    def activations(self, pixels: Tensor) -> Activations:
        """Run the network on normalised (batch, 3, height, width) pixels."""
        raise NotImplementedError

    def stage_ends(self) -> list[nn.Module]:
        """The last module of each stage."""
        raise NotImplementedError

    def export_weights(self) -> dict[str, Tensor]:
        """The network's weights, under names that later versions of its library still read."""
        return dict(self.network.state_dict())

    def import_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Raises RuntimeError unless the weights fit exactly."""
        self.network.load_state_dict(weights)

    def forward(self, images: Tensor) -> Activations:
        """`images` are (batch, 3, height, width), with values from 0 to 255."""
        return self.activations(self.preprocessing.normalise(images).contiguous(memory_format=torch.channels_last))

    @torch.no_grad()
    def probe(self) -> Activations:
        """The activations of a blank image, for their shapes."""
        size = self.preprocessing.image_size
        device = next(self.parameters(), torch.empty(0)).device
        was_training = self.training
        try:
            activations: Activations = self.eval()(torch.zeros(1, 3, size, size, device=device))
        except (RuntimeError, ValueError, AssertionError) as error:
            raise LookalikeError(
                f"{self.name} cannot take {size}-pixel images ({first_line(error)}). "
                "Choose another backbone.image_size."
            ) from error
        self.train(was_training)
        return activations

    def require_maps(self, method: str) -> None:
        if not self.has_maps:
            raise LookalikeError(
                f"{method} needs a network's feature maps, and {self.name} gives only keypoints. "
                "Choose another backbone, or model=bof, vlad, fisher or triangulation."
            )

    @property
    def frozen(self) -> bool:
        return not self._learning

    def learning_parameters(self) -> list[nn.Parameter]:
        """Those of the stages that `unfreeze` has let learn."""
        learning = {weight for name in self._learning for weight in self.get_submodule(name).parameters()}
        return [weight for weight in self.parameters() if weight in learning]

    def unfreeze(self, stages: int | str) -> None:
        """Let the last `stages` stages learn, or "all", and freeze the rest."""
        ends = self.stage_ends() if stages else []
        if stages != "all" and (type(stages) is not int or not 0 <= stages <= len(ends)):
            raise LookalikeError(
                f"model.trainable_stages={stages} does not work: {self.name} has {len(ends)} stages. "
                "Give 0, a number up to that, or all."
            )
        names, modules = map(list, zip(*self.named_modules(), strict=True))
        if stages == 0:
            self._learning = []
        elif isinstance(stages, str) or stages == len(ends):
            self._learning = names[1:]
        else:
            *_, last_frozen = ends[-stages - 1].modules()
            self._learning = names[modules.index(last_frozen) + 1 :]
        self.requires_grad_(False)
        for weight in self.learning_parameters():
            weight.requires_grad_(True)
        self.train(self.training)

    def train(self, mode: bool = True) -> Self:
        """Frozen stages stay in evaluation mode, or their batch norm would drift."""
        super().train(False)
        self.training = mode
        for name in self._learning:
            self.get_submodule(name).train(mode)
        return self
