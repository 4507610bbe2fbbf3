"""Many real vectors from few photos: DINOv2's patch tokens, whitened to 256 dimensions."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

DIM = 256


def patch_vectors(photos: Sequence[Path], num_asking: int, num_queries: int) -> tuple[np.ndarray, np.ndarray]:
    """Unit rows, 256 for each photo in turn. And queries from the last `num_asking` photos, which give no rows."""
    import torch

    from lookalike import create_backbone
    from lookalike.images.decode import ImageSource
    from lookalike.images.preprocess import encode_photos
    from lookalike.threads import batches

    backbone = create_backbone("dinov2_small")

    @torch.no_grad()
    def tokens(images: np.ndarray) -> np.ndarray:
        return backbone(torch.from_numpy(images)).stage(-1).flatten(2).mT.numpy()

    parts = encode_photos(tokens, batches(map(ImageSource, photos), 4), backbone.preprocessing)
    by_photo, random = np.concatenate([part.whole() for part in parts]), np.random.default_rng(0)
    rows, asking = (part.reshape(-1, part.shape[-1]) for part in np.split(by_photo, [-num_asking]))
    sample = rows[random.permutation(len(rows))[:100_000]]
    variances, axes = np.linalg.eigh(np.cov(sample.T))
    matrix = (axes / np.sqrt(variances))[:, -DIM:].astype(np.float32)

    def whitened(vectors: np.ndarray) -> np.ndarray:
        projected = (vectors - sample.mean(axis=0)) @ matrix
        return projected / np.linalg.norm(projected, axis=1, keepdims=True)

    return whitened(rows), whitened(random.permutation(asking)[:num_queries])
