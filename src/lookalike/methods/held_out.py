"""Letting classes that training never sees choose how long to train. Longer training serves the seen classes alone."""

import copy
from collections.abc import Callable

import numpy as np
from pytorch_lightning import Callback, LightningModule, Trainer

from lookalike.data.module import RetrievalDataModule
from lookalike.data.splits import held_out_classes
from lookalike.evaluation.callback import RetrievalEvaluation
from lookalike.methods.features import Journal
from lookalike.methods.supervised import SupervisedModel

# New classes may lose this much mAP from their best, for what the seen ones gain. Less is noise.
_TOLERANCE = 0.005


def choose_epochs(
    model: SupervisedModel, data: RetrievalDataModule, make_trainer: Callable[..., Trainer]
) -> int | None:
    """Trains copies of a new model without some of the classes, to find how many epochs are best for those.

    The answer may be 0. `trainer.fit` then trains the model itself on all classes, and stops there. The answer is None,
    and nothing is chosen, with fewer than six classes or with several labels for an image.

    Args:
        make_trainer: is called with `callbacks`, and gives a Trainer like the one that will train the model.

    Example:
        ```python
        make_trainer = functools.partial(pl.Trainer, max_epochs=10)
        choose_epochs(model, data, make_trainer)
        make_trainer().fit(model, datamodule=data)
        ```
    """
    folds = held_out_classes(data.dataset.records, data.dataset.train, data.split_seed)[: 1 if model.tunes else None]
    curves = [_trial(model, data, held_out, make_trainer) for held_out in folds]
    if not curves:
        return None
    epochs = sorted(set.intersection(*map(set, curves)))
    unseen, seen = np.mean([[curve[epoch] for epoch in epochs] for curve in curves], axis=0).T
    harmless = unseen >= max(unseen.max() - _TOLERANCE, unseen[0])
    model.chosen_epochs = best = epochs[int(np.argmax(np.where(harmless, unseen + seen, -np.inf)))]
    model.journal.note(
        f"Held-out classes chose {best} of {epochs[-1]} epochs. Their mAP was {unseen[0]:.3f} untrained, "
        f"{unseen[epochs.index(best)]:.3f} then, and {unseen[-1]:.3f} at the end."
    )
    return best


def _trial(
    model: SupervisedModel, data: RetrievalDataModule, held_out: np.ndarray, make_trainer: Callable[..., Trainer]
) -> dict[int, tuple[float, float]]:
    shared = {id(part): part for part in (model.teacher, *([] if model.tunes else [model.backbone]))}
    trial, fold = copy.deepcopy(model, shared), copy.copy(data)
    fold.dataset, trial.journal = data.dataset.without(held_out), Journal()
    scores = RetrievalEvaluation()
    curve = _Curve(scores)
    trainer = make_trainer(callbacks=[scores, curve])
    trainer.validate(trial, datamodule=fold, verbose=False)
    trainer.fit(trial, datamodule=fold)
    model.journal.images_encoded += trial.journal.images_encoded
    return curve.by_epoch


class _Curve(Callback):
    """The mAP of unseen and of seen classes, by the epochs trained."""

    def __init__(self, scores: RetrievalEvaluation) -> None:
        self.scores = scores
        self.by_epoch: dict[int, tuple[float, float]] = {}

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking:
            metrics, epoch = self.scores.figures, trainer.current_epoch + (trainer.state.fn == "fit")
            self.by_epoch[epoch] = metrics["val/map_unseen"], metrics.get("val/map_seen", 0.0)
