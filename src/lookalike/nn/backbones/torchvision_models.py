"""The papers' own networks, from torchvision: AlexNet and VGG with real fc6 and fc7, and GoogLeNet."""

from typing import Any, Self

from torch import Tensor, nn

from lookalike.errors import require_choice
from lookalike.images.preprocess import Preprocessing
from lookalike.nn.backbones.base import Activations, Backbone
from lookalike.nn.backbones.weights import PRETRAINED, RANDOM, fetching, load_strictly, read_weights
from lookalike.nn.functional.pooling import pool_adaptively


class TorchvisionBackbone(Backbone):
    """AlexNet or VGG. A stage ends at the last convolution before each max-pooling."""

    NAMES = ("alexnet", "vgg16", "vgg19")
    network: Any

    def __init__(self, name: str, preprocessing: Preprocessing, before_relu: bool = False) -> None:
        from torchvision.models import get_model

        super().__init__(name, preprocessing)
        require_choice("backbone.name", name, self.NAMES)
        self.before_relu = before_relu
        self.network = get_model(name)
        del self.network.classifier[-1]
        for layer in self.network.modules():
            if isinstance(layer, nn.ReLU):
                layer.inplace = False  # or it would overwrite a map taken before it

    @classmethod
    def load(cls, name: str, weights: str, image_size: int, before_relu: bool) -> Self:
        backbone = cls(name, Preprocessing(image_size), before_relu)
        _load_weights(backbone, weights, unused=("classifier.6.",))
        return backbone

    def activations(self, pixels: Tensor) -> Activations:
        maps, layers = [], []
        flow = rectified = convolved = pixels
        for layer in self.network.features:
            if isinstance(layer, nn.MaxPool2d):
                maps.append(convolved if self.before_relu else rectified)
            flow = layer(flow)
            convolved, rectified = rectified, flow
        flow = pool_adaptively(self.network.avgpool, flow).flatten(1)
        for layer in self.network.classifier:
            flow = layer(flow)
            if isinstance(layer, nn.ReLU):
                layers.append(flow)
        fc6, fc7 = layers
        return Activations(maps, (fc6, fc7))

    def stage_ends(self) -> list[nn.Module]:
        return [layer for layer in self.network.features if isinstance(layer, nn.MaxPool2d)]


class GoogLeNetBackbone(Backbone):
    """Each of the nine inception blocks is a stage."""

    def __init__(self, name: str, preprocessing: Preprocessing) -> None:
        from torchvision.models import GoogLeNet

        super().__init__(name, preprocessing)
        self.network = GoogLeNet(aux_logits=False, init_weights=False)
        del self.network.avgpool, self.network.dropout, self.network.fc

    @classmethod
    def load(cls, name: str, weights: str, image_size: int) -> Self:
        # The published weights come from TensorFlow, and expect pixels from -1 to 1.
        backbone = cls(name, Preprocessing(image_size, mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5)))
        _load_weights(backbone, weights, unused=("fc.", "aux1.", "aux2."))
        return backbone

    def activations(self, pixels: Tensor) -> Activations:
        maps, ends = [], self.stage_ends()
        for layer in self.network.children():
            pixels = layer(pixels)
            if layer in ends:
                maps.append(pixels)
        return Activations.of_convolutions(maps)

    def stage_ends(self) -> list[nn.Module]:
        return [layer for name, layer in self.network.named_children() if name.startswith("inception")]


def _load_weights(backbone: Backbone, weights: str, unused: tuple[str, ...]) -> None:
    from torchvision.models import get_model_weights

    if weights == PRETRAINED:
        with fetching(backbone.name):
            state = get_model_weights(backbone.name).IMAGENET1K_V1.get_state_dict(check_hash=True)
        load_strictly(backbone, state, weights, unused)
    elif weights != RANDOM:
        load_strictly(backbone, read_weights(weights), weights, unused)
