"""What this project adds to HDSH: damped inputs, heads that start from statistics, and a loss for fine-tuning."""

import copy
import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from lookalike.data.sampling import run_seed
from lookalike.nn.functional.projections import itq, orthogonal_planes
from lookalike.nn.heads.hdsh import HdshHead
from lookalike.relevance import is_labelled
from lookalike.training.batch import TrainingBatch
from lookalike.training.images import FittingImages, Rows
from lookalike.training.objective import Criterion, Objective
from lookalike.training.whitening import KNEE, apply_on, damping_matrix, within_class_deviations

# A sigmoid for each label needs a gentler slope than a softmax. And a code says little about which labels two images
# share, so the labels count for more.
MULTI_LABEL_SETTINGS = {"several_labels": True, "class_scale": 20.0, "class_trust": 4.0}
# ITQ's planes are good already, and fast training on the labelled images alone would undo them.
HASH_LEARNING_RATES = {"random": 1e-2, "itq": 1e-3}

_ONE_CLASS_KNEE = 0.25  # stronger damping, for a signature that stores only one class and needs it to be right
# The share of the total variation that is damped too, in a quantised descriptor. The few directions that separate
# whole families of classes would otherwise take most of the bits, and fine-tuning stretches them further.
_COARSE_SHARE, _TUNED_COARSE_SHARE = 0.03, 0.1


class DescriptorLoss(Objective):
    """Trains the backbone's stages by the Multi-Similarity loss, on the descriptor that is hashed or quantised."""

    def __init__(self, multi_label: bool, teacher_weight: float | None) -> None:
        from pytorch_metric_learning.losses import MultiSimilarityLoss

        super().__init__(Criterion(MultiSimilarityLoss(), None, multi_label), teacher_weight=teacher_weight)

    def forward(self, head: HdshHead, batch: TrainingBatch) -> dict[str, Tensor]:  # type: ignore[override]
        terms = super().forward(head.hash_input.undamped(batch.features), batch)
        return {"descriptor": terms.pop("loss"), **terms}


def first_margins(margins: Tensor, length: int) -> Tensor:
    """The margins of a shorter code, whose threshold is the mean of its own units."""
    return margins[:, :length] - margins[:, :length].mean(dim=1, keepdim=True)


def initialised(head: HdshHead, images: FittingImages, damping: bool, planes: str | None) -> HdshHead:
    """A copy of the head that is a good model before any step.

    Args:
        planes: how the hash layer starts: `itq` or `random`. None is for a quantised model, which does not use it.
    """
    sample = images.sample_features()
    knee = KNEE if planes or head.several_labels else _ONE_CLASS_KNEE
    head = _with_class_head(head, images, sample, damping, knee)
    head, hash_inputs = _with_hash_input(head, images, sample, damping, 0 if planes else _COARSE_SHARE)
    if planes:
        head.hasher.weight.copy_(_hash_planes(hash_inputs, head.num_bits, planes))
        head.hasher.bias.zero_()
    return head


def refitted(head: HdshHead, images: FittingImages, damping: bool, quantised: bool) -> HdshHead:
    """A copy of the head for fine-tuned features. It keeps its hash layer, and a linear or multi-label class head."""
    sample = images.sample_features()
    if head.cosine_classifier and not head.several_labels:
        head = _with_class_head(head, images, sample, damping, _ONE_CLASS_KNEE if quantised else KNEE)
    head, _ = _with_hash_input(head, images, sample, damping, _TUNED_COARSE_SHARE if quantised else 0)
    head.is_tuned.fill_(1)
    return head


def _with_class_head(head: HdshHead, images: FittingImages, sample: Rows, damping: bool, knee: float) -> HdshHead:
    """A copy with a damped class input. Its prototypes are the class means, and a linear classifier stays at zero."""
    head = copy.deepcopy(head)
    whitening, labelled = head.class_input, is_labelled(sample.labels)
    features, labels = sample.vectors[labelled], sample.labels[labelled]
    layers = Rows(sample.ids[labelled.numpy()], apply_on(images.device, whitening.layers, features), labels)
    noise = [within_class_deviations(whitening, images, layers)] if damping else []
    whitening.assign(layers.vectors.mean(dim=0), damping_matrix(noise, whitening.dim, knee))
    if not head.cosine_classifier:
        return head

    head.prototypes.copy_(normalize(images.class_means(whitening, whitening.dim)))
    head.usual_cosine.copy_(apply_on(images.device, lambda rows: head.class_cosines(rows).amax(dim=1), features).mean())
    if head.class_bias is not None:  # at first, each label is predicted for as many images as have it
        cosines = apply_on(images.device, head.class_cosines, features).sort(dim=0, descending=True).values
        counts = labels.sum(dim=0).clamp(max=len(labels) - 1)
        head.class_bias.copy_(-head.class_scale * cosines.gather(0, counts[None])[0])
    return head


def _with_hash_input(
    head: HdshHead, images: FittingImages, sample: Rows, damping: bool, coarse_share: float
) -> tuple[HdshHead, Tensor]:
    """A copy with a damped hash input, and the vectors of the sample that the hash layer should be fitted on."""
    head = copy.deepcopy(head)
    whitening = head.hash_input
    layers = apply_on(images.device, whitening.layers, sample.vectors)
    mean = layers.mean(dim=0)
    noise = [within_class_deviations(whitening, images, sample._replace(vectors=layers))] if damping else []
    if damping and coarse_share:
        noise.append(math.sqrt(coarse_share * len(noise[0]) / len(layers)) * (layers - mean))
    whitening.assign(mean, damping_matrix(noise, whitening.dim))
    inputs = apply_on(images.device, whitening, sample.vectors)

    if damping and images.has_unlabelled:  # an image's nearest neighbours stand in for its class
        noise.append((layers - layers[_neighbours(inputs, 1)[:, 0]]) / math.sqrt(2))
        whitening.assign(mean, damping_matrix(noise, whitening.dim))
        inputs = apply_on(images.device, whitening, sample.vectors)
        inputs = normalize(inputs + inputs[_neighbours(inputs, 2)].sum(dim=1))
    return head, inputs


def _hash_planes(inputs: Tensor, num_bits: int, kind: str) -> Tensor:
    generator = torch.Generator().manual_seed(run_seed())
    if kind == "itq":
        planes = itq(inputs, num_bits, generator).float()
    else:
        planes = orthogonal_planes(inputs.shape[1], num_bits, generator).float()
    # With a standard deviation of 1/2, the units stay where the sigmoid is steep.
    return planes / (2 * (inputs @ planes.T).std()).clamp(min=1e-3)


def _neighbours(vectors: Tensor, count: int) -> Tensor:
    """The indices of each vector's `count` nearest others, as (vectors, count)."""
    return (vectors @ vectors.T).fill_diagonal_(-math.inf).topk(count).indices
