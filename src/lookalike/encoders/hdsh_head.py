"""HDSH's two heads (Ou, Ling, Liu and Lei, 2017): class probabilities from fc7, a code from fc6 and fc7."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from lookalike.encoders.encoder import Head
from lookalike.encoders.transforms import Projection, WeightedParts
from lookalike.search import Codes, Rule

# Turns cosines into logits.
CLASS_SCALE = 20.0


class HdshHead(Head):
    """
    Args:
        levels: joins fc6 and fc7 for the hash head.
        max_classes: how many of an image's likeliest classes its signature keeps.
        has_hierarchy: whether `class_similarity` is there, and used in search.
    """

    centre: Tensor
    class_similarity: Tensor | None

    def __init__(
        self,
        levels: WeightedParts,
        num_bits: int,
        class_names: Sequence[str],
        max_classes: int,
        scoring: str,
        threshold: float,
        has_hierarchy: bool,
    ) -> None:
        super().__init__()
        self.levels = levels
        self.num_bits = num_bits
        self.class_names = list(class_names)
        self.max_classes = max_classes
        self.scoring = scoring
        self.threshold = threshold
        self.has_hierarchy = has_hierarchy

        fc7_size = levels.sizes[-1]
        self.class_space = Projection(fc7_size, fc7_size)
        self.prototypes = nn.Parameter(torch.zeros(len(class_names), fc7_size))
        self.hasher = nn.Linear(levels.dim, num_bits)
        self.register_buffer("centre", torch.zeros(levels.dim))
        self.register_buffer("class_similarity", torch.eye(len(class_names)) if has_hierarchy else None)

    def fc7(self, features: Tensor) -> Tensor:
        return normalize(features[:, -self.levels.sizes[-1] :])

    def class_logits(self, features: Tensor) -> Tensor:
        """(batch, classes): the cosines to each class's prototype, scaled."""
        return CLASS_SCALE * normalize(self.class_space(self.fc7(features))) @ normalize(self.prototypes).T

    def hash_input(self, features: Tensor) -> Tensor:
        return normalize(self.levels(features) - self.centre)

    def margins(self, features: Tensor) -> Tensor:
        """(batch, num_bits): how far each unit is above the image's own mean. Its sign is the bit."""
        units = torch.sigmoid(self.hasher(self.hash_input(features)).float())
        return units - units.mean(dim=1, keepdim=True)

    def sign(self, features: Tensor) -> Codes:
        likeliest = self.class_logits(features).softmax(dim=1).topk(min(self.max_classes, len(self.class_names)))
        probabilities, classes = likeliest.values.cpu().numpy(), likeliest.indices.cpu().numpy()
        margins = self.margins(features).cpu().numpy()
        return Codes.from_margins(
            margins, weighted=True, classes=classes, probabilities=probabilities, confidence=probabilities[:, 0]
        )

    @property
    def rule(self) -> Rule:
        similarity = None if self.class_similarity is None else self.class_similarity.cpu().numpy()
        return Rule(self.scoring, self.threshold, similarity)

    def rescore(self, scoring: str | None, threshold: float | None) -> None:
        rule = Rule(scoring or self.scoring, self.threshold if threshold is None else threshold)
        self.scoring, self.threshold = rule.scoring, rule.threshold
