"""Training and evaluation from start to finish. On several devices, every process runs all of this."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import LearningRateMonitor, ModelCheckpoint
from pytorch_lightning.loggers import Logger
from pytorch_lightning.loggers.logger import DummyLogger

from lookalike.checkpoint.file import borrow_backbone
from lookalike.data.datasets.benchmark import Benchmark
from lookalike.data.module import RetrievalDataModule
from lookalike.data.records import id_array
from lookalike.errors import LookalikeError
from lookalike.evaluation.callback import MONITOR, RetrievalEvaluation
from lookalike.experiment.build import build, factory
from lookalike.experiment.callbacks import History, KeepBest, Throughput
from lookalike.experiment.folder import RunFolder
from lookalike.experiment.loggers import final_metrics, flat_config
from lookalike.experiment.results import Results, provenance
from lookalike.experiment.trainer import make_trainer
from lookalike.methods.base import RetrievalModel
from lookalike.methods.finishing import adopt
from lookalike.methods.fitting import FITTED_ON_TEST, TRAINED_ON_TEST
from lookalike.methods.held_out import choose_epochs
from lookalike.methods.supervised import SupervisedModel
from lookalike.parts import call
from lookalike.processes import from_all_ranks


class RunPlan(NamedTuple):
    """What the first process has decided for all."""

    config: Mapping[str, Any]  # resolved
    resume_from: str | None
    notes: Sequence[str]


def run(plan: RunPlan, model: RetrievalModel, data: RetrievalDataModule) -> None:
    if "checkpoint" in plan.config:
        _Run(plan, data).evaluate(model)
    else:
        _Run(plan, data).train(model)


class _Run:
    def __init__(self, plan: RunPlan, data: RetrievalDataModule) -> None:
        self.config, self.resume_from, self.notes = plan
        self.data, self.dataset = data, data.dataset
        self.folder, self.started = RunFolder(Path(self.config["output_dir"])), time.perf_counter()
        self.reranker = build(self.config["rerank"]) if self.config.get("rerank") else None
        self.scores = RetrievalEvaluation(self.reranker)
        self.history, self.best, self.throughput = History(), KeepBest(self.scores), Throughput()
        self.trainer: Trainer

    def train(self, model: RetrievalModel) -> None:
        if isinstance(model, SupervisedModel):
            self._learn(model)
            return
        with self._session(model, [], resuming=False):
            self.trainer.fit(model, datamodule=self.data)
            self._save_and_score(model, self.scores.figures)

    def _learn(self, model: SupervisedModel) -> None:
        last = ModelCheckpoint(
            self.folder.path, self.folder.last.stem, save_on_train_epoch_end=True, enable_version_counter=False
        )
        own = [build(callback) for callback in self.config.get("callbacks", {}).values()]
        callbacks = [self.throughput, self.history, self.best, LearningRateMonitor(), *own, last]
        with self._session(model, callbacks, resuming=self.resume_from is not None):
            if self.resume_from is None:
                if model.choose_epochs and not model.tunes:
                    choose_epochs(model, self.data, partial(make_trainer, self.config["trainer"]))
                self.history.untrained = self._validate(model)
            self.trainer.fit(model, datamodule=self.data, ckpt_path=self.resume_from, weights_only=True)
            if self.best.step != self.trainer.global_step:  # the last steps compete too
                self._validate(model)
            adopt(model, self.best.weights)
            self._save_and_score(model, self.best.metrics)
            if self.trainer.is_global_zero and self.folder.last.exists() and not model.tunes:
                borrow_backbone(self.folder.last)

    def _save_and_score(self, model: RetrievalModel, validation: Mapping[str, float]) -> None:
        self.trainer.save_checkpoint(self.folder.model, weights_only=True)
        self._score(model, validation if validation and not self.reranker else self._validate(model))

    def evaluate(self, model: RetrievalModel) -> None:
        pictures = {role: digests.numpy() for role, digests in model.pictures.items()}
        if self.dataset.test_is_drawn and len(known := self.dataset.tested_among(pictures.get("learnt", id_array()))):
            self.data.dataset = self.dataset = self.dataset.without_testing(known)
        if self.dataset.test is None:
            raise LookalikeError("This data has no queries to score. Give labelled photos, or query and gallery rows.")
        trained, model.provenance = model.provenance, {}
        with self._session(model, [], resuming=False):
            same_benchmark = isinstance(self.data, Benchmark) and trained.get("data") == self.dataset.name
            same_images = same_benchmark or trained.get("split_digest") == self.dataset.split_digest
            caveats = {"learnt": TRAINED_ON_TEST, "fitted": FITTED_ON_TEST}
            met = [
                text for role, text in caveats.items() if len(self.dataset.tested_among(pictures.get(role, id_array())))
            ]
            by_name = trained["marks"] if same_images else []  # for a checkpoint that does not know its pictures
            model.provenance |= {"training": trained, "marks": met[:1] or by_name}
            # On other data, the validation images may have been this model's training images.
            same_validation = trained.get("validation_digest") == self.dataset.validation_digest
            self._score(model, self._validate(model) if same_validation else {})

    @contextmanager
    def _session(self, model: RetrievalModel, callbacks: Sequence[Callback], *, resuming: bool) -> Iterator[None]:
        """Sets up the trainer and the logger, and closes the logger whatever happens."""
        self.trainer = trainer = make_trainer(self.config["trainer"], [self.scores, *callbacks])
        model.provenance |= provenance(self.config, self.dataset, model, trainer)
        logger: Logger = DummyLogger()
        if trainer.is_global_zero:
            logger = call(
                factory(self.config, "logger"),
                save_dir=str(self.folder.path),
                resuming=resuming,
                is_public=self.data.is_public,
            )
            logger.log_hyperparams(flat_config(self.config))
        trainer.logger, succeeded = logger, False
        try:
            yield
            succeeded = True
        except SystemExit as stop:  # how Lightning passes on Ctrl-C
            raise KeyboardInterrupt from stop
        finally:
            logger.finalize("success" if succeeded else "failed")
            if close := getattr(logger, "close", None):
                close(succeeded)

    def _validate(self, model: RetrievalModel) -> dict[str, float]:
        if not self.dataset.validation:
            return {}
        self.trainer.validate(model, datamodule=self.data, verbose=False)
        return self.scores.figures

    def _score(self, model: RetrievalModel, validation: Mapping[str, float]) -> None:
        logger, self.trainer.logger = self.trainer.logger, None  # it gets the test figures once, with all the others
        if self.dataset.test:
            self.trainer.test(model, datamodule=self.data, verbose=False)
        more = {
            **{name.replace("/", "_"): value for name, value in validation.items()},
            "untrained_val_map": self.history.untrained.get(MONITOR),
            "blend": model.provenance.get("blend"),
            **self.throughput.metrics,
            "images_encoded": sum(from_all_ranks(model.journal.images_encoded)),
            "images_per_second": model.journal.images_per_second,
            "best_epoch": self.best.epoch,
            "seconds": round(time.perf_counter() - self.started, 2),
        }
        if self.trainer.is_global_zero and logger:
            results = Results(self.dataset, self.scores.evaluation if self.dataset.test else None)
            metrics = results.metrics(more, model.provenance, [*self.notes, *model.notes])
            report = results.write(self.folder, metrics, self.history.epochs, self.config["save_rankings"])
            if publish := getattr(logger, "publish", None):
                publish(report, self.trainer.global_step)
            else:
                logger.log_metrics(final_metrics(report), self.trainer.global_step)
