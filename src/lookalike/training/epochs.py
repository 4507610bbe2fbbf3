"""Chooses how long to train, by trials without some classes. Longer training helps the seen classes alone."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from pytorch_lightning import Callback, LightningModule, Trainer

from lookalike.data.module import RetrievalDataModule
from lookalike.evaluation.callback import RetrievalEvaluation

# Unseen classes may lose this much mAP from their best, for what the seen ones gain. A smaller loss is noise.
_TOLERANCE = 0.005

Curve = Mapping[int, tuple[float, float]]  # from the epochs trained to the mAP of unseen and of seen classes


class EpochChoice(NamedTuple):
    epochs: int
    summary: str


def trial_curve(
    module: LightningModule, data: RetrievalDataModule, held_out: np.ndarray, make_trainer: Callable[..., Trainer]
) -> Curve:
    """Trains the module without the `held_out` images, and validates with them before and after each epoch."""
    fold = copy.copy(data)
    fold.dataset = data.dataset.without(held_out)
    scores = RetrievalEvaluation()
    recorder = _RecordCurve(scores)
    trainer = make_trainer(callbacks=[scores, recorder])
    trainer.validate(module, datamodule=fold, verbose=False)
    trainer.fit(module, datamodule=fold)
    return recorder.curve


def best_epochs(curves: Sequence[Curve]) -> EpochChoice:
    """The epoch with the highest sum of both mean figures, among those that do the unseen classes no harm."""
    epochs = sorted(set.intersection(*map(set, curves)))
    unseen, seen = np.mean([[curve[epoch] for epoch in epochs] for curve in curves], axis=0).T
    harmless = unseen >= max(unseen.max() - _TOLERANCE, unseen[0])
    best = int(np.argmax(np.where(harmless, unseen + seen, -np.inf)))
    summary = (
        f"Held-out classes chose {epochs[best]} of {epochs[-1]} epochs. Their mAP was {unseen[0]:.3f} untrained, "
        f"{unseen[best]:.3f} then, and {unseen[-1]:.3f} at the end."
    )
    return EpochChoice(epochs[best], summary)


class _RecordCurve(Callback):
    skip_in_trials = True

    def __init__(self, scores: RetrievalEvaluation) -> None:
        self.scores = scores
        self.curve: dict[int, tuple[float, float]] = {}

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking:
            figures, epochs_trained = self.scores.figures, trainer.current_epoch + (trainer.state.fn == "fit")
            self.curve[epochs_trained] = figures["val/map_unseen"], figures.get("val/map_seen", 0.0)
