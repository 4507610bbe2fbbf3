"""Lets classes that training never sees choose how long to train."""

import copy
from collections.abc import Callable

from pytorch_lightning import Trainer

from lookalike.data.module import RetrievalDataModule
from lookalike.data.splits import held_out_classes
from lookalike.methods.supervised import SupervisedModel
from lookalike.training.epochs import best_epochs, trial_curve


def choose_epochs(
    model: SupervisedModel, data: RetrievalDataModule, make_trainer: Callable[..., Trainer]
) -> int | None:
    """Trains copies of a new model without some of the classes, to find how many epochs are best for those classes.

    The answer may be 0. The model is told it, so `trainer.fit` then trains on all classes and stops there. With fewer
    than six classes, or with several labels for an image, nothing is chosen and the answer is None.

    Args:
        make_trainer: is called with `callbacks`, and returns a Trainer like the one that will train the model.

    Example:
        ```python
        make_trainer = functools.partial(pl.Trainer, max_epochs=10)
        choose_epochs(model, data, make_trainer)
        make_trainer().fit(model, datamodule=data)
        ```
    """
    folds = held_out_classes(data.dataset.records, data.dataset.train, data.split_seed)
    shared = [model.teacher] if model.recipe.fine_tunes else [model.teacher, model.backbone]
    curves, images_encoded = [], 0
    for held_out in folds[:1] if model.recipe.fine_tunes else folds:  # fine-tuning is too slow for several
        trial = copy.deepcopy(model, {id(part): part for part in shared})
        curves.append(trial_curve(trial, data, held_out, make_trainer))
        images_encoded += trial.run_log.images_encoded - model.run_log.images_encoded
    if not curves:
        return None
    choice = best_epochs(curves)
    model.stop_after(choice.epochs, choice.summary, images_encoded)
    return choice.epochs
