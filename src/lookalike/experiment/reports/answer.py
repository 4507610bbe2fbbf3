"""What a sweep's report says first: who won, whether that is more than noise, and what its checkpoint scores."""

import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from lookalike.experiment.reports.comparison import Comparison, Variant, difference_of, highest
from lookalike.experiment.reports.summary import RunSummary
from lookalike.experiment.reports.tables import TITLES

_TEST_FIGURES = ("map", "map_seen", "map_unseen", "precision_at_1")


@dataclass(frozen=True)
class Answer:
    """
    Attributes:
        remarks: how sure the verdict is.
        offer: names the one run whose `figures` these are, each a title and a value.
        command: indexes photos with that run's checkpoint. It is empty where there is none that an index takes.
    """

    verdict: str
    remarks: Sequence[str]
    offer: str
    figures: Sequence[tuple[str, str]]
    command: str

    @property
    def sentences(self) -> list[str]:
        figures = ", ".join(f"{title} {value}" for title, value in self.figures)
        offer = f"{self.offer} {figures}.{' To index photos with it:' * bool(self.command)}"
        return [" ".join([f"{self.verdict}.", *self.remarks]), offer]


def answer(comparison: Comparison, folder: Path) -> Answer | None:
    winner = comparison.best or highest(comparison.variants, "map")
    if winner is None:
        return None
    run, scores = winner.chosen_run, [figure for figure in comparison.shown(_TEST_FIGURES) if winner.has(figure)]
    figures = [(TITLES[figure], f"{run.metrics[figure]:.3f}") for figure in scores]
    if winner.has("bytes_per_image"):
        figures.append(("bytes", f"{run.metrics['bytes_per_image']:,.0f}"))
    verdict = f"{'Best by validation' if comparison.best else 'Highest test mAP'}: {winner.title}"
    remarks = [*_lead(winner, comparison, scores), *_caveats(run, comparison)]
    offer = f"Of its {len(winner.runs)} seeds, seed {run.seed} scores" if len(winner.runs) > 1 else "It scores"
    return Answer(verdict, remarks, offer, figures, _index_command(run, folder))


def _lead(winner: Variant, comparison: Comparison, scores: Sequence[str]) -> Iterator[str]:
    """The winner against the other row with the highest test mAP."""
    others = [variant for variant in comparison.variants if variant is not winner]
    if rival := highest(others, "map"):
        leads = winner.has("map") and winner.mean("map") >= rival.mean("map")
        if gap := difference_of([winner], [rival]) if leads else difference_of([rival], [winner]):
            finding = "is within noise" if gap.is_within_noise else "is more than noise"
            if gap.lacks_seeds and not gap.is_within_noise:
                finding = "one seed cannot tell from noise. Run seed=0,1,2"
            figures = f"{gap.mean:.3f} ({gap.low:.3f} to {gap.high:.3f})"
            yield f"In test mAP it {'leads' if leads else 'trails'} {rival.title} by {figures}, which {finding}."
    ahead = [
        other for other in others if all(other.has(name) and other.mean(name) > winner.mean(name) for name in scores)
    ]
    if scores and (best := highest(ahead, "map")):
        yield f"{best.title} is higher on every test figure."


def _caveats(run: RunSummary, comparison: Comparison) -> Iterator[str]:
    if not comparison.best and len(comparison.variants) > 1:
        yield "No run has a validation figure, and the highest of several test figures is a little too high."
    if run.config.get("choices.rerank", "null") != "null":
        yield "To re-rank as it did, search with --rerank."
    if "checkpoint" in run.config and (run.config.get("model.scoring") or run.config.get("model.threshold")):
        yield "An index ranks by the checkpoint's own scoring and threshold, not by this row's."


def _index_command(run: RunSummary, folder: Path) -> str:
    about = run.metrics["provenance"]
    if "weights" not in about or not run.config.get("save_model", True):  # a module of the user's has no `weights`
        return ""
    photos = run.config.get("data.path") if run.config.get("choices.data") in ("folder", "manifest") else None
    saved = os.path.normpath(folder / run.name / about.get("checkpoint", "model.ckpt"))
    checkpoint = str(run.config.get("checkpoint") or saved)
    return shlex.join(["lookalike", "index", str(photos or "PHOTOS"), "photos.index", "--checkpoint", checkpoint])
