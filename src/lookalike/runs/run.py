"""Training and evaluation from start to finish. On several devices, every process runs all of this."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import LearningRateMonitor, ModelCheckpoint
from pytorch_lightning.loggers import Logger
from pytorch_lightning.loggers.logger import DummyLogger

from lookalike.data.module import RetrievalDataModule
from lookalike.data.readers.benchmark import Benchmark
from lookalike.encoders.borrowing import borrow_backbone
from lookalike.errors import LookalikeError
from lookalike.evaluation.callback import MONITOR, RetrievalEvaluation
from lookalike.evaluation.held_out import choose_epochs
from lookalike.evaluation.reranking import Reranker
from lookalike.models.base import RetrievalModel
from lookalike.models.supervised import SupervisedModel
from lookalike.parts import call
from lookalike.processes import from_all_ranks
from lookalike.runs.callbacks import History, KeepBest
from lookalike.runs.folder import RunFolder
from lookalike.runs.loggers import final_figures, flat_config
from lookalike.runs.provenance import provenance
from lookalike.runs.results import Results
from lookalike.runs.trainer import make_trainer


@dataclass
class Run:
    config: Mapping[str, Any]  # resolved, for the record and for the keys at its top level
    folder: RunFolder
    data: RetrievalDataModule
    make_logger: Callable[..., Logger]
    callbacks: Sequence[Callback] = ()
    reranker: Reranker | None = None
    notes: Sequence[str] = ()
    started: float = field(default_factory=time.perf_counter)

    def __post_init__(self) -> None:
        self.dataset = self.data.dataset
        self.scores = RetrievalEvaluation(self.reranker)
        self.history, self.best = History(), KeepBest(self.scores)
        self.trainer: Trainer

    def train(self, model: RetrievalModel, resume_from: Path | None = None) -> None:
        last = ModelCheckpoint(
            self.folder.path, self.folder.last.stem, save_on_train_epoch_end=True, enable_version_counter=False
        )
        callbacks = [self.history, self.best, LearningRateMonitor(), *self.callbacks, last] if model.learns else []
        resume_from = resume_from if model.learns else None
        with self._session(model, callbacks, resuming=resume_from is not None):
            if isinstance(model, SupervisedModel) and resume_from is None:
                if model.choose_epochs:
                    choose_epochs(model, self.data, partial(make_trainer, self.config["trainer"]))
                self.history.untrained = self._validate(model)
            self.trainer.fit(model, datamodule=self.data, ckpt_path=resume_from, weights_only=True)
            validation = self.best.figures if model.learns else self.scores.figures
            self.trainer.save_checkpoint(self.folder.model, weights_only=True)
            self._score(model, validation if validation and not self.reranker else self._validate(model))
            if self.trainer.is_global_zero and self.folder.last.exists() and model.encoder.extractor.backbone.frozen:
                borrow_backbone(self.folder.last)

    def evaluate(self, model: RetrievalModel) -> None:
        if self.dataset.test is None:
            raise LookalikeError("This data has no queries to score. Give labelled photos, or query and gallery rows.")
        trained, model.provenance = model.provenance, {}
        with self._session(model, [], resuming=False):
            same_benchmark = isinstance(self.data, Benchmark) and trained.get("data") == self.dataset.name
            same_images = same_benchmark or trained.get("split_digest") == self.dataset.split_digest
            model.provenance |= {"training": trained, "marks": trained["marks"] if same_images else []}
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
            logger = call(self.make_logger, save_dir=str(self.folder.path), resuming=resuming)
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
        untrained = self.history.untrained.get(MONITOR)
        figures = {
            **{name.replace("/", "_"): value for name, value in validation.items()},
            "untrained_val_map": untrained,
            "images_encoded": sum(from_all_ranks(model.images_encoded)),
            "images_per_second": model.images_per_second(),
            "best_epoch": self.best.epoch,
            "seconds": round(time.perf_counter() - self.started, 2),
        }
        notes = [*self.notes, *model.notes]
        if untrained is not None and untrained > validation[MONITOR] and getattr(model, "chosen_epochs", None) is None:
            notes.append("The untrained model did better in validation. Try a lower learning rate, or more epochs.")
        if self.trainer.is_global_zero and logger:
            results = Results(self.dataset, self.scores.evaluation if self.dataset.test else None)
            metrics = results.metrics(figures, model.provenance, notes)
            report = results.write(self.folder, metrics, self.history.epochs, self.config["save_rankings"])
            if publish := getattr(logger, "publish", None):
                publish(report, self.trainer.global_step)
            else:
                logger.log_metrics(final_figures(report), self.trainer.global_step)
