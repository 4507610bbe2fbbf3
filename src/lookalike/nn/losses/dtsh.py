"""Deep supervised hashing with triplet labels (Wang, Shi and Kitani, ACCV 2016)."""

from torch import Tensor, nn
from torch.nn.functional import softplus

from lookalike.nn.losses.targets import mean_where
from lookalike.relevance import relevant


class DTSHLoss(nn.Module):
    """An image should be nearer to a positive than to a negative, by a margin (Wang, Shi and Kitani, 2016).

    The margin is half the bits, as in the paper, unless it is given.

    Example:
        ```python
        model = DeepHashing(num_bits=48, loss=DTSHLoss())
        ```
    """

    def __init__(self, margin: float | None = None, quantisation_weight: float = 1.0) -> None:
        super().__init__()
        self.margin = margin
        self.quantisation_weight = quantisation_weight

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        logits, similar = embeddings @ embeddings.T / 2, relevant(labels, labels)
        margin = embeddings.shape[1] / 2 if self.margin is None else self.margin
        anchors, positives = similar.nonzero(as_tuple=True)
        # One row for each pair of an anchor and a positive, with every image as a possible negative.
        terms, negatives = softplus(margin - logits[anchors, positives, None] + logits[anchors]), ~similar[anchors]
        triplets = mean_where(terms, negatives)
        return triplets + self.quantisation_weight * (embeddings - embeddings.sign()).square().mean()
