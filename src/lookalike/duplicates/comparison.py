"""Whether two pictures are one, resized or recompressed, by their pixels.

Resizing and JPEG change every part of a picture a little. Anything else changes some part a lot, so the
part that differs most decides. A mean would let a shared border, layout or background outvote it.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from lookalike.images.decode import ImageSource

SAME_PICTURE = 0.7  # the similarity from which two pictures are copies, unless the user gives another

_MOST_PIXELS = 2048**2
_SKETCH_SIDE = 16
SKETCH_LENGTH = _SKETCH_SIDE**2 + 1
# A picture may be this much brighter than its copy, if its shades span black to white.
_MOST_GAIN = 1.25
_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], np.float32)
# The channel, the blur in pixels, and the weight of what is left. Blur removes JPEG's noise, so a wide patch
# may differ less than a fine detail. JPEG keeps no fine detail in colour.
_VIEWS = ((0, 1.0, 4.0), (0, 4.0, 8.0), (1, 3.0, 5.0), (2, 3.0, 5.0))


def sketch(path: Path) -> np.ndarray:
    return sketch_of(ImageSource(path).load(8 * _SKETCH_SIDE))


def sketch_of(picture: Image.Image) -> np.ndarray:
    """A short unit vector of the picture's shades. Copies' sketches have a cosine near 1."""
    shades = np.asarray(picture.convert("F").resize((_SKETCH_SIDE, _SKETCH_SIDE), Image.Resampling.BILINEAR)).ravel()
    vector = np.append(shades - shades.mean(), _SKETCH_SIDE)  # the last entry gives a blank picture a direction
    return (vector / np.linalg.norm(vector)).astype(np.float32)


def load_for_comparing(path: Path) -> Image.Image:
    # A decoder that shrinks rounds the size up, which shifts the far edge. At twice the size that is harmless.
    picture = ImageSource(path).load(2 * round(_MOST_PIXELS**0.5))
    scale = min((_MOST_PIXELS / area(picture)) ** 0.5, 1)
    return picture.resize((max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)))


def area(picture: Image.Image) -> int:
    return picture.width * picture.height


def are_copies(first: Image.Image, second: Image.Image, similarity: float) -> bool:
    """Whether no part differs by more than 1 - `similarity`, at the smaller picture's size."""
    small, large = sorted((first, second), key=area)
    pixels = np.asarray(small, np.float32)
    return any(
        all(difference <= 1 - similarity for difference in _differences(pixels, np.asarray(shrunk, np.float32)))
        for shrunk in _shrunk(large, small.size)
    )


def _shrunk(picture: Image.Image, size: tuple[int, int]) -> Iterator[Image.Image]:
    """Programs shrink in three ways, which differ by a part of a pixel: smoothly, by picking, and by blocks."""
    yield picture.resize(size, Image.Resampling.BICUBIC)
    if (factor := round(picture.width / size[0])) > 1:
        yield picture.resize(size, Image.Resampling.NEAREST)
        if (by_blocks := picture.reduce(factor)).size == size:
            yield by_blocks


def _differences(first: np.ndarray, second: np.ndarray) -> Iterator[float]:
    """Each view's largest difference, as a share of the span of shades: faint pictures differ faintly."""
    darker, brighter = sorted((first, second), key=np.mean)
    span = max(*(np.ptp(darker[..., channel]) for channel in range(3)), 1)
    gain = min(_gain(darker, brighter), 1 + (_MOST_GAIN - 1) * span / 255)
    difference = np.minimum(darker, 255 / gain) - brighter / gain
    for channel, blur, weight in _VIEWS:
        yield weight * np.abs(gaussian_filter(difference @ _TO_YCBCR[channel], blur, truncate=3)).max() / span


def _gain(darker: np.ndarray, brighter: np.ndarray) -> float:
    """How much brighter one picture was made. Resizing and JPEG alone keep the mean."""
    unclipped = (darker > 32) & (brighter < 240)
    if brighter.mean() < 1.02 * darker.mean() or not unclipped.any():
        return 1.0
    return max(float(np.median(brighter[unclipped] / darker[unclipped])), 1.0)
