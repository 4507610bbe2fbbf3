"""What a training step minimises: a loss, at each nested length, and the teacher's term."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from lookalike.errors import LookalikeError
from lookalike.nn.encoder import Encoder
from lookalike.nn.losses.distillation import distillation_loss
from lookalike.nn.losses.mining import listed_pairs, pair_masks
from lookalike.parts import completed, name_of, takes
from lookalike.processes import whole_batch
from lookalike.training.batch import TrainingBatch
from lookalike.training.images import Classes

# The further arguments that a loss's `forward` may name, and the part of the batch that each one gets.
_EXTRAS = {"ids": "ids", "images": "images", "features": "head_inputs"}
_EXAMPLE_IMAGES = 4


class Criterion(nn.Module):
    """Calls any loss in one way: Lookalike's, a user's, or one of pytorch-metric-learning's with its miner.

    The loss gets the batches of all processes, so that it sees the same pairs as it would on one. It returns a
    number, or a dict of terms.
    """

    def __init__(self, loss: Callable[..., Any], miner: Callable[..., Any] | None, multi_label: bool) -> None:
        super().__init__()
        if not callable(loss) or not (miner is None or callable(miner)):
            wrong = f"miner {miner}" if callable(loss) else f"loss {loss}"
            raise LookalikeError(
                f"The {wrong} cannot be called with (embeddings, labels). Give a module, or its _target_."
            )
        self.loss = loss
        self.miner = miner
        self.multi_label = multi_label
        function = getattr(loss, "forward", loss)
        self._extras = [name for name in _EXTRAS if takes(function, name)]
        self._takes_pairs = takes(function, "indices_tuple")
        if miner is not None and not self._takes_pairs:
            raise LookalikeError(f"{name_of(loss)} takes no mined pairs. Leave the miner out.")
        handles_multi_label = self.pairwise if miner is None else getattr(miner, "several_labels", False)
        if multi_label and self._takes_pairs and not handles_multi_label:
            raise LookalikeError(
                f"{name_of(miner or loss)} takes one class for each image, and these images have several labels. "
                "Use a hashing method, or a loss over pairs with no miner but Lookalike's: model=multi_similarity."
            )

    @property
    def pairwise(self) -> bool:
        """Whether the loss compares images with each other. Unless it says so, it does if it has no weights."""
        has_no_weights = not isinstance(self.loss, nn.Module) or not self.loss.state_dict()
        return self.miner is not None or bool(getattr(self.loss, "pairwise", has_no_weights))

    def forward(self, embeddings: Tensor, batch: TrainingBatch) -> dict[str, Tensor]:
        extras = {name: whole_batch(getattr(batch, _EXTRAS[name])) for name in self._extras}
        return self._terms(whole_batch(embeddings), whole_batch(batch.labels), extras)

    @torch.no_grad()
    def materialise(self, embeddings: Tensor, labels: Tensor, extras: Mapping[str, Tensor]) -> None:
        """Runs the loss on a made-up batch, so that its lazy layers get their weights. Its other state is kept."""
        others = {name: part.clone() for name, part in self.state_dict(keep_vars=True).items() if not is_lazy(part)}
        self.eval()._terms(embeddings, labels, {name: extras[name] for name in self._extras})
        self.train().load_state_dict(others, strict=False)

    def _terms(self, embeddings: Tensor, labels: Tensor, extras: Mapping[str, Tensor]) -> dict[str, Tensor]:
        mined = None if self.miner is None else self.miner(embeddings, labels)
        if self._takes_pairs and labels.ndim == 2:
            result = self.loss(embeddings, indices_tuple=mined or listed_pairs(*pair_masks(labels)), **extras)
        elif mined is not None:
            result = self.loss(embeddings, labels, mined, **extras)
        else:
            result = self.loss(embeddings, labels, **extras)
        terms = dict(result) if isinstance(result, Mapping) else {"loss": result}
        if not all(isinstance(term, Tensor) and term.numel() == 1 for term in terms.values()):
            raise LookalikeError(
                f"{name_of(self.loss)} must return a tensor of one number, or a dict of them. Take a mean."
            )
        return {name: term.reshape(()) for name, term in terms.items()}


def first_values(embeddings: Tensor, length: int) -> Tensor:
    return embeddings[:, :length]


class Objective(Criterion):
    """A criterion with two additions: nested lengths (Kusupati et al., 2022), and a teacher.

    Each term is the mean over the whole embedding and its shorter prefixes.

    Args:
        shorter: a criterion for each shorter length.
        prefix: maps the embeddings and a length to what a head of that length would give.
        teacher_weight: the weight of the distillation loss. None leaves that loss out.
        uses_loss: False leaves the criterion's own terms out, and freezes its weights.
    """

    def __init__(
        self,
        criterion: Criterion,
        shorter: Mapping[int, Criterion] | None = None,
        prefix: Callable[[Tensor, int], Tensor] = first_values,
        teacher_weight: float | None = None,
        uses_loss: bool = True,
    ) -> None:
        super().__init__(criterion.loss, criterion.miner, criterion.multi_label)
        self.shorter = nn.ModuleDict({str(length): each for length, each in (shorter or {}).items()})
        self.prefix = prefix
        self.teacher_weight = teacher_weight
        self.uses_loss = uses_loss
        if not uses_loss:
            self.requires_grad_(False)

    def forward(self, embeddings: Tensor, batch: TrainingBatch, nested: bool = True) -> dict[str, Tensor]:
        """The terms, by name. With `nested=False` the embeddings count at their full length only."""
        shorter = {int(length): criterion for length, criterion in self.shorter.items()} if nested else {}
        terms: dict[str, Any] = {}
        if self.uses_loss:
            by_length = [super().forward(embeddings, batch)]
            by_length += [criterion(self.prefix(embeddings, length), batch) for length, criterion in shorter.items()]
            terms = {name: sum(each[name] for each in by_length) / len(by_length) for name in by_length[0]}
        if self.teacher_weight is not None:
            students = [embeddings, *(self.prefix(embeddings, length) for length in shorter)]
            teacher = whole_batch(batch.teacher)
            taught = [self.teacher_weight * distillation_loss(whole_batch(each), teacher) for each in students]
            terms["teacher"] = torch.stack(taught).mean()
        return terms


def build_criteria(
    loss: Any, miner: Any, classes: Classes, lengths: Sequence[int], make_encoder: Callable[[], Encoder]
) -> dict[int, Criterion]:
    """A criterion for each of these embedding lengths.

    Args:
        loss: an object, or a class or partial, which is then told the sizes that it names.
        make_encoder: is called only for a loss that depends on the size of the head's input.
    """
    # A subclass with its own training step needs no loss, so these two fail only once they are called.
    if loss is None:
        loss = _MissingLoss("This method has no loss. Give it `own_loss`, `losses` or a `training_step` of its own.")
    elif isinstance(loss, type | partial) and takes(loss, "num_classes") and not classes.names:
        loss = _MissingLoss(f"{name_of(loss)} needs labels. Without them, use model=cibhash or model=bihalf.")
    is_factory = isinstance(loss, type | partial)
    if len(lengths) > 1 and not is_factory and getattr(loss, "state_dict", dict)():
        raise LookalikeError(f"model.nested needs a {name_of(loss)} for each length. Pass its class, or a partial.")

    examples = cache(partial(_example_extras, make_encoder, classes))
    sizes = {"num_classes": len(classes.names), "num_images": classes.num_images}
    if is_factory and takes(loss, "in_features"):
        sizes["in_features"] = examples()["features"].shape[1]
    criteria = {}
    for length in lengths:
        made = completed(loss, **sizes, embedding_size=length, num_bits=length)
        criteria[length] = criterion = Criterion(made, miner, classes.multi_label)
        if any(map(is_lazy, criterion.state_dict(keep_vars=True).values())):
            labels = torch.arange(_EXAMPLE_IMAGES) // 2
            labels = torch.eye(len(classes.names), dtype=torch.bool)[labels] if classes.multi_label else labels
            criterion.materialise(torch.randn(_EXAMPLE_IMAGES, length), labels, examples())
    return criteria


def stored_criterion_state(criterion: Criterion, loaded: Mapping[str, Tensor]) -> dict[str, Tensor] | None:
    """The criterion's part of a checkpoint's tensors, which may be empty. None if it does not fit this criterion."""
    prefix = "criterion."
    stored = {name.removeprefix(prefix): tensor for name, tensor in loaded.items() if name.startswith(prefix)}
    shapes = [{name: tensor.shape for name, tensor in state.items()} for state in (stored, criterion.state_dict())]
    return stored if not stored or shapes[0] == shapes[1] else None


def _example_extras(make_encoder: Callable[[], Encoder], classes: Classes) -> dict[str, Tensor]:
    """Made-up values of the right shape for all that a loss may ask for."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        encoder = make_encoder()
        blank = encoder.blank_image()
        images = torch.rand(_EXAMPLE_IMAGES, *blank.shape[1:])
        features = torch.rand(_EXAMPLE_IMAGES, *encoder.extractor.feature_shape(), device=blank.device)
        features = encoder.head.inputs(features).cpu()
    return {"features": features, "images": images, "ids": torch.arange(_EXAMPLE_IMAGES) % max(classes.num_images, 1)}


@dataclass
class _MissingLoss:
    reason: str

    def __call__(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        raise LookalikeError(self.reason)
