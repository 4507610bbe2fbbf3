"""The papers' own networks, from torchvision: AlexNet and VGG with real fc6 and fc7, and GoogLeNet."""

from collections.abc import Mapping
from typing import Any, Self

from torch import Tensor, nn

from lookalike.errors import require_choice
from lookalike.images.preprocess import Preprocessing
from lookalike.nn.backbones.base import Activations, Backbone
from lookalike.nn.backbones.weights import PRETRAINED, RANDOM, fetching, load_strictly, read_weights
from lookalike.nn.functional.pooling import pool_adaptively

TIMM_TAG = ".tv_in1k"  # timm's copies of torchvision's weights
_VGGS = [f"vgg{depth}{norm}" for depth in (11, 13, 16, 19) for norm in ("", "_bn")]
# timm holds VGG's fc6 and fc7 as convolutions, under other names.
_TIMM_LAYERS = {"pre_logits.fc1": "classifier.0", "pre_logits.fc2": "classifier.3"}


class TorchvisionBackbone(Backbone):
    """AlexNet or VGG. A stage ends at the last convolution before each max-pooling."""

    NAMES = ("alexnet", *_VGGS)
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
        _load_weights(backbone, weights, unused=("classifier.6.", "head.fc."))
        return backbone

    def import_file(self, weights: Mapping[str, Tensor]) -> None:
        """Takes the weights in torchvision's form, or in timm's."""
        converted = {}
        for name, tensor in weights.items():
            layer, _, kind = name.rpartition(".")
            if layer in _TIMM_LAYERS:
                name, tensor = f"{_TIMM_LAYERS[layer]}.{kind}", tensor.flatten(1) if kind == "weight" else tensor
            converted[name] = tensor
        self.import_weights(converted)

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
    if weights != RANDOM:
        state = _download(backbone.name) if weights == PRETRAINED else read_weights(weights)
        load_strictly(backbone, state, weights, unused)


def _download(name: str) -> Mapping[str, Tensor]:
    """torchvision's ImageNet weights. VGG's come from Hugging Face, as those of most other backbones do."""
    from timm.models import load_state_dict_from_hf
    from torchvision.models import get_model_weights

    with fetching(name):
        if name in _VGGS:
            return load_state_dict_from_hf(f"timm/{name}{TIMM_TAG}")
        return get_model_weights(name).IMAGENET1K_V1.get_state_dict(check_hash=True)
