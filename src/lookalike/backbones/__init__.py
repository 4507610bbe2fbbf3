"""One interface over the networks of timm, transformers and torchvision."""

from lookalike.backbones.base import Activations, Backbone, Preprocessing
from lookalike.backbones.factory import BACKBONE_CLASSES, create_backbone

__all__ = ["BACKBONE_CLASSES", "Activations", "Backbone", "Preprocessing", "create_backbone"]
