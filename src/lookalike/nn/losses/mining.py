"""The pairs that the Multi-Similarity loss learns from (Wang et al., CVPR 2019)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from lookalike.relevance import relevant

_PAPERS_EPSILON = 0.1


class MultiSimilarityMiner(nn.Module):
    """Keeps the pairs that lie within `epsilon` of an anchor's hardest pair of the other kind (Wang et al., 2019).

    It gives what pytorch-metric-learning's miner of this name gives, and also takes several labels for an image.

    Attributes:
        epsilon: None is the paper's 0.1 on a head's output. It keeps all pairs where stages learn without a head
            (`model.refit_head`), as held-out classes then gain more.

    Example:
        ```python
        model = MetricLearning(loss=CircleLoss(), miner=MultiSimilarityMiner())
        ```
    """

    several_labels = True

    def __init__(self, epsilon: float | None = None) -> None:
        super().__init__()
        self.epsilon = epsilon

    @torch.no_grad()
    def forward(self, embeddings: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
        cosines, (positive, negative) = normalize(embeddings) @ normalize(embeddings).T, pair_masks(labels)
        farthest_positive = cosines.masked_fill(~positive, torch.inf).amin(dim=1, keepdim=True)
        nearest_negative = cosines.masked_fill(~negative, -torch.inf).amax(dim=1, keepdim=True)
        epsilon = _PAPERS_EPSILON if self.epsilon is None else self.epsilon
        return listed_pairs(
            positive & (cosines - epsilon < nearest_negative),
            negative & (cosines + epsilon > farthest_positive),
        )


def pair_masks(labels: Tensor) -> tuple[Tensor, Tensor]:
    """(batch, batch) booleans: each anchor's positives, without itself, and its negatives."""
    similar = relevant(labels, labels)
    return similar & ~torch.eye(len(labels), dtype=torch.bool, device=labels.device), ~similar


def listed_pairs(positive: Tensor, negative: Tensor) -> tuple[Tensor, ...]:
    """Anchors and their positives, then anchors and their negatives, as pytorch-metric-learning takes them."""
    return *positive.nonzero(as_tuple=True), *negative.nonzero(as_tuple=True)
