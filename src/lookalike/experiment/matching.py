"""The SPoC paper's experiment: are the closest local features of two photos true matches?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from lookalike.errors import LookalikeError, require_count
from lookalike.files import replacing
from lookalike.images.decode import ImageSource
from lookalike.images.preprocess import stacked
from lookalike.nn.backbones import DEFAULT_BACKBONE, create_backbone
from lookalike.nn.backbones.base import Backbone
from lookalike.nn.backbones.sift import SiftBackbone
from lookalike.nn.functional.encodings import fisher_embeddings, gaussian_mixture
from lookalike.nn.functional.projections import Spectrum
from lookalike.nn.readouts import Cells
from lookalike.terminal import say

_GAP = 10
_PANEL_INCHES = 5.5

_PICTURE_SIZE, _NETWORK_SIZE = 640, 448

_COMPONENTS, _FISHER_DIM = 16, 64


def draw_matches(path: Path, first: Image.Image, second: Image.Image, matches: Mapping[str, np.ndarray]) -> None:
    """One panel for each kind of feature, with the first photo above the second."""
    top = first.height + _GAP
    canvas = Image.new("RGB", (max(first.width, second.width), top + second.height), "white")
    canvas.paste(first)
    canvas.paste(second, (0, top))
    height = _PANEL_INCHES * canvas.height / canvas.width + 0.4
    figure = Figure(figsize=(_PANEL_INCHES * len(matches), height), layout="constrained")
    for axes, (kind, rows) in zip(figure.subplots(1, len(matches), squeeze=False)[0], matches.items(), strict=True):
        axes.imshow(canvas)
        for x, y, other_x, other_y in rows:
            axes.plot([x, other_x], [y, other_y + top], marker="o", markersize=4, linewidth=1.2)
        axes.set_title(f"{kind}: {len(rows)} closest", parse_math=False)
        axes.set_axis_off()
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower())


def match(first: Path, second: Path, output: Path, count: int, backbone: str | None, weights: str) -> None:
    require_count("--count", count)
    if output.suffix.lower() not in (".png", ".jpg", ".svg", ".pdf"):
        raise LookalikeError(f"--output {output} must end in .png, .jpg, .svg or .pdf.")
    if output.resolve() in (first.resolve(), second.resolve()):
        raise LookalikeError(f"--output {output} is one of the two photos. Choose another name.")
    pictures = [picture_to_match(ImageSource(path)) for path in (first, second)]
    network = create_backbone(backbone or DEFAULT_BACKBONE, weights, _NETWORK_SIZE)
    draw_matches(output, pictures[0], pictures[1], match_three_ways(pictures[0], pictures[1], network, count))
    say(f"Wrote {output}.")


def picture_to_match(source: ImageSource) -> Image.Image:
    picture = source.load(_PICTURE_SIZE)
    picture.thumbnail((_PICTURE_SIZE, _PICTURE_SIZE))
    return picture


@dataclass(frozen=True)
class LocalFeatures:
    places: np.ndarray  # (count, 2): x and y in the picture's pixels
    vectors: Tensor  # (count, size)


def match_three_ways(first: Image.Image, second: Image.Image, backbone: Backbone, count: int) -> dict[str, np.ndarray]:
    """For each kind of feature, up to `count` matches as rows of x and y in the first, and x and y in the second."""
    sift = [sift_of(first), sift_of(second)]
    pairs = {
        f"cells of {backbone.name}": [cells_of(first, backbone), cells_of(second, backbone)],
        "SIFT": sift,
        "Fisher-embedded SIFT": fisher_embedded(sift),
    }
    return {kind: closest_matches(pair[0], pair[1], count) for kind, pair in pairs.items()}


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
def cells_of(picture: Image.Image, backbone: Backbone) -> LocalFeatures:
    size = backbone.preprocessing.image_size
    activations = backbone(torch.from_numpy(stacked([picture.resize((size, size))])))
    height, width = activations.stage(-1).shape[2:]
    rows, columns = np.divmod(np.arange(height * width), width)
    places = (np.column_stack([columns, rows]) + 0.5) / (width, height) * picture.size
    return LocalFeatures(places, Cells()(activations)[0])


def sift_of(picture: Image.Image) -> LocalFeatures:
    places, descriptors = SiftBackbone.create(root_sift=False).detect(np.asarray(picture))
    return LocalFeatures(places, normalize(torch.from_numpy(descriptors)))


def fisher_embedded(photos: Sequence[LocalFeatures]) -> list[LocalFeatures]:
    """Each keypoint's Fisher vector, under a mixture that is fitted on these photos' own keypoints."""
    together = torch.cat([features.vectors for features in photos])
    if len(together) < 2 * _COMPONENTS:
        return [LocalFeatures(np.zeros((0, 2)), together[:0]) for _ in photos]
    spectrum = Spectrum.from_vectors(together)
    reduced = ((together - spectrum.mean) @ spectrum.axes[:_FISHER_DIM].T).float()
    embedded = fisher_embeddings(reduced, *gaussian_mixture(reduced, _COMPONENTS, seed=0))
    parts = embedded.split([len(features.places) for features in photos])
    return [LocalFeatures(features.places, vectors) for features, vectors in zip(photos, parts, strict=True)]
