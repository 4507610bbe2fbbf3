"""Groups of near-identical photos.

The signatures propose each photo's nearest neighbours, and the pixels decide. A signature alone would
not do: two different photos of one thing can share a short code.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from lookalike.collection.store import Snapshot
from lookalike.data.images import ImageSource, UnreadableImage
from lookalike.errors import LookalikeError
from lookalike.search import Gallery
from lookalike.terminal import progress_bar

_NEIGHBOURS = 20
_SKETCH_SIZE = 24


def find_duplicates(index: Snapshot, similarity: float) -> list[list[Path]]:
    """Photos belong together where their tiny copies correlate by at least `similarity`. Largest group first."""
    if not index.photos.is_dir():
        raise LookalikeError(f"The photos are no longer in {index.photos}. Run `lookalike index` on their new place.")
    catalogue = index.catalogue
    paths = [index.photos / os.fsdecode(name) for name in catalogue.names.tolist()]
    neighbours = Gallery(catalogue.signatures).search(catalogue.signatures, _NEIGHBOURS).positions
    with ThreadPoolExecutor(os.cpu_count()) as threads, progress_bar() as bar:
        sketches = np.stack(list(bar.track(threads.map(_sketch, paths), len(paths), description="Comparing")))

    _, first, copy_of = np.unique(catalogue.digests, return_index=True, return_inverse=True)
    pairs = list(enumerate(first[copy_of]))
    for photo, near in enumerate(neighbours):
        correlations = _standardised(sketches[near]) @ _standardised(sketches[[photo]])[0]
        pairs += [(photo, other) for other in near[correlations >= similarity]]
    links = coo_array((np.ones(len(pairs)), tuple(zip(*pairs, strict=True))), shape=(len(paths), len(paths)))
    groups: dict[int, list[Path]] = {}
    for path, group in zip(paths, connected_components(links, directed=False)[1].tolist(), strict=True):
        groups.setdefault(group, []).append(path)
    return sorted((sorted(group) for group in groups.values() if len(group) > 1), key=lambda g: (-len(g), g))


def _sketch(path: Path) -> np.ndarray:
    try:
        picture = ImageSource(path).load(4 * _SKETCH_SIZE)
    except UnreadableImage:
        picture = Image.new("RGB", (1, 1))  # blank, so it correlates with nothing
    return np.asarray(picture.resize((_SKETCH_SIZE, _SKETCH_SIZE), Image.Resampling.BOX))


def _standardised(sketches: np.ndarray) -> np.ndarray:
    """Edges, not shades: any two photos of a bright sky over dark land correlate in their shades."""
    pixels = sketches.astype(np.float32)
    edges = np.hstack([np.diff(pixels, axis=axis).reshape(len(pixels), -1) for axis in (1, 2)])
    return edges / np.maximum(np.linalg.norm(edges, axis=1, keepdims=True), 1e-6)
