"""Labels of either kind as the targets of a classifier."""

from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, one_hot


def multi_hot(labels: Tensor, num_classes: int) -> Tensor:
    """(batch, classes) floats."""
    return (one_hot(labels, num_classes) if labels.ndim == 1 else labels).float()


def shared_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """An image's labels share its target equally."""
    return cross_entropy(logits, labels if labels.ndim == 1 else normalize(labels.float(), p=1))


def mean_where(values: Tensor, chosen: Tensor) -> Tensor:
    """0 where none is chosen."""
    return (values * chosen).sum() / chosen.sum().clamp(min=1)
