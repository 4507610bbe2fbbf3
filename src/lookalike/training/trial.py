"""Chooses how much of the fine-tuning to keep, by a trial: a copy of the model trains without some classes."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning import callbacks as lightning_callbacks

from lookalike.data.sampling import run_seed
from lookalike.errors import LookalikeWarning
from lookalike.evaluation.metric import evaluate_by_labels
from lookalike.search.signatures import concatenate
from lookalike.terminal import progress_bar
from lookalike.training.blend import WeightBlend
from lookalike.training.features import FeatureSource
from lookalike.training.images import FittingImages, HeldOut
from lookalike.training.nested_trainer import fit_inside
from lookalike.training.progress import PlainProgress
from lookalike.training.stage import Blended, TrialData

SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)
NOISE = 0.015  # how far two equally good models differ in the mAP of a hundred validation images

_MOST_EPOCHS = 10  # a Trainer that counts on early stopping may ask for a thousand
# These save, show or tune the real training, and a trial has a `WeightBlend` of its own.
_NOT_IN_TRIALS = (
    WeightBlend,
    lightning_callbacks.Checkpoint,
    lightning_callbacks.ProgressBar,
    lightning_callbacks.ModelSummary,
    lightning_callbacks.LearningRateMonitor,
    lightning_callbacks.LearningRateFinder,
    lightning_callbacks.BatchSizeFinder,
)


@dataclass(frozen=True)
class BlendChoice:
    """What a trial has found.

    Attributes:
        curves: `map_seen` and `map_unseen` for each of `SHARES`. One that has no queries is left out.
    """

    curves: Mapping[str, Sequence[float]]

    @property
    def share(self) -> float:
        return SHARES[best_index(self.curves)] if self.curves else 1.0

    @property
    def provenance(self) -> dict[str, Any]:
        return {"blend_curves": {"share": list(SHARES), **self.curves}} if self.curves else {}

    @property
    def summary(self) -> str:
        if not self.curves:
            return "Nothing can be held out to choose model.blend, so the trained weights are kept whole."
        judges, name = ("classes", "map_unseen") if "map_unseen" in self.curves else ("images", "map_seen")
        curve, chosen = self.curves[name], SHARES.index(self.share)
        return (
            f"Held-out {judges} chose model.blend={self.share:g}. Their mAP was {curve[0]:.3f} with the pretrained "
            f"weights, {curve[chosen]:.3f} with that blend, and {curve[-1]:.3f} with the trained ones."
        )


def best_index(curves: Mapping[str, Sequence[float]]) -> int:
    """The point with the highest sum, among those where no curve is clearly below its start. Ties go to the last."""
    scores = np.array(list(curves.values()))
    harms_none = (scores >= scores[:, :1] - NOISE).all(axis=0)
    sums = np.where(harms_none, scores.sum(axis=0), -np.inf)
    return len(sums) - 1 - int(np.argmax(sums[::-1]))


def choose_blend(
    trainer: Trainer, module: LightningModule, memo: Mapping[int, Any], images: FittingImages, source: FeatureSource
) -> BlendChoice:
    """Trains `module` without some of the classes, and scores each of `SHARES` of its weights.

    The trial gets copies of the Trainer's callbacks, and its curves go to the Trainer's loggers.

    Args:
        module: an untrained copy of the Trainer's module.
        memo: that copy's memo from `copy.deepcopy`, so that the copy of a callback refers to the copy of the module.
        source: gives the features of the pretrained backbone.
    """
    if (held_out := images.hold_out()) is None or not trainer.max_epochs:
        return BlendChoice({})
    callbacks, validates = _trial_callbacks(trainer, memo)
    shows_progress = trainer.is_global_zero and trainer.progress_bar_callback is not None
    scores = _ScoreBlends(held_out, shows_progress)
    callbacks += [scores, PlainProgress("A trial, to choose the blend")] if shows_progress else [scores]

    validation = _validation_loaders(trainer) if validates else ()
    data = TrialData(held_out.training.with_source(source.memoised()), source, validation)
    epochs = _MOST_EPOCHS if trainer.max_epochs < 0 else min(trainer.max_epochs, _MOST_EPOCHS)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(run_seed())
        fit_inside(trainer, module, data, callbacks, max_epochs=epochs, limit_val_batches=1.0 if validates else 0)
    for logger in trainer.loggers:
        for share, score in scores.by_share.items():
            logged = {f"blend/{name}": value for name, value in {"share": share, **score}.items()}
            logger.log_metrics(logged, step=round(100 * share))
    names = scores.by_share.get(0, {})
    return BlendChoice({name: [score[name] for score in scores.by_share.values()] for name in names})


def _trial_callbacks(trainer: Trainer, memo: Mapping[int, Any]) -> tuple[list[Callback], bool]:
    """Copies of the Trainer's callbacks, and whether the trial must validate.

    Validating costs a pass in each epoch, so a trial does it only for a callback or schedule that may read the figures.
    """
    callbacks, shared = [], {**memo, **{id(part): part for part in (trainer, *trainer.loggers)}}
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, _NOT_IN_TRIALS) or getattr(callback, "skip_in_trials", False):
            continue
        try:
            callbacks.append(copy.deepcopy(callback, shared))
        except (TypeError, RuntimeError):  # it holds an open file, a lock or the like
            message = f"The trial runs without the callback {type(callback).__name__}, which cannot be copied."
            warnings.warn(message, LookalikeWarning, stacklevel=2)
    others = [callback for callback in callbacks if not type(callback).__module__.startswith("lookalike.")]
    has_reader = any(not isinstance(callback, lightning_callbacks.WeightAveraging) for callback in others)
    return callbacks, has_reader or any(config.reduce_on_plateau for config in trainer.lr_scheduler_configs)


def _validation_loaders(trainer: Trainer) -> Any:
    """The loaders that the Trainer validates on. It makes them only once training has begun, unless it is asked."""
    trainer.validating = True
    trainer.fit_loop.epoch_loop.val_loop.setup_data()
    trainer.training = True
    return trainer.val_dataloaders or ()


class _ScoreBlends(WeightBlend):
    """Validates the trial with its trained weights, and scores every share of them when it ends."""

    def __init__(self, held_out: HeldOut, shows_progress: bool) -> None:
        super().__init__(share=1.0)
        self._held_out, self._shows_progress = held_out, shows_progress
        self.by_share: dict[float, dict[str, float]] = {}

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        with progress_bar() as bar:
            bar.disable |= not self._shows_progress
            for share in bar.track(SHARES, description="Scoring the trial's blends"):
                self.blend(pl_module, pl_module.state_dict(), share)
                self.by_share[share] = _score(pl_module.stage_state.blended, self._held_out)


@torch.no_grad()
def _score(blended: Blended, held_out: HeldOut) -> dict[str, float]:
    """The mAP of the held-out classes, and that of the other classes' validation images."""
    encoder, images = blended.encoder, held_out.scored.with_source(blended.source)
    ids, features, labels = images.sample_features()
    signatures = concatenate([encoder.signatures(chunk.to(images.device)) for chunk in features.split(1024)])

    is_trained_class = torch.from_numpy(np.isin(images.classes.labels, held_out.training.classes.labels))
    is_seen = (labels[:, is_trained_class].any(dim=1) if labels.ndim == 2 else is_trained_class[labels]).numpy()
    queries = {"map_seen": is_seen & np.isin(ids, held_out.validation_ids), "map_unseen": ~is_seen}
    scores = {}
    for name, is_query in queries.items():
        if is_query.any():
            evaluation = evaluate_by_labels(
                signatures, labels.numpy(), is_query, np.ones_like(is_query), encoder.head.rule
            )
            if "map" in evaluation.summary.metrics:
                scores[name] = evaluation.summary.metrics["map"]
    return scores
