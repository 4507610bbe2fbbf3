"""Verifying that two pictures show the very same thing, by local features that move together."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from lookalike.cache.folder import file_state
from lookalike.errors import require_count, require_number
from lookalike.images.decode import Box, ImageSource, UnreadableImage
from lookalike.images.keypoints import opencv, sift
from lookalike.reranking.base import Reranker, Shortlist, Verified
from lookalike.reranking.neighbours import expanded
from lookalike.threads import compute_threads, in_threads

_PICTURES_IN_MEMORY = 1200  # 0.26 MB each
_MOST_ZOOM = 8.0
_TRIALS = 1000


class _Features(NamedTuple):
    points: np.ndarray  # (count, 2), in pixels
    descriptors: np.ndarray  # (count, 128), float16
    size: tuple[int, int]


@dataclass(frozen=True)
class GeometricVerification(Reranker):
    """Raises the hits whose RootSIFT features fit the query's under one shift, turn and zoom (Philbin et al., 2007).

    It needs OpenCV. A hit whose file cannot be read keeps its score.

    Attributes:
        num_verified: how many of the first hits it looks at.
        image_size: a picture's longer side is brought to this.
        ratio: a feature's nearest must be nearer than this share of its second nearest.
        tolerance: in pixels, how far a matched feature may lie from its place.
        least_inliers: a score rises by up to `gain`, in step with the features that fit, from here to `most_inliers`.
        expansion: above 0, the verified hits join the query with up to this weight each (Chum et al., 2007), and
            all of the short list is scored again.

    Example:
        ```python
        hit = PhotoIndex("photos.index").search("query.jpg", rerank=GeometricVerification(num_verified=50))[0]
        print(hit.region)
        ```
    """

    shortlist: int = 1000
    num_verified: int = 20
    image_size: int = 512
    max_keypoints: int = 1000
    ratio: float = 0.9
    tolerance: float = 10.0
    least_inliers: int = 6
    most_inliers: int = 26
    gain: float = 0.5
    expansion: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("rerank.num_verified", self.num_verified)
        require_count("rerank.image_size", self.image_size, least=32, most=4096)
        require_count("rerank.max_keypoints", self.max_keypoints, most=20_000)
        require_count("rerank.least_inliers", self.least_inliers, least=2)
        require_count("rerank.most_inliers", self.most_inliers, least=self.least_inliers + 1)
        for name in ("ratio", "tolerance", "gain", "expansion"):
            require_number(f"rerank.{name}", getattr(self, name))

    def check(self, model: object) -> None:
        opencv()

    def rescore(self, hits: Shortlist) -> Verified:
        query = self._features(hits.query)

        def verify(hit: int) -> tuple[int, Box | None]:
            with suppress(UnreadableImage):
                return self._match(query, self._features(hits.picture(hit)))
            return 0, None

        inliers, regions = zip(
            *in_threads(verify, range(min(self.num_verified, len(hits))), compute_threads()), strict=True
        )
        sureness = np.zeros(len(hits))
        sureness[: len(inliers)] = np.interp(inliers, [self.least_inliers, self.most_inliers], [0, 1])
        verified, scores = np.flatnonzero(sureness), hits.scores
        if self.expansion:
            scores = expanded(hits, verified, self.expansion * sureness[verified])
        return Verified(scores + self.gain * sureness, {hit: regions[hit] for hit in verified.tolist()})

    def _features(self, source: ImageSource) -> _Features:
        if not isinstance(source.content, Path):
            return _features.__wrapped__(source, "", self.image_size, self.max_keypoints)
        return _features(source, file_state(source.content), self.image_size, self.max_keypoints)

    def _match(self, query: _Features, other: _Features) -> tuple[int, Box | None]:
        """How many features fit, and the box around them in the other picture."""
        if min(len(query.points), len(other.points)) <= self.least_inliers:
            return 0, None
        cosines = query.descriptors.astype(np.float32) @ other.descriptors.astype(np.float32).T
        rows, nearest = np.arange(len(cosines)), cosines.argmax(axis=1)
        best = cosines[rows, nearest]
        is_mutual = best >= cosines.max(axis=0)[nearest]
        cosines[rows, nearest] = -1
        is_clear = is_mutual & (1 - best < self.ratio**2 * (1 - cosines.max(axis=1)))
        if is_clear.sum() <= self.least_inliers:
            return 0, None
        here, there = query.points[is_clear], other.points[nearest[is_clear]]
        motion, fits = opencv().estimateAffinePartial2D(
            here, there, ransacReprojThreshold=self.tolerance, maxIters=_TRIALS
        )
        if motion is None or not 1 / _MOST_ZOOM < np.hypot(*motion[:, 0]) < _MOST_ZOOM:
            return 0, None
        places = np.unique(there[fits.ravel() > 0].round(), axis=0) / other.size  # SIFT gives a place several turns
        (left, top), (right, bottom) = places.min(axis=0).tolist(), places.max(axis=0).tolist()
        return len(places), (left, top, right, bottom)


@lru_cache(_PICTURES_IN_MEMORY)
def _features(source: ImageSource, state: str, side: int, count: int) -> _Features:
    """`state` tells a file from what it was."""
    picture = source.load(side)
    width, height = (max(round(side * length / max(picture.size)), 1) for length in picture.size)
    points, descriptors = sift(np.asarray(picture.resize((width, height), Image.Resampling.BICUBIC)), count)
    return _Features(points, descriptors.astype(np.float16), (width, height))
