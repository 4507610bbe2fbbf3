"""What every backbone offers: the map of any stage, and its last two layers."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from lookalike.errors import LookalikeError, first_line, require_number
from lookalike.images.preprocess import LEAST_SIDE, Preprocessing
from lookalike.nn.adapters import adapted_layers, adapter_for, merged_layer

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
READING = 3  # the first checkpoint format in which backbones give the outputs that they give now


@dataclass(frozen=True)
class Activations:
    maps: Sequence[Tensor]  # one (batch, channels, height, width) for each stage
    layers: tuple[Tensor, Tensor]  # (batch, size) each: fc6 and fc7, or what stands for them

    @classmethod
    def of_convolutions(cls, maps: Sequence[Tensor], summary: Tensor | None = None) -> Self:
        """A convolutional network's activations. `summary` is its pooled output; None takes the last map's mean."""
        return cls(maps, (maps[-2].mean(dim=(2, 3)), maps[-1].mean(dim=(2, 3)) if summary is None else summary))

    @classmethod
    def of_tokens(cls, maps: Sequence[Tensor], summary: Tensor) -> Self:
        """A transformer's activations. `summary` is its vector for the whole image, most often the class token."""
        return cls(maps, (maps[-1].mean(dim=(2, 3)), summary))

    def stage(self, index: int) -> Tensor:
        count = len(self.maps)
        if type(index) is not int or not -count <= index < count:
            raise LookalikeError(
                f"The backbone has {count} stages, and no stage {index}: "
                f"choose from -{count} (the first) to -1 (the last)."
            )
        return self.maps[index].float()


def require_scales(scales: object) -> None:
    if not isinstance(scales, list | tuple) or not scales:
        raise LookalikeError(f"backbone.scales={scales} does not work: give a list, as 'backbone.scales=[1,0.707]'.")
    for scale in scales:
        require_number("backbone.scales", scale, least=0.1, most=10)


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
        self.scales: Sequence[float] = (1,)  # the image scales that an extractor uses by default
        self._grids: dict[int, list[torch.Size]] = {}
        # Modules are kept by name, because synchronised batch norm replaces them.
        self._in_training_mode: list[str] = []
        self._unfrozen: set[str] = set()
        self._merges_adapters = True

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
        """Loads weights that `export_weights` gave. Raises RuntimeError unless they fit exactly."""
        self.network.load_state_dict(weights)

    def import_file(self, weights: Mapping[str, Tensor]) -> None:
        """Loads the weights of a publisher's file. Raises RuntimeError unless they can be made to fit."""
        self.import_weights(weights)

    def forward(self, images: Tensor) -> Activations:
        """`images` are (batch, 3, height, width), with values from 0 to 255."""
        return self.activations(self.preprocessing.normalise(images).contiguous(memory_format=torch.channels_last))

    def set_preprocessing(self, preprocessing: Preprocessing, scales: Sequence[float]) -> None:
        """Sets how images are resized and normalised. Refuses shapes that the network cannot take."""
        require_scales(scales)
        self.preprocessing, self.scales, size = preprocessing, tuple(scales), preprocessing.image_size
        for scale in scales if self.scales != (1,) or preprocessing.resize == "keep" else ():
            narrowest = min(LEAST_SIDE, size) if preprocessing.resize == "keep" else size
            self.probe((round(scale * size), round(scale * narrowest)))

    def grids(self) -> list[torch.Size]:
        """The height and width of each feature map, for a square input of `image_size`."""
        if (size := self.preprocessing.image_size) not in self._grids:
            self._grids[size] = [maps.shape[2:] for maps in self.probe().maps]
        return self._grids[size]

    @torch.no_grad()
    def probe(self, shape: tuple[int, int] | None = None) -> Activations:
        """The activations of a blank image, for their shapes."""
        height, width = shape or (self.preprocessing.image_size,) * 2
        device = next(self.parameters(), torch.empty(0)).device
        was_training = self.training
        try:
            activations: Activations = self.eval()(torch.zeros(1, 3, height, width, device=device))
        except LookalikeError:
            raise
        except Exception as error:  # each network has exceptions of its own
            raise LookalikeError(
                f"{self.name} cannot take {height} x {width}-pixel images, or give their maps ({first_line(error)}). "
                f"Choose another backbone.{'resize or scales' if shape else 'image_size'}, or another backbone."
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
        return not any(weight.requires_grad for weight in self.parameters())

    @property
    def has_learning_batch_norm(self) -> bool:
        layers = map(self.get_submodule, self._in_training_mode if self.training else ())
        return any(isinstance(layer, BATCH_NORMS) for layer in layers)

    def freeze(self) -> None:
        self.requires_grad_(False).unfreeze(0)

    def unfreeze(self, stages: int | str, frozen_batch_norm: bool = True) -> None:
        """Lets the last `stages` stages learn, or "all", and the weights that the user has set to learn. No others."""
        count = len(self.stage_ends()) if stages else 0
        if stages != "all" and (type(stages) is not int or not 0 <= stages <= count):
            raise LookalikeError(
                f"model.trainable_stages={stages} does not work: {self.name} has {count} stages. "
                "Give 0, a number up to that, or all."
            )
        wanted = count if isinstance(stages, str) else stages
        learning = [name for name, depth in self.depths().items() if depth < wanted] if wanted else []
        own = {name for name, weight in self.named_parameters() if weight.requires_grad} - self._unfrozen
        self._unfrozen = {name for name, _ in self.named_parameters() if name.rpartition(".")[0] in learning} - own
        for name, weight in self.named_parameters():
            weight.requires_grad_(name in own or name in self._unfrozen)
        self._in_training_mode = [
            name for name in learning if not (frozen_batch_norm and isinstance(self.get_submodule(name), BATCH_NORMS))
        ]
        self.train(self.training)

    def unfrozen_parameters(self) -> list[nn.Parameter]:
        """The parameters of the stages that `unfreeze` has made trainable."""
        return [weight for name, weight in self.named_parameters() if name in self._unfrozen]

    def add_adapters(self, stages: int | str, rank: int) -> None:
        """Puts a low-rank adapter on each linear layer and ungrouped convolution of the last stages."""
        self.unfreeze(stages)
        layers = {
            name: layer
            for name, layer in self.network.named_modules()
            if isinstance(layer, nn.Linear | nn.Conv2d)
            and layer.weight.requires_grad
            and getattr(layer, "groups", 1) == 1
        }
        if not layers:
            raise LookalikeError(
                f"These stages of {self.name} have no layer for an adapter. Leave model.lora_rank out."
            )
        self.freeze()
        called: set[nn.Module] = set()
        with ExitStack() as hooks:
            for layer in layers.values():
                hooks.enter_context(layer.register_forward_hook(lambda layer, *_: called.add(layer)))
            self.probe()
        for name, layer in layers.items():
            self.network.set_submodule(name, adapter_for(layer, rank, is_called=layer in called))
        self._merges_adapters = True

    def merge_adapters(self) -> None:
        """Replaces each layer that has an adapter by a plain one with the same output."""
        if self._merges_adapters and (names := adapted_layers(self)):
            for name in names:
                self.set_submodule(name, merged_layer(self.get_submodule(name)))
            vars(self.network).pop("peft_config", None)

    def depths(self) -> dict[str, int]:
        """For each module, how many stages follow its own. What follows the last stage belongs to it."""
        last_modules = [[*end.modules()][-1] for end in self.stage_ends()[:-1]]
        depths, depth = {}, len(last_modules)
        for name, module in self.network.named_modules(prefix="network"):
            depths[name] = depth
            depth -= last_modules.count(module)
        return depths

    def train(self, mode: bool = True) -> Self:
        """Frozen stages stay in evaluation mode, and so does a batch norm whose statistics must not drift."""
        super().train(False)
        self.training = mode
        for name in self._in_training_mode:
            self.get_submodule(name).training = mode
        return self


class OwnNetwork(Backbone):
    """A user's module as a backbone. Its output is the only map, and each child with weights is a stage."""

    def __init__(self, network: nn.Module, preprocessing: Preprocessing) -> None:
        super().__init__(type(network).__name__, preprocessing)
        self.network = network
        self._merges_adapters = False  # a checkpoint opens with the user's network, which will have them again
        if all(
            weight.requires_grad for weight in network.parameters()
        ):  # torch's default, so not a choice of the user's
            self.freeze()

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
