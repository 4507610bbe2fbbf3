"""Where HDSH's heads start from. None of this is in the paper."""

import math
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize

from lookalike.data.sampling import run_seed
from lookalike.methods.fitting import FittingImages, Rows
from lookalike.methods.whitening import KNEE, damp, read_on_cpu, within_classes
from lookalike.nn.functional.projections import itq, orthogonal_planes
from lookalike.nn.heads.hdsh import HdshHead
from lookalike.nn.transforms import WithinClassWhitening
from lookalike.relevance import is_labelled

_ONE_CLASS_KNEE = 0.25  # a signature with one class needs it to be right more often
# Of all variation, this counts as variation within classes. Fine-tuning stretches what parts the seen classes.
_COARSE_SHARE, _TUNED_COARSE_SHARE = 0.03, 0.1


def start_heads(head: HdshHead, images: FittingImages, damping: bool, planes: str | None, size: int) -> None:
    """`planes` is where the hash layer starts from, or None for a quantised model. Features have `size` numbers."""
    sample = images.sample(lambda features: features, size)
    _start_class_head(head, images, sample, damping, KNEE if planes or head.several_labels else _ONE_CLASS_KNEE)
    inputs = _start_hash_input(head.hash_input, images, sample, damping, 0 if planes else _COARSE_SHARE)
    if planes:
        _start_hash_layer(head, inputs, planes)


def restart_inputs(head: HdshHead, images: FittingImages, damping: bool, quantised: bool, size: int) -> None:
    """For features that have changed. The hash layer stays, and so does a class head that class means cannot match."""
    sample = images.sample(lambda features: features, size)
    if head.cosine_classifier and not head.several_labels:
        _start_class_head(head, images, sample, damping, _ONE_CLASS_KNEE if quantised else KNEE)
    _start_hash_input(head.hash_input, images, sample, damping, _TUNED_COARSE_SHARE * quantised)
    head.is_tuned.fill_(1)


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


def _start_hash_input(
    reader: WithinClassWhitening, images: FittingImages, sample: Rows, damping: bool, coarse_share: float
) -> Tensor:
    """Returns the sample as the hash layer should see it."""
    read = partial(read_on_cpu, vectors=sample.vectors, device=images.device)
    layers = read(reader.layers)
    noise = [within_classes(reader, images, sample._replace(vectors=layers))] if damping else []
    if damping and coarse_share:  # the few directions that part whole families of classes would take most of the bits
        noise.append(math.sqrt(coarse_share * len(noise[0]) / len(layers)) * (layers - layers.mean(dim=0)))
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
