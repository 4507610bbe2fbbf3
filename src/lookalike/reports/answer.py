"""What a sweep was run to learn: which model to take, and how to use it."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lookalike.reports.sweep import Comparison, highest
from lookalike.reports.tables import TITLES


@dataclass(frozen=True)
class Answer:
    verdict: str
    figures: Sequence[tuple[str, str]]  # title and value
    command: str
    caveat: str

    @property
    def sentence(self) -> str:
        figures = ", ".join(f"{title} {value}" for title, value in self.figures)
        return " ".join(filter(None, [f"{self.verdict} ({figures}).", self.caveat, "To index photos with it:"]))


def answer(comparison: Comparison, folder: Path) -> Answer | None:
    variant = comparison.best or highest(comparison.variants, "map")
    if variant is None:
        return None
    run, caveats = max(variant.runs, key=lambda run: run.metrics.get("val_map", 0)), []
    if not comparison.best:
        caveats.append("No run has a validation figure, and the highest of several test figures is a little too high.")
    if run.config.get("choices.rerank", "null") != "null":
        caveats.append("To re-rank as it did, search with --rerank.")
    if "checkpoint" in run.config and (run.config.get("model.scoring") or run.config.get("model.threshold")):
        caveats.append("An index ranks by the checkpoint's own scoring and threshold, not by this row's.")

    scores = comparison.shown(["map", "map_seen", "map_unseen", "precision_at_1"])
    figures = [(TITLES[figure], f"{variant.mean(figure):.3f}") for figure in scores if variant.has(figure)]
    if variant.has("bytes_per_image"):
        figures.append(("bytes", f"{variant.mean('bytes_per_image'):,.0f}"))
    photos = run.config.get("data.path") if run.config.get("choices.data") in ("folder", "manifest") else None
    checkpoint = run.config.get("checkpoint") or folder / run.name / "model.ckpt"
    command = ["lookalike", "index", str(photos or "PHOTOS"), "photos.index", "--checkpoint", str(checkpoint)]
    verdict = f"{'Best by validation' if comparison.best else 'Highest test mAP'}: {variant.title}"
    return Answer(verdict, figures, shlex.join(command), " ".join(caveats))
