"""HDSH's two heads (Ou, Ling, Liu and Lei, 2017): class probabilities, and a code."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from lookalike.encoders.encoder import Head
from lookalike.encoders.transforms import DampedLevels
from lookalike.search import Codes, Rule

# Turns cosines into logits.
CLASS_SCALE = 30.0
# Up to this length the classes count in full. A longer code is less noisy, and needs less help from them.
FULL_TRUST_BITS = 36
# Below this share of a training image's usual cosine to its nearest prototype, a query may be of a new class.
FAMILIAR_SHARE = 0.7


class HdshHead(Head):
    """
    Args:
        class_input, hash_input: what each head reads of fc6 and fc7.
        bit_threshold: "mean" sets a bit above the mean of the image's own units, "fixed" above 1/2.
        max_classes: how many of an image's likeliest classes its signature keeps.
        has_hierarchy: whether `class_similarity` is there, and used in search.
    """

    usual_cosine: Tensor
    class_similarity: Tensor | None

    def __init__(
        self,
        class_input: DampedLevels,
        hash_input: DampedLevels,
        num_bits: int,
        bit_threshold: str,
        class_names: Sequence[str],
        max_classes: int,
        scoring: str,
        threshold: float,
        has_hierarchy: bool,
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

        self.prototypes = nn.Parameter(torch.zeros(len(class_names), class_input.dim))
        self.hasher = nn.Linear(hash_input.dim, num_bits)
        self.register_buffer("usual_cosine", torch.ones(()))
        self.register_buffer("class_similarity", torch.eye(len(class_names)) if has_hierarchy else None)

    def class_cosines(self, features: Tensor) -> Tensor:
        """(batch, classes): the cosine to each class's prototype."""
        return self.class_input(features) @ normalize(self.prototypes).T

    def margins(self, features: Tensor) -> Tensor:
        """(batch, num_bits): how far each unit is above its threshold. Its sign is the bit."""
        units = torch.sigmoid(self.hasher(self.hash_input(features)).float())
        return units - (units.mean(dim=1, keepdim=True) if self.bit_threshold == "mean" else 0.5)

    def signatures(self, features: Tensor) -> Codes:
        cosines = self.class_cosines(features)
        probabilities, classes = (CLASS_SCALE * cosines).softmax(dim=1).topk(min(self.max_classes, cosines.shape[1]))
        return Codes.from_margins(
            self.margins(features).cpu().numpy(),
            weighted=True,
            classes=classes.cpu().numpy(),
            probabilities=probabilities.cpu().numpy(),
            confidence=self._confidence(probabilities[:, 0], cosines.amax(dim=1)).cpu().numpy(),
        )

    def _confidence(self, top_probability: Tensor, top_cosine: Tensor) -> Tensor:
        """The adaptive rule's c, whose square weighs the classes against the code."""
        familiarity = (top_cosine / (FAMILIAR_SHARE * self.usual_cosine).clamp(min=1e-6)).clamp(0, 1)
        return top_probability * familiarity * min(FULL_TRUST_BITS / self.num_bits, 1) ** 0.25

    @property
    def rule(self) -> Rule:
        similarity = None if self.class_similarity is None else self.class_similarity.cpu().numpy()
        return Rule(self.scoring, self.threshold, similarity)

    def rescore(self, scoring: str | None, threshold: float | None) -> None:
        rule = Rule(scoring or self.scoring, self.threshold if threshold is None else threshold)
        self.scoring, self.threshold = rule.scoring, rule.threshold
