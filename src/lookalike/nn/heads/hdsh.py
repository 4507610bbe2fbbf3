"""HDSH's two heads (Ou, Ling, Liu and Lei, 2017): class probabilities, and a code."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from lookalike.nn.encoder import Head
from lookalike.nn.transforms import WithinClassWhitening
from lookalike.processes import mean_over_ranks
from lookalike.search import Rule
from lookalike.search.rules import ClassSimilarity

CLASS_SCALE = 30.0
_MEAN_MOMENTUM = 0.05


class Hierarchy(nn.Module):
    """How alike the classes are: a `ClassSimilarity`, or the dense `matrix` of an earlier release's checkpoint."""

    lineages: Tensor
    weight: Tensor
    matrix: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("lineages", torch.zeros(0, 0, dtype=torch.int64))
        self.register_buffer("weight", torch.zeros(()))
        self.register_buffer("matrix", torch.zeros(0, 0))
        self.register_load_state_dict_pre_hook(_take_shapes)

    def assign(self, similarity: ClassSimilarity) -> None:
        self.lineages = torch.from_numpy(similarity.lineages)
        self.weight.fill_(similarity.weight)

    @property
    def similarity(self) -> ClassSimilarity | np.ndarray:
        if len(self.matrix):
            return self.matrix.cpu().numpy()
        return ClassSimilarity(self.lineages.cpu().numpy(), self.weight.item())

    def forward(self, probabilities: Tensor) -> Tensor:
        """(batch, classes): the probabilities times the similarity matrix, and 1 at most."""
        if len(self.matrix):
            return (probabilities @ self.matrix.T).clamp(max=1)
        lengths = (self.lineages > 0).sum(dim=1).sqrt()
        # A lineage's members are numbered from 1, so no number is above the count of all places.
        by_member = probabilities.new_zeros(probabilities.shape[0], self.lineages.numel() + 1)
        for members in self.lineages.T:
            shares = probabilities / lengths * (members > 0)
            by_member = by_member.scatter_add(1, members.expand_as(shares), shares)
        cosines = sum(by_member[:, members] for members in self.lineages.T) / lengths
        return probabilities.lerp(cosines, self.weight).clamp(max=1)


def _take_shapes(hierarchy: Hierarchy, state: Mapping[str, Tensor], prefix: str, *_: Any) -> None:
    for name in ("lineages", "matrix"):
        if prefix + name in state:
            setattr(hierarchy, name, getattr(hierarchy, name).new_empty(state[prefix + name].shape))


def _not_tuned_unless_said(head: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Gives `is_tuned` the value 0 in checkpoints that lack it, so that they rank as they did."""
    if f"{prefix}usual_cosine" in state:
        state.setdefault(f"{prefix}is_tuned", torch.zeros(()))


def _moved_mean(running_mean: Tensor, batch: Tensor) -> Tensor:
    """A running mean, moved towards that of all processes' batches. A batch that has overflowed is ignored."""
    mean = mean_over_ranks(batch.mean(dim=0))
    return running_mean.lerp(mean.where(mean.isfinite(), running_mean), _MEAN_MOMENTUM)


class HdshHead(Head):
    """HDSH's class head and hash head. The arguments from `cosine_classifier` on are this project's additions.

    Args:
        class_input, hash_input: what each head reads of fc6 and fc7.
        bit_threshold: "mean" sets a bit above the mean of the image's own units, "fixed" above 1/2.
        max_classes: how many of an image's likeliest classes its signature keeps.
        has_hierarchy: whether `hierarchy` is there, and used in search.
        cosine_classifier: or else the class head is a linear layer.
        weighted_bits: whether a query's bits count by how sure they are.
        several_labels: each class has a probability of its own, where a softmax would share one out.
        class_scale: turns cosines into logits.
        class_trust: the most that the adaptive rule's confidence can be.
        full_trust_bits: up to this length the classes count in full. A longer code needs less help from them.
        familiar_share: below this share of a training image's usual cosine to its nearest prototype,
            a query may be of a new class.
    """

    class_tensors = ("prototypes", "class_bias", "class_input.", "usual_cosine", "is_tuned", "hierarchy.")

    usual_cosine: Tensor
    is_tuned: Tensor  # 1 where the backbone has learnt these classes

    def __init__(
        self,
        class_input: WithinClassWhitening,
        hash_input: WithinClassWhitening,
        num_bits: int,
        bit_threshold: str,
        class_names: Sequence[str],
        max_classes: int,
        scoring: str,
        threshold: float,
        has_hierarchy: bool,
        cosine_classifier: bool = True,
        weighted_bits: bool = True,
        several_labels: bool = False,
        class_scale: float = CLASS_SCALE,
        class_trust: float = 1.0,
        full_trust_bits: int = 36,
        familiar_share: float = 0.7,
    ) -> None:
        super().__init__()
        self.class_input = class_input
        self.hash_input = hash_input
        self.num_bits = num_bits
        self.bit_threshold = bit_threshold
        self.class_names = list(class_names)
        self.max_classes = max_classes
        self.scoring = scoring
        self.threshold = threshold
        self.has_hierarchy = has_hierarchy
        self.cosine_classifier = cosine_classifier
        self.weighted_bits = weighted_bits
        self.several_labels = several_labels
        self.class_scale = class_scale
        self.class_trust = class_trust
        self.full_trust_bits = full_trust_bits
        self.familiar_share = familiar_share

        self.prototypes = nn.Parameter(torch.zeros(len(class_names), class_input.dim))
        self.class_bias = (
            nn.Parameter(torch.zeros(len(class_names))) if several_labels or not cosine_classifier else None
        )
        self.hasher = nn.Linear(hash_input.dim, num_bits)
        self.register_buffer("usual_cosine", torch.ones(()))
        self.register_buffer("is_tuned", torch.zeros(()))
        self.register_load_state_dict_pre_hook(_not_tuned_unless_said)
        self.hierarchy = Hierarchy() if has_hierarchy else None

    def forward(self, features: Tensor) -> Tensor:
        """(batch, num_bits): how far each unit is above its threshold. Its sign is the bit."""
        units = torch.sigmoid(self.hasher(self.hash_input(features)))
        return units - (units.mean(dim=1, keepdim=True) if self.bit_threshold == "mean" else 0.5)

    def descriptors(self, features: Tensor) -> Tensor:
        return self.hash_input(features)

    inputs = descriptors

    def shorten(self, length: int) -> None:
        self.num_bits = self.hasher.out_features = length
        self.hasher.weight, self.hasher.bias = (
            nn.Parameter(part[:length].clone()) for part in self.hasher.parameters()
        )

    def class_cosines(self, features: Tensor) -> Tensor:
        """(batch, classes): the cosine to each class's prototype."""
        return self.class_input(features) @ normalize(self.prototypes).T

    def class_logits(self, features: Tensor) -> Tensor:
        if self.cosine_classifier:
            logits = self.class_scale * self.class_cosines(features)
        else:  # on inputs of about unit size, as a linear layer's learning rate assumes
            logits = self.class_input(features) @ self.prototypes.T * self.class_input.dim**0.5
        return logits if self.class_bias is None else logits + self.class_bias

    @torch.no_grad()
    def update_running_means(self, features: Tensor, features_move: bool) -> None:
        """Updates `usual_cosine` from a training batch, and the inputs' means too while the backbone learns."""
        for whitening in (self.class_input, self.hash_input) if features_move else ():
            whitening.mean.copy_(_moved_mean(whitening.mean, whitening.layers(features)))
        if self.cosine_classifier:
            self.usual_cosine.copy_(_moved_mean(self.usual_cosine, self.class_cosines(features).amax(dim=1)))

    def class_probabilities(self, features: Tensor) -> Tensor:
        logits = self.class_logits(features)
        return logits.sigmoid() if self.several_labels else logits.softmax(dim=1)

    def outputs(self, features: Tensor) -> dict[str, Tensor]:
        probabilities, classes = self.class_probabilities(features).topk(min(self.max_classes, len(self.class_names)))
        return {
            "margins": self(features),
            "classes": classes,
            "probabilities": probabilities,
            "confidence": self._confidence(probabilities[:, 0], features),
        }

    def _confidence(self, top_probability: Tensor, features: Tensor) -> Tensor:
        """The adaptive rule's c, whose square weighs the classes against the code."""
        sureness = torch.ones_like(top_probability) if self.several_labels else top_probability
        confidence = self.class_trust * sureness * min(self.full_trust_bits / self.num_bits, 1) ** 0.25
        if not self.cosine_classifier:
            return confidence
        familiar_from = (self.familiar_share * self.usual_cosine).clamp(min=1e-6)
        return confidence * (self.class_cosines(features).amax(dim=1) / familiar_from).clamp(0, 1)

    @property
    def rule(self) -> Rule:
        similarity = None if self.hierarchy is None else self.hierarchy.similarity
        # A query that is unsure of its labels should still prefer the images that are sure of them.
        return Rule(self.scoring, self.threshold, similarity, least_cap=float(self.several_labels))

    def rescore(self, scoring: str | None, threshold: float | None) -> None:
        rule = Rule(scoring or self.scoring, self.threshold if threshold is None else threshold)
        self.scoring, self.threshold = rule.scoring, rule.threshold
