"""Greedy Hash (Su et al., NeurIPS 2018)."""

from torch import Tensor, nn

from lookalike.nn.losses.targets import shared_cross_entropy


class GreedyHashLoss(nn.Module):
    """A linear classifier on the code itself, whose gradient passes through the sign unchanged (Su et al., 2018).

    Example:
        ```python
        model = DeepHashing(num_bits=48, loss=GreedyHashLoss)
        ```
    """

    def __init__(self, num_classes: int, num_bits: int, quantisation_weight: float = 0.1) -> None:
        super().__init__()
        self.quantisation_weight = quantisation_weight
        self.classifier = nn.Linear(num_bits, num_classes, bias=False)

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        errors = embeddings - embeddings.sign()
        codes = embeddings - errors.detach()
        return (
            shared_cross_entropy(self.classifier(codes), labels) + self.quantisation_weight * errors.abs().pow(3).mean()
        )
