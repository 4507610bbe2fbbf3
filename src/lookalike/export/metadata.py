"""What a search must know of an encoder, besides its network. An ONNX file carries it as JSON."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Protocol, Self

import numpy as np

from lookalike.images.preprocess import Preprocessing
from lookalike.search import Rule, Signatures
from lookalike.search.rules import ClassSimilarity

if TYPE_CHECKING:
    from lookalike.nn.encoder import Encoder

METADATA_KEY = "lookalike"


@dataclass(frozen=True)
class EncoderMetadata:
    preprocessing: Preprocessing
    class_names: Sequence[str]
    weighted_bits: bool
    rule: Rule
    is_trained: bool  # on labels, not only fitted
    fit: str = ""  # the identity of the checkpoint
    knows_novelty: bool = False  # whether it lowers the scores of a picture of another kind

    @classmethod
    def of(cls, encoder: "Encoder", fit: str = "") -> Self:
        head, preprocessing = encoder.head, encoder.extractor.backbone.preprocessing
        is_trained, knows_novelty = (
            bool([*head.parameters()]),
            any(hasattr(part, "usual_remainder") for part in head.modules()),
        )
        return cls(preprocessing, list(head.class_names), head.weighted_bits, head.rule, is_trained, fit, knows_novelty)

    def to_json(self) -> str:
        return json.dumps(asdict(self), default=np.ndarray.tolist)

    @classmethod
    def from_json(cls, text: str) -> Self:
        stored = json.loads(text)
        similarity = stored["rule"].pop("class_similarity")
        if isinstance(similarity, dict):
            similarity = ClassSimilarity(np.array(similarity["lineages"], np.int64), similarity["weight"])
        elif similarity is not None:
            similarity = np.array(similarity, np.float32)
        rule = Rule(**stored["rule"], class_similarity=similarity)
        return cls(**stored | {"preprocessing": Preprocessing(**stored["preprocessing"]), "rule": rule})


class QueryEncoder(Protocol):
    metadata: EncoderMetadata

    def queries(self, images: np.ndarray) -> Signatures:
        """Of uint8 (batch, 3, size, size) images."""
