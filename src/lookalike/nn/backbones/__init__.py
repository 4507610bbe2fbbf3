"""From a backbone's name to a frozen network with its weights."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from torch import nn

from lookalike.errors import LookalikeError, require_switch
from lookalike.images.preprocess import CROP_SHARE, Preprocessing
from lookalike.nn.backbones.base import Backbone, OwnNetwork, require_scales
from lookalike.nn.backbones.image_text import ImageTextBackbone, has_two_towers
from lookalike.nn.backbones.sift import SiftBackbone
from lookalike.nn.backbones.timm_models import TimmBackbone
from lookalike.nn.backbones.torchvision_models import TIMM_TAG, GoogLeNetBackbone, TorchvisionBackbone
from lookalike.nn.backbones.transformers_models import TransformersBackbone
from lookalike.nn.backbones.weights import PRETRAINED

DEFAULT_BACKBONE = "facebook/dinov2-small"
# The other presets are timm's or torchvision's names already.
_AS_IN_CONFIGS = {
    "dinov2_small": "facebook/dinov2-small",
    "dinov2_small_registers": "facebook/dinov2-with-registers-small",
    "dinov2_base": "facebook/dinov2-base",
    "siglip2_base": "google/siglip2-base-patch16-224",
}
BACKBONE_CLASSES = (
    TimmBackbone,
    TransformersBackbone,
    ImageTextBackbone,
    TorchvisionBackbone,
    GoogLeNetBackbone,
    SiftBackbone,
    OwnNetwork,
)


def create_backbone(
    name: str | nn.Module = DEFAULT_BACKBONE,
    weights: str = PRETRAINED,
    image_size: int = 224,
    before_relu: bool = False,
    resize: str = "squash",
    scales: Sequence[float] = (1,),
    crop_share: float = CROP_SHARE,
) -> Backbone:
    """A frozen network without its classifier, with the preprocessing that its weights expect.

    Args:
        name: a timm name; a Hugging Face `owner/name` or folder; `dinov2_small_registers`, `dinov2_small`,
            `dinov2_base`, `siglip2_base`, `alexnet`, `googlenet`, or a VGG such as `vgg16`.
            It can also be a module of your own, which takes
            (batch, 3, size, size) images, normalised as for ImageNet, and gives (batch, channels) vectors or
            (batch, channels, height, width) maps.
        weights: "pretrained", "random", or a local file.
        image_size: the side of the network's square input, in pixels.
        before_relu: whether to take AlexNet's or VGG's feature maps before their ReLU.
        resize: how an image is made square. `squash` scales all of it. `crop` takes a square from its middle, and
            `zoom` takes the middle of each side. `pad` keeps its shape and fills the rest. `keep` makes no square:
            the longer side becomes `image_size`.
        scales: the features are averaged over the image at these shares of its size.
        crop_share: how much of the shorter side `crop` keeps, and how much of each side `zoom` keeps.

    Example:
        ```python
        backbone = create_backbone("resnet18", image_size=160)
        model = HDSH(backbone=backbone, trainable_stages=1)
        ```
    """
    Preprocessing(image_size, resize=resize, crop_share=crop_share)  # refuses wrong ones before any download
    require_scales(scales)
    require_switch("backbone.before_relu", before_relu)
    if isinstance(name, nn.Module):
        backbone: Backbone = OwnNetwork(name, Preprocessing(image_size))
    else:
        backbone = _load(full_name(str(name)), str(weights), image_size, before_relu)
        backbone.freeze()
    backbone.set_preprocessing(replace(backbone.preprocessing, resize=resize, crop_share=crop_share), scales)
    return backbone.eval()


def full_name(name: str) -> str:
    return _AS_IN_CONFIGS.get(name, name).removeprefix("timm/")


def _load(name: str, weights: str, image_size: int, before_relu: bool) -> Backbone:
    if (architecture := name.removesuffix(TIMM_TAG)) in TorchvisionBackbone.NAMES:
        return TorchvisionBackbone.load(architecture, weights, image_size, before_relu)
    if before_relu:
        raise LookalikeError(f"backbone.before_relu works with AlexNet and VGG only, not with {name}.")
    if name == "googlenet":
        return GoogLeNetBackbone.load(name, weights, image_size)
    if "/" in name or Path(name, "config.json").is_file():
        return (ImageTextBackbone if has_two_towers(name) else TransformersBackbone).load(name, weights, image_size)
    return TimmBackbone.load(name, weights, image_size)
