"""Heads that compress another head's descriptor to a few bytes. docs/compression.md gives the scores."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lookalike.errors import LookalikeError
from lookalike.nn.encoder import Head
from lookalike.nn.heads.hdsh import HdshHead
from lookalike.nn.heads.novelty import NoveltyHead
from lookalike.nn.quantisers import AdditiveQuantiser, ProductQuantiser, Quantiser
from lookalike.search import Quantised, Rule, Signatures
from lookalike.search.codebook import Codebook
from lookalike.search.signatures import LABEL_CENTRES

_LABELS_FOR_EACH_PART = 2


class QuantisedHead(Head):
    """Compresses another head's descriptors with a quantiser. Queries stay uncompressed, as `forward` gives them."""

    def __init__(self, head: Head, quantiser: Quantiser) -> None:
        super().__init__()
        self.head = head
        self.quantiser = quantiser
        self.class_names = head.class_names

    @staticmethod
    def around(head: Head, size: int, num_bytes: int) -> "QuantisedHead":
        """The head, not yet fitted, that stores `head`'s descriptors of this size and its classes in `num_bytes`."""
        if not isinstance(head, HdshHead):
            return QuantisedHead(head, AdditiveQuantiser(size, 2 * num_bytes))
        num_classes = len(head.class_names)
        if not head.several_labels:
            quantiser = AdditiveQuantiser(size, 2 * (num_bytes - Quantised.class_word_bytes(num_classes)))
            return WithClass(head, quantiser)
        parts = min(-(-num_classes // _LABELS_FOR_EACH_PART), num_bytes)
        labels = ProductQuantiser(num_classes, parts, euclidean=False)
        return WithLabels(head, AdditiveQuantiser(size, 2 * num_bytes - parts), labels)

    @staticmethod
    @torch.no_grad()
    def fitted(head: Head, features: Tensor, num_bytes: int) -> "QuantisedHead":
        """`head`, compressed by a quantiser that is fitted on these images. One that it has already is replaced."""
        head = unquantised(head)
        quantised = QuantisedHead.around(head, head.descriptors(features[:1]).shape[1], num_bytes).to(features.device)
        quantised.fit(torch.cat([quantised.to_compress(batch) for batch in features.split(256)]))
        return quantised.eval()

    def forward(self, features: Tensor) -> Tensor:
        return self.head.descriptors(features)

    def inputs(self, features: Tensor) -> Tensor:
        return self.head.inputs(features)

    def to_compress(self, features: Tensor) -> Tensor:
        """The vectors that the quantiser is fitted on, for these features."""
        return self(features)

    def fit(self, rows: Tensor, seed: int = 0) -> None:
        self.quantiser.fit(rows, seed)

    def outputs(self, features: Tensor) -> dict[str, Tensor]:
        descriptors = self(features)
        exponent = {"exponent": self.head.exponents(features)} if isinstance(self.head, NoveltyHead) else {}
        return {"query": descriptors, "tables": self.quantiser.tables(descriptors), **exponent}

    def signatures(self, features: Tensor) -> Signatures:
        outputs = self.outputs(features)
        centres = [
            self.quantiser.encode(outputs["query"]),
            *([outputs[LABEL_CENTRES]] if LABEL_CENTRES in outputs else []),
        ]
        return self._packed(outputs | {"centres": torch.cat(centres, dim=1)})

    def codebook(self) -> Codebook:
        return self.quantiser.codebook()

    @property
    def rule(self) -> Rule:
        """The ranking rule. For quantised signatures, it only says how the classes are related."""
        return Rule(class_similarity=self.head.rule.class_similarity)

    def rescore(self, scoring: str | None, threshold: float | None) -> None:
        if scoring is not None or threshold is not None:
            raise LookalikeError(
                "model.scoring and model.threshold are for HDSH's Hamming code, and this model is quantised. "
                "Leave them out."
            )


class WithClass(QuantisedHead):
    """HDSH: also stores an image's likeliest class, and how sure that is.

    Args:
        class_weight: what an image gains at most for being of the query's class.
        penalty_share: of that weight, what it loses at most for being of any known class. So a query of a new class
            finds the images that fit no known class first.
        caution: a query's classes count by this power of its familiarity, times its highest probability.
        least_span: familiarity falls from 1 to 0 over a training image's usual cosine to its prototype, or over
            this if it is more. Where all cosines are low, a lower one says little.
        tuned_caution: the power where the backbone is fine-tuned. That draws new classes towards the known ones.
    """

    head: HdshHead

    def __init__(
        self,
        head: HdshHead,
        quantiser: Quantiser,
        class_weight: float = 0.6,
        penalty_share: float = 0.125,
        caution: float = 2.0,
        least_span: float = 0.5,
        tuned_caution: float = 6.0,
    ) -> None:
        super().__init__(head, quantiser)
        self.class_weight = class_weight
        self.penalty_share = penalty_share
        self.caution = caution
        self.least_span = least_span
        self.tuned_caution = tuned_caution

    def outputs(self, features: Tensor) -> dict[str, Tensor]:
        probabilities, familiarity = self.head.class_probabilities(features), self._familiarity(features)
        highest, classes = probabilities.max(dim=1)
        caution = self.caution + (self.tuned_caution - self.caution) * self.head.is_tuned
        wanted = (familiarity**caution * highest)[:, None] * _related(self.head, probabilities)
        return super().outputs(features) | {
            "classes": classes,
            "probabilities": highest * familiarity**2,
            "class_weights": self.class_weight * (wanted - self.penalty_share),
        }

    def codebook(self) -> Codebook:
        return replace(super().codebook(), class_weights=self.class_weight * np.array([1, self.penalty_share]))

    def _familiarity(self, features: Tensor) -> Tensor:
        if not self.head.cosine_classifier:
            return torch.ones_like(features[:, 0])
        shortfall = self.head.usual_cosine - self.head.class_cosines(features).amax(dim=1)
        return (1 - shortfall / self.head.usual_cosine.clamp(min=self.least_span)).clamp(0, 1)


class WithLabels(QuantisedHead):
    """HDSH with several labels: more parts hold every label's probability, a few labels to each.

    Args:
        label_weight: what an image gains for each label that it shares with the query.
    """

    head: HdshHead

    def __init__(self, head: HdshHead, quantiser: Quantiser, labels: Quantiser, label_weight: float = 2.0) -> None:
        super().__init__(head, quantiser)
        self.labels = labels
        self.label_weight = label_weight

    def to_compress(self, features: Tensor) -> Tensor:
        return torch.cat([self(features), self.head.class_probabilities(features)], dim=1)

    def fit(self, rows: Tensor, seed: int = 0) -> None:
        self.quantiser.fit(rows[:, : self.quantiser.size], seed)
        probabilities = rows[:, self.quantiser.size :]
        # The head is surer of its training images than it will be of others.
        fading = torch.rand(len(rows), 1, generator=torch.Generator().manual_seed(seed)).sqrt()
        self.labels.fit(torch.cat([probabilities, probabilities * fading.to(rows)]), seed)

    def outputs(self, features: Tensor) -> dict[str, Tensor]:
        outputs = super().outputs(features)
        probabilities = self.head.class_probabilities(features)
        tables = torch.cat(
            [outputs["tables"], self.label_weight * self.labels.tables(_related(self.head, probabilities))], 1
        )
        return outputs | {"tables": tables, LABEL_CENTRES: self.labels.encode(probabilities)}

    def codebook(self) -> Codebook:
        own, labels = self.quantiser.codebook(), self.labels.codebook()
        width = labels.centres.shape[2]
        before, after = np.pad(own.centres, [(0, 0), (0, 0), (0, width)]), self.label_weight**0.5 * labels.centres
        centres = np.concatenate([before, np.pad(after, [(0, 0), (0, 0), (own.centres.shape[2], 0)])])
        offsets, axes = np.concatenate([own.offsets, labels.offsets]), np.pad(own.axes, [(0, width), (0, 0)])
        return replace(own, centres=centres, offsets=offsets, axes=axes)


def unquantised(head: Head) -> Head:
    """The head inside a quantiser, or the head itself if it has none."""
    return head.head if isinstance(head, QuantisedHead) else head


def _related(head: HdshHead, probabilities: Tensor) -> Tensor:
    """Under a hierarchy, a query also wants the classes that are related to its own."""
    return probabilities if head.hierarchy is None else head.hierarchy(probabilities)
