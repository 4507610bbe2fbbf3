"""Which encoders leave their pictures in the space of their backbone's text."""

from lookalike.errors import LookalikeError
from lookalike.nn.backbones.image_text import ImageTextBackbone, TextTower
from lookalike.nn.encoder import Encoder
from lookalike.nn.heads.descriptor import DescriptorHead
from lookalike.nn.heads.quantised import unquantised
from lookalike.nn.readouts import LastLayers
from lookalike.nn.transforms import WeightedParts


def text_tower(encoder: Encoder) -> TextTower:
    backbone, head = encoder.extractor.backbone, unquantised(encoder.head)
    is_own_output = (
        isinstance(encoder.extractor.readout, LastLayers)
        and isinstance(head, DescriptorHead)
        and isinstance(head.aggregation, WeightedParts)
        and not (head.aggregation.weights[0] or head.whitening.dim or head.hashing)
    )
    if not isinstance(backbone, ImageTextBackbone) or not is_own_output:
        raise LookalikeError(
            "Text is compared with the own output of CLIP or SigLIP, and this model gives something else. "
            "Take model=embedding backbone=siglip2_base, with model.bytes if you like."
        )
    return backbone.text_tower()
