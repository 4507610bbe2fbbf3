"""Calling any loss: ours, a user's, or one of pytorch-metric-learning's with its miner."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from lookalike.errors import LookalikeError
from lookalike.parts import name_of, takes
from lookalike.processes import whole_batch
from lookalike.relevance import relevant


class Criterion(nn.Module):
    """Gives a loss the batches of all processes, so that it sees the pairs that one process would.

    A loss gets `ids` (each image's number among the training images) and `features` (what the head reads)
    if its `forward` names them. It returns a number, or a dict of terms to be logged and added up.
    """

    def __init__(self, loss: Callable[..., Any], miner: Callable[..., Any] | None, several_labels: bool) -> None:
        super().__init__()
        if not callable(loss) or not (miner is None or callable(miner)):
            wrong = f"miner {miner}" if callable(loss) else f"loss {loss}"
            raise LookalikeError(
                f"The {wrong} cannot be called with (embeddings, labels). Give a module, or its _target_."
            )
        self.loss = loss
        self.miner = miner
        self._takes_pairs = self.asks_for("indices_tuple")
        if miner is not None and not self._takes_pairs:
            raise LookalikeError(f"{name_of(loss)} takes no mined pairs. Leave the miner out.")
        if several_labels and self._takes_pairs and (miner is not None or not self.pairwise):
            raise LookalikeError(
                f"{name_of(miner or loss)} takes one class for each image, and these images have several labels. "
                "Use a loss over pairs, such as model=multi_similarity, without a miner; or a hashing method."
            )

    @property
    def pairwise(self) -> bool:
        """Whether a batch needs images of one class. A loss that keeps nothing for each class must compare images."""
        keeps_nothing = not isinstance(self.loss, nn.Module) or not self.loss.state_dict()
        return self.miner is not None or bool(getattr(self.loss, "pairwise", keeps_nothing))

    def asks_for(self, argument: str) -> bool:
        return takes(getattr(self.loss, "forward", self.loss), argument)

    def forward(
        self, embeddings: Tensor, labels: Tensor, extras: Mapping[str, Callable[[], Tensor]]
    ) -> dict[str, Tensor]:
        embeddings, labels = whole_batch(embeddings), whole_batch(labels)
        asked = {name: whole_batch(extra()) for name, extra in extras.items() if self.asks_for(name)}
        if self._takes_pairs and labels.ndim == 2:
            result = self.loss(embeddings, indices_tuple=_pairs(labels), **asked)
        elif self.miner is not None:
            result = self.loss(embeddings, labels, self.miner(embeddings, labels), **asked)
        else:
            result = self.loss(embeddings, labels, **asked)
        terms = dict(result) if isinstance(result, Mapping) else {"loss": result}
        if not all(isinstance(term, Tensor) and term.numel() == 1 for term in terms.values()):
            raise LookalikeError(
                f"{name_of(self.loss)} must return a tensor of one number, or a dict of them. Take a mean."
            )
        return {name: term.reshape(()) for name, term in terms.items()}


def _pairs(labels: Tensor) -> tuple[Tensor, ...]:
    """Anchors and their positives, then anchors and their negatives."""
    similar = relevant(labels, labels)
    others = ~torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    return *(similar & others).nonzero(as_tuple=True), *(~similar).nonzero(as_tuple=True)
