"""The SPoC paper's experiment: are the closest local features of two photos true matches?"""

from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from lookalike.backbones import Backbone
from lookalike.backbones.sift import SiftBackbone
from lookalike.data.pixels import to_tensor
from lookalike.encoders.readouts import Cells
from lookalike.maths.codebooks import gaussian_mixture
from lookalike.maths.encodings import fisher_embeddings
from lookalike.maths.spectrum import Spectrum

_COMPONENTS, _FISHER_DIM = 16, 64


@dataclass(frozen=True)
class LocalFeatures:
    places: np.ndarray  # (count, 2): x and y in the picture's pixels
    vectors: Tensor  # (count, size)


Pair = tuple[LocalFeatures, LocalFeatures]


def match_three_ways(first: Image.Image, second: Image.Image, backbone: Backbone, count: int) -> dict[str, np.ndarray]:
    """For each kind of feature, up to `count` matches as rows of x and y in the first, and x and y in the second."""
    sift = _sift(first), _sift(second)
    pairs = {
        f"cells of {backbone.name}": (_cells(first, backbone), _cells(second, backbone)),
        "SIFT": sift,
        "Fisher-embedded SIFT": _fisher_embedded(sift),
    }
    return {kind: closest_matches(*pair, count) for kind, pair in pairs.items()}


def closest_matches(first: LocalFeatures, second: LocalFeatures, count: int) -> np.ndarray:
    """The pairs with the highest cosine among those that are each other's nearest. No geometry is checked."""
    if not len(first.vectors) or not len(second.vectors):
        return np.zeros((0, 4))
    cosines = normalize(first.vectors) @ normalize(second.vectors).T
    best, partners = cosines.max(dim=1)
    mutual = (cosines.argmax(dim=0)[partners] == torch.arange(len(partners))).nonzero()[:, 0]
    kept = mutual[best[mutual].argsort(descending=True)[:count]].numpy()
    return np.hstack([first.places[kept], second.places[partners.numpy()[kept]]])


@torch.no_grad()
def _cells(picture: Image.Image, backbone: Backbone) -> LocalFeatures:
    size = backbone.preprocessing.image_size
    activations = backbone(to_tensor([picture.resize((size, size))]))
    height, width = activations.stage(-1).shape[2:]
    rows, columns = np.divmod(np.arange(height * width), width)
    places = (np.column_stack([columns, rows]) + 0.5) / (width, height) * picture.size
    return LocalFeatures(places, Cells()(activations)[0])


def _sift(picture: Image.Image) -> LocalFeatures:
    places, descriptors = SiftBackbone.create(root_sift=False).detect(np.asarray(picture))
    return LocalFeatures(places, normalize(torch.from_numpy(descriptors)))


def _fisher_embedded(pair: Pair) -> Pair:
    """The mixture is fitted on the two photos' own keypoints."""
    together = torch.cat([features.vectors for features in pair])
    if len(together) < 2 * _COMPONENTS:
        nothing = LocalFeatures(np.zeros((0, 2)), together[:0])
        return nothing, nothing
    spectrum = Spectrum.from_vectors(together)
    reduced = ((together - spectrum.mean) @ spectrum.axes[:_FISHER_DIM].T).float()
    embedded = fisher_embeddings(reduced, *gaussian_mixture(reduced, _COMPONENTS, seed=0))
    first, second = pair
    return LocalFeatures(first.places, embedded[: len(first.places)]), LocalFeatures(
        second.places, embedded[len(first.places) :]
    )
