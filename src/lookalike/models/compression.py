"""What `model.bytes` needs of any method."""

import torch

from lookalike.data.sampling import run_seed
from lookalike.encoders.encoder import Encoder
from lookalike.encoders.quantised_head import QuantisedHead
from lookalike.models.fitting import FittingImages

_FEW_IMAGES = 100


@torch.no_grad()
def descriptor_size(encoder: Encoder, device: torch.device) -> int:
    features = torch.zeros(1, *encoder.extractor.feature_shape(), device=device)
    return encoder.head.eval().descriptors(features).shape[1]


def fit_quantiser(head: QuantisedHead, images: FittingImages) -> str | None:
    """Returns a note for the user if the images were few."""
    rows = images.sample(head.to_compress, head.quantiser.size).vectors
    head.fit(rows, run_seed())
    if len(rows) >= _FEW_IMAGES:
        return None
    return (
        f"The quantiser is fitted on only {len(rows)} images. It works, and would rank better after a few hundred: "
        "data.fit_path takes more photos, without labels."
    )
