"""One loss at several lengths, so that an embedding's beginning is an embedding too (Kusupati et al., 2022)."""

from collections.abc import Callable, Mapping

from torch import Tensor, nn

from lookalike.nn.losses.criterion import Criterion


class NestedCriterion(Criterion):
    """The mean of the whole embedding's criterion and of the `shorter` ones.

    Args:
        prefix: gives what a shorter head would, from the embeddings and its length.
    """

    def __init__(
        self, whole: Criterion, shorter: Mapping[int, Criterion], prefix: Callable[[Tensor, int], Tensor]
    ) -> None:
        super().__init__(whole.loss, whole.miner, whole.several_labels)
        self.shorter = nn.ModuleDict({str(length): criterion for length, criterion in shorter.items()})
        self._prefix = prefix

    def forward(
        self, embeddings: Tensor, labels: Tensor, extras: Mapping[str, Callable[[], Tensor]]
    ) -> dict[str, Tensor]:
        by_length = [self.at_full_length(embeddings, labels, extras)]
        by_length += [
            each(self._prefix(embeddings, int(length)), labels, extras) for length, each in self.shorter.items()
        ]
        return {name: sum(terms[name] for terms in by_length) / len(by_length) for name in by_length[0]}  # type: ignore[misc]


def first_values(embeddings: Tensor, length: int) -> Tensor:
    return embeddings[:, :length]


def first_margins(margins: Tensor, length: int) -> Tensor:
    """For bits that are set above the mean of their own units."""
    return margins[:, :length] - margins[:, :length].mean(dim=1, keepdim=True)
