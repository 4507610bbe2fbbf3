"""Deep pairwise-supervised hashing (Li, Wang and Kang, IJCAI 2016)."""

from torch import Tensor, nn
from torch.nn.functional import softplus

from lookalike.relevance import relevant


class DPSHLoss(nn.Module):
    """The likelihood of which pairs share a label, given half their dot product (Li, Wang and Kang, 2016).

    The pairs are those of the batch. The authors pair it with every training image's last output.

    Example:
        ```python
        model = DeepHashing(num_bits=48, loss=DPSHLoss())
        ```
    """

    def __init__(self, quantisation_weight: float = 0.1) -> None:
        super().__init__()
        self.quantisation_weight = quantisation_weight

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        logits = embeddings @ embeddings.T / 2
        likelihood = (softplus(logits) - relevant(labels, labels) * logits).mean()
        return likelihood + self.quantisation_weight * (embeddings - embeddings.sign()).square().mean()
