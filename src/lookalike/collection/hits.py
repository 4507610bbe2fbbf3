"""What a search answers, in Python and as JSON."""

from collections.abc import Mapping
from dataclasses import InitVar, asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any


@dataclass(frozen=True)
class Hit:
    """A photo that a search found.

    Attributes:
        name: its path, relative to the photos' folder. That of a photo added from elsewhere is absolute.
        label: its label, or its several labels with commas between them. `labels` has them apart.
        code_similarity: with `class_similarity`, the two parts of HDSH's score.
        predicted_class: its likeliest class, by HDSH.
        fields: its cells in the manifest's other columns, or what `add` was given.
    """

    path: Path
    name: str
    label: str | None
    score: float
    code_similarity: float | None = None
    class_similarity: float | None = None
    predicted_class: str | None = None
    if TYPE_CHECKING:
        labels: tuple[str, ...] = ()
        fields: Mapping[str, str] = field(default_factory=dict)
    else:  # attributes only, as callers rely on what `asdict` gives
        labels: InitVar[tuple[str, ...]] = ()
        fields: InitVar[Mapping[str, str] | None] = None

        def __post_init__(self, labels: tuple[str, ...], fields: Mapping[str, str] | None) -> None:
            vars(self).update(labels=labels, fields=dict(fields or {}))


def as_json(hit: Hit) -> dict[str, Any]:
    more = {"path": str(hit.path), "labels": hit.labels if len(hit.labels) > 1 else None, "fields": hit.fields or None}
    return {name: value for name, value in (asdict(hit) | more).items() if value is not None or name == "label"}
