"""Where HDSH's heads start from. None of this is in the paper."""

import math
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize

from lookalike.data.sampling import run_seed
from lookalike.encoders.hdsh_head import HdshHead
from lookalike.encoders.transforms import Damping
from lookalike.maths.hashing import itq, orthogonal_planes
from lookalike.maths.relevance import is_labelled
from lookalike.models.damping import KNEE, damp, read_on_cpu, within_classes
from lookalike.models.fitting import FittingImages, Rows

_ONE_CLASS_KNEE = 0.25  # a signature with one class needs it to be right more often
_COARSE_SHARE = 0.03  # of all variation, which counts as variation within classes


def start_heads(head: HdshHead, images: FittingImages, damping: bool, planes: str | None, size: int) -> None:
    """`planes` is where the hash layer starts from, or None for a quantised model. Features have `size` numbers."""
    sample = images.sample(lambda features: features, size)
    _start_class_head(head, images, sample, damping, KNEE if planes or head.several_labels else _ONE_CLASS_KNEE)
    inputs = _start_hash_input(head.hash_input, images, sample, damping, quantised=not planes)
    if planes:
        _start_hash_layer(head, inputs, planes)


def _start_class_head(head: HdshHead, images: FittingImages, sample: Rows, damping: bool, knee: float) -> None:
    """A cosine classifier starts at the class means, and a linear one at zero."""
    reader, read = head.class_input, partial(read_on_cpu, device=images.device)
    features, labels = (part[is_labelled(sample.labels)] for part in (sample.vectors, sample.labels))
    layers = sample._replace(vectors=read(reader.layers, features), labels=labels)
    damp(reader, layers.vectors.mean(dim=0), [within_classes(reader, images, layers)] if damping else [], knee)
    if not head.cosine_classifier:
        return
    head.prototypes.copy_(normalize(images.class_means(reader, reader.dim)))
    head.usual_cosine.copy_(read(lambda chunk: head.class_cosines(chunk).amax(dim=1), features).mean())
    if head.class_bias is not None:  # each label starts by being given to as many images as have it
        cosines = read(head.class_cosines, features).sort(dim=0, descending=True).values
        head.class_bias.copy_(
            -head.class_scale * cosines.gather(0, labels.sum(dim=0).clamp(max=len(labels) - 1)[None])[0]
        )


def _start_hash_input(reader: Damping, images: FittingImages, sample: Rows, damping: bool, quantised: bool) -> Tensor:
    """Returns the sample as the hash layer should see it."""
    read = partial(read_on_cpu, vectors=sample.vectors, device=images.device)
    layers = read(reader.layers)
    noise = [within_classes(reader, images, sample._replace(vectors=layers))] if damping else []
    if damping and quantised:  # the few directions that part whole families of classes would take most of the bits
        noise.append(math.sqrt(_COARSE_SHARE * len(noise[0]) / len(layers)) * (layers - layers.mean(dim=0)))
    damp(reader, layers.mean(dim=0), noise)
    inputs = read(reader)
    if damping and images.has_other_photos:  # these have no labels, but an image's neighbours are mostly of its class
        damp(reader, layers.mean(dim=0), [*noise, (layers - layers[_neighbours(inputs, 1)[:, 0]]) / math.sqrt(2)])
        inputs = read(reader)
        inputs = normalize(inputs + inputs[_neighbours(inputs, 2)].sum(dim=1))
    return inputs


def _start_hash_layer(head: HdshHead, inputs: Tensor, start: str) -> None:
    generator = torch.Generator().manual_seed(run_seed())
    if start == "itq":
        planes = itq(inputs, head.num_bits, generator).float()
    else:
        planes = orthogonal_planes(inputs.shape[1], head.num_bits, generator).float()
    # Units that spread by 1/2 stay in the part of the sigmoid where its slope is steep.
    head.hasher.weight.copy_(planes / (2 * (inputs @ planes.T).std()).clamp(min=1e-3))
    head.hasher.bias.zero_()


def _neighbours(vectors: Tensor, count: int) -> Tensor:
    """(vectors, count): the rows nearest to each, itself aside."""
    return (vectors @ vectors.T).fill_diagonal_(-math.inf).topk(count).indices
