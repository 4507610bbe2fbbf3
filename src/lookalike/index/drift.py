"""Whether the photos that came after an index's own quantiser was fitted are like those that it was fitted on."""

import numpy as np

from lookalike.index.storage.snapshot import Snapshot
from lookalike.search import Quantised

DRIFTED_AT = 0.08
FEW_PHOTOS = 500

_FEWEST_TO_JUDGE, _MOST_TO_JUDGE = 10, 1000
_OUTGROWN = 3


def describe_fit(index: Snapshot) -> dict[str, object]:
    """`shift` is the median cosine between two later photos, as seen from the centre of the earlier ones.

    It is 0 where both are of one kind. Otherwise every signature spends its bytes on what all the later photos share.
    """
    if not index.header.encoder.num_bytes or index.header.layout.feature_bytes:
        return {}
    earlier, later = index.state.fitted_on, index.rows(lambda part: part.born_after(index.state.fitted_at))
    about: dict[str, object] = {"fitted_on": earlier, "added_since": len(later)}
    remedy = "Run `lookalike index` with --refit, which encodes every photo again."
    if len(later) > _OUTGROWN * earlier and earlier < FEW_PHOTOS:
        about["advice"] = f"The index has outgrown the {earlier:,} photos that its quantiser was fitted on. {remedy}"
    if len(later) >= _FEWEST_TO_JUDGE:
        chosen = np.random.default_rng(0).permutation(later)[:_MOST_TO_JUDGE].tolist()
        sample, centres = index.signatures[chosen], index.encoder.codebook.centres
        assert isinstance(sample, Quantised)
        # Labels' parts may follow the vector's own, which end with one that holds only a length.
        own = int((~centres.any(axis=(1, 2))).argmax())
        vectors = np.sum([centres[part, codes] for part, codes in enumerate(sample.centres().T[:own])], axis=0)
        directions = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
        cosine = float(np.median((directions @ directions.T)[np.triu_indices(len(sample), 1)]))
        about["shift"] = shift = round(max(cosine - 1 / earlier, 0), 3)  # the centre itself is off by that much
        if shift >= DRIFTED_AT:
            about["advice"] = f"The {len(later):,} later photos have drifted from those of the quantiser. {remedy}"
    return about
