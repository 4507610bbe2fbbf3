"""From a backbone's name to a frozen network with its weights."""

from pathlib import Path

from lookalike.backbones.base import Backbone
from lookalike.backbones.sift import SiftBackbone
from lookalike.backbones.timm_models import TimmBackbone
from lookalike.backbones.torchvision_models import GoogLeNetBackbone, TorchvisionBackbone
from lookalike.backbones.transformers_models import TransformersBackbone
from lookalike.backbones.weights import PRETRAINED
from lookalike.errors import LookalikeError

DEFAULT_BACKBONE = "facebook/dinov2-small"
BACKBONE_CLASSES = (TimmBackbone, TransformersBackbone, TorchvisionBackbone, GoogLeNetBackbone, SiftBackbone)


def create_backbone(
    name: str = DEFAULT_BACKBONE, weights: str = PRETRAINED, image_size: int = 224, before_relu: bool = False
) -> Backbone:
    """
    Args:
        name: one of the papers' networks, a timm name, or a Hugging Face `owner/name` or folder.
        weights: "pretrained", "random", or a local file.
        before_relu: take AlexNet's and VGG's maps before their ReLU.
    """
    name, weights = str(name).removeprefix("timm/"), str(weights)
    backbone: Backbone
    if name in TorchvisionBackbone.NAMES:
        backbone = TorchvisionBackbone.load(name, weights, image_size, before_relu)
    elif before_relu:
        raise LookalikeError(f"backbone.before_relu works with AlexNet and VGG only, not with {name}.")
    elif name == "googlenet":
        backbone = GoogLeNetBackbone.load(name, weights, image_size)
    elif "/" in name or Path(name, "config.json").is_file():
        backbone = TransformersBackbone.load(name, weights, image_size)
    else:
        backbone = TimmBackbone.load(name, weights, image_size)
    backbone.unfreeze(0)
    return backbone.eval()
