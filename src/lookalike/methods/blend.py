"""Letting classes that training never sees choose how much of the fine-tuning to keep."""

import inspect
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from pytorch_lightning.utilities import move_data_to_device
from rich.progress import Progress
from torch.utils.data import DistributedSampler

from lookalike.data.sampling import run_seed
from lookalike.evaluation.metric import evaluate_by_labels
from lookalike.methods.features import Journal
from lookalike.methods.finishing import copy_of, finished
from lookalike.methods.fitting import FittingImages, Trial
from lookalike.methods.training_batch import TrainingBatch
from lookalike.processes import mean_over_ranks
from lookalike.search.signatures import concatenate
from lookalike.terminal import progress_bar

if TYPE_CHECKING:
    from lookalike.methods.supervised import SupervisedModel

SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)
NOISE = 0.015  # of the mAP of a hundred validation images, between two models that are equally good

_MOST_EPOCHS = 10  # of a trial: a Trainer that counts on early stopping asks for a thousand


def choose_blend(model: "SupervisedModel") -> float:
    """Trains one copy without some classes, and scores every share of it. Leaves the curves in the provenance."""
    if (trial := model.progress.images.trial()) is None or not model.trainer.max_epochs:
        model.journal.note("Nothing can be held out to choose model.blend, so the trained weights are kept whole.")
        return 1.0
    with torch.random.fork_rng(devices=[]), progress_bar() as bar:
        bar.disable |= not (model.trainer.is_global_zero and model.trainer.progress_bar_callback)
        torch.default_generator.manual_seed(run_seed())
        pretrained = model.source.settled()
        copy = _started_anew(model, trial.fold.through(pretrained))
        _train(copy, trial.fold, bar)
        shares = bar.track(SHARES, description="Scoring the trial's blends")
        scores = [
            _score(finished(copy, copy.state_dict(), share, None if share else pretrained), trial) for share in shares
        ]
    curves = {name: [score[name] for score in scores] for name in scores[0]}
    best = best_place(curves)
    model.provenance["blend_curves"] = {"share": list(SHARES), **curves}
    for logger in model.trainer.loggers:
        for share, score in zip(SHARES, scores, strict=True):
            logged = {f"blend/{name}": value for name, value in {"share": share, **score}.items()}
            logger.log_metrics(logged, step=round(100 * share))
    judge, curve = ("classes", curves["map_unseen"]) if "map_unseen" in curves else ("images", curves["map_seen"])
    model.journal.note(
        f"Held-out {judge} chose model.blend={SHARES[best]:g}. Their mAP was {curve[0]:.3f} with the pretrained "
        f"weights, {curve[best]:.3f} with that blend, and {curve[-1]:.3f} with the trained ones."
    )
    return SHARES[best]


def best_place(curves: Mapping[str, Sequence[float]]) -> int:
    """The highest sum where no curve lies clearly below its start; of equal ones, the last."""
    scores = np.array(list(curves.values()))
    sums = np.where((scores >= scores[:, :1] - NOISE).all(axis=0), scores.sum(axis=0), -np.inf)
    return len(sums) - 1 - int(np.argmax(sums[::-1]))


def _started_anew(model: "SupervisedModel", fold: FittingImages) -> "SupervisedModel":
    """A copy for these images, which the model's own source sees."""
    trial = copy_of(model)
    trial.trainer, trial.journal, trial.stored_tensors = model.trainer, Journal(), {}
    vars(trial)["log"] = lambda *_, **__: None  # its steps are none of the Trainer's
    trial.build_for(trial.encoder.extractor.backbone, fold)
    trial.encoder.extractor.precision = model.encoder.extractor.precision
    trial.prepare_training(fold)
    trial.progress.teacher = model.progress.teacher
    trial.stage_state.source = replace(model.source, extractor=trial.encoder.extractor)
    trial.fit_on(fold)
    return trial


def _train(model: "SupervisedModel", fold: FittingImages, bar: Progress) -> None:
    """As its Trainer would, which cannot start a second training inside its first."""
    trainer, loader = model.trainer, fold.training_loader(model.inputs_wanted)
    limit, accumulated = trainer.limit_train_batches, trainer.accumulate_grad_batches
    batches = min(len(loader), limit) if isinstance(limit, int) else max(int(limit * len(loader)), 1)
    epochs = min(trainer.max_epochs, _MOST_EPOCHS) if trainer.max_epochs and trainer.max_epochs > 0 else _MOST_EPOCHS
    steps = epochs * math.ceil(batches / accumulated)
    steps = min(steps, trainer.max_steps) if trainer.max_steps >= 0 else steps
    setup = model.optimisation(lambda: steps)
    optimizer, schedule = setup["optimizer"], setup.get("lr_scheduler", {"monitor": None})
    interval = None if "monitor" in schedule else schedule.get("interval", "epoch")
    scaler = torch.amp.GradScaler(model.device.type, enabled=trainer.precision == "16-mixed")
    task, done = bar.add_task("A trial run, to choose the blend", total=steps), 0
    for epoch in range(epochs):
        model.progress.epoch = epoch
        if isinstance(sampler := getattr(loader, "sampler", None), DistributedSampler):
            sampler.set_epoch(epoch)
        for number, batch in enumerate(islice(loader, min(batches, (steps - done) * accumulated)), 1):
            step: Any = TrainingBatch(model, move_data_to_device(batch, model.device)), number - 1
            output: Any = model.training_step(*step[: len(inspect.signature(model.training_step).parameters)])
            scaler.scale((output["loss"] if isinstance(output, Mapping) else output) / accumulated).backward()
            if number % accumulated and number < batches:
                continue
            for weight in model.parameters():
                if weight.grad is not None:
                    mean_over_ranks(weight.grad)
            scaler.unscale_(optimizer)
            model.configure_gradient_clipping(optimizer, trainer.gradient_clip_val, trainer.gradient_clip_algorithm)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            bar.update(task, completed=(done := done + 1))
            if interval == "step":
                schedule["scheduler"].step()
        if interval == "epoch":
            schedule["scheduler"].step()
    model.progress.require_finite(model)


@torch.no_grad()
def _score(model: "SupervisedModel", trial: Trial) -> dict[str, float]:
    """The mAP of the held-out classes and of the others' validation images, where there are any."""
    encoder, judged = model.encoder, trial.judged
    ids, features, labels = judged.through(model.source).sample(
        lambda rows: rows, encoder.extractor.feature_shape().numel()
    )
    signatures = concatenate([encoder.signatures(chunk.to(model.device)) for chunk in features.split(1024)])
    is_trained = torch.from_numpy(np.isin(judged.classes.labels, trial.fold.classes.labels))
    is_seen = (labels[:, is_trained].any(dim=1) if labels.ndim == 2 else is_trained[labels]).numpy()
    roles = {"map_seen": is_seen & np.isin(ids, trial.validating), "map_unseen": ~is_seen}
    scores = {
        name: evaluate_by_labels(
            signatures, labels.numpy(), is_query, np.ones_like(is_query), model.rule
        ).summary.metrics
        for name, is_query in roles.items()
        if is_query.any()
    }
    return {name: metrics["map"] for name, metrics in scores.items() if "map" in metrics}
