"""Fits again what depends on the features, once training has changed them: the head's statistics and the quantiser."""

import copy
from collections.abc import Callable

from lookalike.data.sampling import run_seed
from lookalike.nn.encoder import Encoder, Head
from lookalike.nn.heads.quantised import QuantisedHead, unquantised
from lookalike.processes import from_first_rank
from lookalike.training.images import FittingImages, fitting_mode

_FEW_IMAGES = 100


def refitted_encoder(
    encoder: Encoder, images: FittingImages, refit_head: Callable[[Head, FittingImages], Head] | None, requantise: bool
) -> Encoder:
    """An encoder with the same extractor, and a copy of the head that is fitted on these images.

    Args:
        images: their source must give the features of this extractor.
        refit_head: returns the method's head with new statistics. None keeps them.
        requantise: whether to fit the quantiser again, if there is one.
    """
    refitted = Encoder(encoder.extractor, copy.deepcopy(encoder.head)).eval()
    with fitting_mode(refitted, images.device):
        buffers = from_first_rank(dict(refitted.named_buffers()))  # batch norm's statistics differ between processes
        refitted.load_state_dict(buffers, strict=False)
        if refit_head:
            head = unquantised(refitted.head)
            head.load_state_dict(refit_head(head, images).state_dict())
        if requantise:
            refitted.head = with_fitted_quantiser(refitted.head, images)
    return refitted


def with_fitted_quantiser(head: Head, images: FittingImages) -> Head:
    """A copy of the head, with its quantiser, if it has one, fitted on these images.

    Every process gets the first one's tensors, as rounding can differ between them.
    """
    head = copy.deepcopy(head)
    if isinstance(head, QuantisedHead):
        rows = images.sample(head.to_compress, head.quantiser.size).vectors
        head.fit(rows, run_seed())
        if len(rows) < _FEW_IMAGES and images.source:
            images.source.run_log.note(
                f"The quantiser is fitted on only {len(rows)} images. It works, and would rank better after a few "
                "hundred: data.fit_path takes more photos, without labels."
            )
    head.to(images.device).load_state_dict(from_first_rank(head.state_dict()))
    return head
