"""The pages of `lookalike evaluate` and `lookalike audit`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lookalike.images.decode import ImageSource, thumbnail
from lookalike.index.items import Item
from lookalike.index.storage.snapshot import Snapshot
from lookalike.inspection.audit import COPY, OUTLIER, SAME_LABELS, WRONG_LABEL, Finding
from lookalike.inspection.evaluate import Evaluation
from lookalike.pages import write_page

MOST_SHOWN = 40  # findings of each kind
FIGURES = {
    "top1": "top-1",
    "top5": "top-5",
    "map": "mAP",
    "accepted_right": "accepted and right",
    "false_accepts": "false accepts",
    "calibration_error": "calibration error",
}

_KINDS = {
    COPY: "Copies",
    WRONG_LABEL: "Likely wrong labels",
    SAME_LABELS: "Labels that seem to be one thing",
    OUTLIER: "Photos that belong to nothing",
}


def shown(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def shown_difference(about: Mapping[str, Any]) -> str:
    low, high = about["interval"]
    return f"{about['difference']:+.3f} ({low:+.3f} to {high:+.3f}){', worse' * about['is_worse']}"


def write_evaluation(file: Path, evaluations: Sequence[tuple[str, Evaluation]], differences: Mapping[str, Any]) -> None:
    indexes = [
        {"name": name, "figures": each.figures(), "curve": each.curve().tolist(), "notes": each.notes}
        for name, each in evaluations
    ]
    changes = {FIGURES[name]: shown_difference(about) for name, about in differences.items()}
    title = " beside ".join(name for name, _ in evaluations)
    write_page(
        file,
        "evaluation.html",
        {"title": title, "indexes": indexes, "changes": changes, "names": FIGURES, "shown": shown},
    )


def write_audit(file: Path, title: str, index: Snapshot, findings: Sequence[Finding]) -> None:
    def tile(item: Item) -> dict[str, Any]:
        picture = thumbnail(ImageSource(index.path_of(item)))
        return {"name": item.id, "picture": picture, "label": ", ".join(item.labels), "details": [], "region": None}

    strips, counts = [], []
    for kind, heading in _KINDS.items():
        own = [finding for finding in findings if finding.kind == kind]
        counts.append((heading.lower(), f"{len(own):,}"))
        for finding in own[:MOST_SHOWN]:
            hits = [tile(item) | {"verdict": ""} for item in finding.neighbours]
            text = f"{finding.item.id}, doubt {finding.doubt:.2f}. {finding.reason}"
            strips.append({"heading": heading, "text": text, "query": tile(finding.item), "hits": hits})
    content = {"title": f"Audit of {title}", "counts": counts, "strips": strips, "size": len(index), "most": MOST_SHOWN}
    write_page(file, "audit.html", content)
