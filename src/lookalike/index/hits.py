"""What a search takes, and what it gives."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Real
from pathlib import Path
from typing import Any, Literal

from lookalike.errors import LookalikeError, require_count
from lookalike.index.filters import Where
from lookalike.index.items import LABEL, Item
from lookalike.index.storage.snapshot import Snapshot
from lookalike.index.storage.vectors import stored_classes
from lookalike.reranking.base import Reranker
from lookalike.reranking.names import reranker_of
from lookalike.search import Signatures, reference

AUTO = "auto"  # as a min_score: the index judges whether the query has a match

MinScore = float | Literal["auto"] | None


@dataclass(frozen=True)
class Hit:
    """An item that a search found.

    Attributes:
        path: of its file or, as text, its address.
        name: its path, relative to the photos' folder. That of a photo added from elsewhere is absolute.
        label: its label, or its several labels with commas between them. `labels` has them apart.
        code_similarity: with `class_similarity`, the two parts of HDSH's score.
        predicted_class: its likeliest class, by HDSH. None if its own label came after the training.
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


def as_hit(index: Snapshot, item: Item, score: float, **more: Any) -> Hit:
    label, picture = ", ".join(labels := item.labels) or None, item.picture.hex()
    return Hit(
        index.place_of(item),
        item.name,
        label,
        score,
        labels=labels,
        fields=item.fields,
        id=item.id,
        picture=picture,
        **more,
    )


def as_hits(
    index: Snapshot,
    query: Signatures,
    scores: Mapping[int, float],
    items: Sequence[Item],
    regions: Mapping[int, Any] | None = None,
) -> list[Hit]:
    """`scores` and `regions` are by the items' numbers. HDSH's hits also get the parts of their scores."""
    more: list[dict[str, Any]] = [{"region": regions.get(item.number)} if regions else {} for item in items]
    if items and stored_classes(index.header.layout.example) is not None:
        stored, metadata = index.signatures[[item.number for item in items]], index.encoder.metadata
        by_code, by_class = reference.parts(query, stored, metadata.rule)
        for place, likeliest in enumerate(stored_classes(stored)[:, 0]):  # type: ignore[index]
            more[place] |= {"code_similarity": float(by_code[place]), "class_similarity": float(by_class[place])}
            more[place]["predicted_class"] = _predicted(items[place], metadata.class_names, likeliest)
    return [as_hit(index, item, scores[item.number], **own) for item, own in zip(items, more, strict=True)]


def _predicted(item: Item, class_names: Sequence[str], likeliest: int) -> str | None:
    """A model cannot predict a label that came after its training, and would name another."""
    return class_names[likeliest] if not item.labels or any(label in class_names for label in item.labels) else None


def shown_score(score: float, query: Signatures) -> float:
    """A novel query's scores are lowered, in their order. Its own picture keeps 1."""
    exponents = getattr(query, "exponents", None)
    return score ** float(exponents[0]) if exponents is not None and 0 < score < 1 else score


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
    min_score: MinScore = None
    one_per_label: bool = False
    rerank: str | Reranker | None = None
    group_by: str | None = None
    offset: int = 0
    fit: str | None = None
    exact: bool = False

    def __post_init__(self) -> None:
        require_count("k", self.k)
        require_count("offset", self.offset, least=0)
        if self.rerank is not None:
            reranker_of(self.rerank)
        if self.one_per_label and self.group_by is not None:
            raise LookalikeError("one_per_label groups by label. Give it or group_by, not both.")
        score = self.min_score
        if score not in (None, AUTO) and (isinstance(score, bool) or not isinstance(score, Real) or math.isnan(score)):
            raise LookalikeError(f"min_score={score} does not work: give a number, or auto.")

    @property
    def grouping(self) -> str | None:
        return LABEL if self.one_per_label else self.group_by
