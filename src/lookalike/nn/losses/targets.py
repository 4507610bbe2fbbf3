"""Classifier losses and targets, for (batch,) classes and for (batch, classes) multi-hot labels."""

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, normalize, one_hot


def multi_hot(labels: Tensor, num_classes: int) -> Tensor:
    """The labels as (batch, classes) floats."""
    return (one_hot(labels, num_classes) if labels.ndim == 1 else labels).float()


def class_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy: under a softmax where an image has one class, and under a sigmoid for each of several labels."""
    if labels.ndim == 1:
        return cross_entropy(logits, labels)
    return binary_cross_entropy_with_logits(logits, labels.float(), reduction="sum") / len(labels)


def shared_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy under a softmax. Where an image has several labels, they share its target equally."""
    return cross_entropy(logits, labels if labels.ndim == 1 else normalize(labels.float(), p=1))


def mean_where(values: Tensor, chosen: Tensor) -> Tensor:
    """The mean of the chosen values, or 0 if none is chosen."""
    return (values * chosen).sum() / chosen.sum().clamp(min=1)
