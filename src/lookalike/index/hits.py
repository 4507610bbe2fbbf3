"""What a search takes, and what it gives."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Real
from pathlib import Path
from typing import Any

from lookalike.errors import LookalikeError, require_count
from lookalike.index.filters import Where
from lookalike.index.items import LABEL
from lookalike.reranking.base import Reranker
from lookalike.reranking.names import reranker_of


@dataclass(frozen=True)
class Hit:
    """An item that a search found.

    Attributes:
        path: of its file or, as text, its address.
        name: its path, relative to the photos' folder. That of a photo added from elsewhere is absolute.
        label: its label, or its several labels with commas between them. `labels` has them apart.
        code_similarity: with `class_similarity`, the two parts of HDSH's score.
        predicted_class: its likeliest class, by HDSH.
        fields: its cells in the manifest's other columns, or what it was given. Several values are joined by commas.
        id: the table's `id` cell, or the id that it was added under, or else its name.
        picture: follows from its picture's content.
        region: after `rerank="geometric"`, the part that matched: left, top, right and bottom, as shares of its sides.
    """

    path: Path | str
    name: str
    label: str | None
    score: float
    code_similarity: float | None = None
    class_similarity: float | None = None
    predicted_class: str | None = None
    labels: tuple[str, ...] = ()
    fields: Mapping[str, str] = field(default_factory=dict, hash=False)
    id: str = ""
    picture: str = ""
    region: tuple[float, float, float, float] | None = None


def as_json(hit: Hit) -> dict[str, Any]:
    content = {each.name: getattr(hit, each.name) for each in fields(hit)}
    content |= {
        "path": str(hit.path),
        "labels": hit.labels if len(hit.labels) > 1 else None,
        "fields": hit.fields or None,
    }
    return {name: value for name, value in content.items() if value is not None or name == "label"}


@dataclass(frozen=True)
class Options:
    """`PhotoIndex.search` explains them."""

    k: int = 10
    where: Where | None = None
    min_score: float | None = None
    one_per_label: bool = False
    rerank: str | Reranker | None = None
    group_by: str | None = None
    offset: int = 0
    fit: str | None = None

    def __post_init__(self) -> None:
        require_count("k", self.k)
        require_count("offset", self.offset, least=0)
        if self.rerank is not None:
            reranker_of(self.rerank)
        if self.one_per_label and self.group_by is not None:
            raise LookalikeError("one_per_label groups by label. Give it or group_by, not both.")
        score = self.min_score
        if score is not None and (isinstance(score, bool) or not isinstance(score, Real) or math.isnan(score)):
            raise LookalikeError(f"min_score={score} does not work: give a number. `lookalike info` suggests one.")

    @property
    def grouping(self) -> str | None:
        return LABEL if self.one_per_label else self.group_by
