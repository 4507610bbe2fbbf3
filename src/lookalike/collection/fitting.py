"""What an index fits on its own photos, and whether later photos still suit it."""

import math

import numpy as np
import torch
from torch.nn.functional import normalize

from lookalike.collection.encoding import Encoding
from lookalike.collection.snapshot import Snapshot
from lookalike.data.phrases import counted
from lookalike.encoders.descriptor_head import DescriptorHead
from lookalike.encoders.quantised_head import QuantisedHead
from lookalike.encoders.quantisers import FITTING_SAMPLE
from lookalike.encoders.transforms import FEWEST_TO_WHITEN, Projection
from lookalike.maths.spectrum import Spectrum
from lookalike.search import Quantised

DIM, SHRINKAGE = 256, 1.0
FEWEST_TO_QUANTISE = FEWEST_TO_WHITEN
DRIFTED_AT = 0.08

_MOST_TO_WHITEN_ON = 30_000
_MOST_BYTES_HELD = 2**30  # some methods' features are whole maps
_FEW = 500
_FEWEST_TO_JUDGE, _MOST_TO_JUDGE = 10, 1000
_OUTGROWN = 3


def sample_size(encoding: Encoding) -> int:
    """How many photos to fit on."""
    if encoding.num_bytes is None:
        return _MOST_TO_WHITEN_ON
    return min(_MOST_BYTES_HELD // (4 * math.prod(encoding.feature_shape)) + 1, FITTING_SAMPLE)


def rows_at_once(encoding: Encoding) -> int:
    """How many photos' features to turn into signatures in one step."""
    return min(sample_size(encoding), 1024)


@torch.no_grad()
def fit(encoding: Encoding, features: torch.Tensor) -> list[str]:
    """Fits the default encoder's whitening and, if asked for, a quantiser on features. Returns notes for the user."""
    encoder, notes = encoding.checkpoint.encoder, []
    head = encoder.head.cpu()
    if encoding.checkpoint_digest is None:
        head = head.head if isinstance(head, QuantisedHead) else head
        assert isinstance(head, DescriptorHead)
        head.whitening = Projection(head.whitening.size)
        notes.append(head.whitening.whiten(Spectrum.from_vectors(head.aggregation(features)), DIM, SHRINKAGE))
    photos = counted(len(features), "photo")
    if encoding.num_bytes and len(features) < FEWEST_TO_QUANTISE:
        notes.append(
            f"With {photos}, the index is too small to fit a quantiser on, and is not compressed yet. Search works. "
            f"The update that brings it to {FEWEST_TO_QUANTISE} photos stores each in {encoding.num_bytes} bytes."
        )
    elif encoding.num_bytes:
        head = QuantisedHead.fitted(head, features, encoding.num_bytes)
        if len(features) < _FEW:
            notes.append(f"The quantiser is fitted on only {photos}. Once there are many more, index with --refit.")
    encoder.head = head
    return [note for note in notes if note]


@torch.no_grad()
def describe_fit(index: Snapshot) -> dict[str, object]:
    """For a quantiser that was fitted on the index's own photos.

    `shift` is the median cosine between two later photos, as seen from the centre of the earlier ones. It is 0 where
    both are of one kind. Otherwise every signature spends its bytes on what all the later photos share.
    """
    if not (earlier := index.catalogue.state.fitted_on):
        return {}
    later = index.catalogue.later()
    about: dict[str, object] = {"fitted_on": earlier, "added_since": len(later)}
    remedy = "Run `lookalike index` with --refit, which encodes every photo again."
    if len(later) > _OUTGROWN * earlier and earlier < _FEW:
        about["advice"] = f"The index has outgrown the {earlier:,} photos that its quantiser was fitted on. {remedy}"
    if len(later) >= _FEWEST_TO_JUDGE:
        sample, head = index.signatures[later[:_MOST_TO_JUDGE]], index.encoder.checkpoint.encoder.head
        assert isinstance(sample, Quantised) and isinstance(head, QuantisedHead)
        centres = torch.from_numpy(sample.centres()[:, : head.quantiser.num_parts]).long()  # labels' parts may follow
        directions = normalize(head.quantiser.cpu().decode(centres))
        cosine = float(np.median((directions @ directions.T).numpy()[np.triu_indices(len(sample), 1)]))
        about["shift"] = shift = round(max(cosine - 1 / earlier, 0), 3)  # the centre itself is off by that much
        if shift >= DRIFTED_AT:
            about["advice"] = f"The {len(later):,} later photos have drifted from those of the quantiser. {remedy}"
    return about
