"""Calling any loss: ours, a user's, or one of pytorch-metric-learning's with its miner."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from lookalike.errors import LookalikeError
from lookalike.nn.losses.mining import listed_pairs, pair_masks
from lookalike.parts import name_of, takes
from lookalike.processes import whole_batch


class Criterion(nn.Module):
    """Gives a loss the batches of all processes, so that it sees the pairs that one process would.

    A loss gets `ids` (each image's number among the training images), `features` (what the head reads) and
    `images` if its `forward` names them. It returns a number, or a dict of terms to be logged and added up.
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
        self.several_labels = several_labels
        self._takes_pairs = self.asks_for("indices_tuple")
        if miner is not None and not self._takes_pairs:
            raise LookalikeError(f"{name_of(loss)} takes no mined pairs. Leave the miner out.")
        pairs_any_labels = self.pairwise if miner is None else getattr(miner, "several_labels", False)
        if several_labels and self._takes_pairs and not pairs_any_labels:
            raise LookalikeError(
                f"{name_of(miner or loss)} takes one class for each image, and these images have several labels. "
                "Use a hashing method, or a loss over pairs with no miner but Lookalike's: model=multi_similarity."
            )

    @property
    def pairwise(self) -> bool:
        """Whether a batch needs images of one class. A loss that keeps nothing for each class must compare images."""
        keeps_nothing = not isinstance(self.loss, nn.Module) or not self.loss.state_dict()
        return self.miner is not None or bool(getattr(self.loss, "pairwise", keeps_nothing))

    def asks_for(self, argument: str) -> bool:
        return takes(getattr(self.loss, "forward", self.loss), argument)

    def at_full_length(
        self, embeddings: Tensor, labels: Tensor, extras: Mapping[str, Callable[[], Tensor]]
    ) -> dict[str, Tensor]:
        asked = {name: whole_batch(extra()) for name, extra in extras.items() if self.asks_for(name)}
        return self._terms(whole_batch(embeddings), whole_batch(labels), asked)

    forward = at_full_length

    @torch.no_grad()
    def materialise(self, embeddings: Tensor, labels: Tensor, extras: Mapping[str, Tensor]) -> None:
        """Lazy layers get their weights from a made-up batch, which leaves no trace in the others."""
        others = {name: part.clone() for name, part in self.state_dict(keep_vars=True).items() if not is_lazy(part)}
        self.eval()._terms(embeddings, labels, {name: extra for name, extra in extras.items() if self.asks_for(name)})
        self.train().load_state_dict(others, strict=False)

    def _terms(self, embeddings: Tensor, labels: Tensor, asked: Mapping[str, Tensor]) -> dict[str, Tensor]:
        mined = None if self.miner is None else self.miner(embeddings, labels)
        if self._takes_pairs and labels.ndim == 2:
            result = self.loss(embeddings, indices_tuple=mined or listed_pairs(*pair_masks(labels)), **asked)
        elif mined is not None:
            result = self.loss(embeddings, labels, mined, **asked)
        else:
            result = self.loss(embeddings, labels, **asked)
        terms = dict(result) if isinstance(result, Mapping) else {"loss": result}
        if not all(isinstance(term, Tensor) and term.numel() == 1 for term in terms.values()):
            raise LookalikeError(
                f"{name_of(self.loss)} must return a tensor of one number, or a dict of them. Take a mean."
            )
        return {name: term.reshape(()) for name, term in terms.items()}
