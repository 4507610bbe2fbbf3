"""Training and evaluation from start to finish. On several devices, every process runs all of this."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import LearningRateMonitor, ModelCheckpoint
from pytorch_lightning.loggers import Logger
from pytorch_lightning.loggers.logger import DummyLogger
from torch import Tensor

from lookalike.checkpoint.file import borrow_backbone
from lookalike.data.datasets.benchmark import Benchmark
from lookalike.data.module import RetrievalDataModule
from lookalike.errors import LookalikeError
from lookalike.evaluation.callback import MONITOR, RetrievalEvaluation
from lookalike.experiment.build import build, factory
from lookalike.experiment.callbacks import History, KeepBest, Throughput
from lookalike.experiment.folder import RunFolder, find_runs
from lookalike.experiment.identity import Identity
from lookalike.experiment.loggers import final_metrics, flat_config
from lookalike.experiment.reports.run_report import RunReport
from lookalike.experiment.results import Results, backbone_of, costs, data_provenance, provenance
from lookalike.experiment.text import scored_by_text, text_task
from lookalike.experiment.trainer import make_trainer
from lookalike.methods.base import RetrievalModel
from lookalike.methods.held_out import choose_epochs
from lookalike.methods.supervised import SupervisedModel
from lookalike.parts import call
from lookalike.reranking.base import Reranker
from lookalike.training.callbacks import LogLoss
from lookalike.training.data_images import DataImages, caveats_of
from lookalike.training.images import Supervision
from lookalike.training.resuming import KeepRandomState, ReplanSchedule


class RunPlan(NamedTuple):
    """What the first process has decided for all."""

    config: Mapping[str, Any]  # resolved
    resume_from: str | None
    notes: Sequence[str]
    code: Mapping[str, Any] | None
    sweep: str | None = None  # its folder


def run(
    plan: RunPlan, model: LightningModule, data: RetrievalDataModule, further: Mapping[str, RetrievalDataModule]
) -> None:
    """`further` are more test sets, by the names of their folders."""
    if "checkpoint" in plan.config:
        assert isinstance(model, RetrievalModel)
        _Run(plan, model, data, further).evaluate(model)
    else:
        _Run(plan, model, data, further).train(model)


class _Run:
    def __init__(
        self,
        plan: RunPlan,
        model: LightningModule,
        data: RetrievalDataModule,
        further: Mapping[str, RetrievalDataModule],
    ) -> None:
        self.config, self.resume_from, self.notes, self.code, self.sweep = plan
        self.model, self.data, self.further = model, data, further
        self.folder, self.started = RunFolder(Path(self.config["output_dir"])), time.perf_counter()
        self.reranker = build(self.config["rerank"]) if self.config.get("rerank") else None
        if not isinstance(self.reranker, Reranker | None):
            raise LookalikeError("rerank._target_ must be a subclass of lookalike.Reranker.")
        self.text_task = text_task(self.config, model, data)
        self.scores = RetrievalEvaluation(self.reranker)
        self.history, self.best, self.throughput = History(), KeepBest(self.scores), Throughput()
        self.trainer: Trainer
        self._about: dict[str, Any] = {}  # what the run knows of itself, as against what the model knows

    def train(self, model: LightningModule) -> None:
        if isinstance(model, RetrievalModel) and not isinstance(model, SupervisedModel):
            with self._session([], resuming=False):
                self.trainer.fit(model, datamodule=self.data)
                self._save_and_score(self.scores.figures)
            return
        last = ModelCheckpoint(
            self.folder.path, self.folder.last.stem, save_on_train_epoch_end=True, enable_version_counter=False
        )
        ours = model if isinstance(model, SupervisedModel) else None
        added = [build(callback) for callback in self.config.get("callbacks", {}).values()]
        added += [] if ours else [LogLoss(), KeepRandomState(), ReplanSchedule()]  # our methods bring their own
        callbacks = [self.throughput, self.history, self.best, LearningRateMonitor(), *added, last]
        with self._session(callbacks, resuming=self.resume_from is not None):
            if ours and self.resume_from is None:
                if ours.choose_epochs and not ours.recipe.fine_tunes:
                    choose_epochs(ours, self.data, self._make_trainer)
                self.history.untrained = self._validate(model)
            self.trainer.fit(model, datamodule=self.data, ckpt_path=self.resume_from, weights_only=True)
            if self.best.step != self.trainer.global_step:  # the last steps compete too
                self._validate(model)
            if ours:
                ours.adopt(self.best.weights)
            elif self.best.weights:
                model.load_state_dict(self.best.weights)
            self._save_and_score(self.best.metrics)
            if ours and not ours.recipe.fine_tunes and self.trainer.is_global_zero and self.folder.last.exists():
                borrow_backbone(self.folder.last)

    def evaluate(self, model: RetrievalModel) -> None:
        _leave_out(self.data, np.asarray(model.seen_images.get("learnt", [])))
        if (dataset := self.data.dataset).test is None and self.text_task is None:
            raise LookalikeError("This data has no queries to score. Give labelled photos, or query and gallery rows.")
        trained = model.provenance
        with self._session([], resuming=False):
            same_benchmark = isinstance(self.data, Benchmark) and trained.get("data") == dataset.name
            same_images = same_benchmark or trained.get("split_digest") == dataset.split_digest
            by_name = trained["marks"] if same_images else []  # for a checkpoint that does not know its pictures
            self._about |= {"training": trained, "marks": caveats_of(model.seen_images, dataset) or by_name}
            # On other data, the validation images may have been this model's training images.
            same_validation = trained.get("validation_digest") == dataset.validation_digest
            self._score(self._validate(model) if same_validation else {})

    @property
    def provenance(self) -> dict[str, Any]:
        is_trained_here = isinstance(self.model, RetrievalModel) and "checkpoint" not in self.config
        return (self.model.provenance if is_trained_here else {}) | self._about  # type: ignore[operator]

    @property
    def seen_images(self) -> Mapping[str, Tensor]:
        """The digests of the images that the model was trained and fitted on."""
        return self.model.seen_images if isinstance(self.model, RetrievalModel) else self._own_images().digests()

    def _own_images(self) -> DataImages:
        supervision: Supervision = "labels" if self.data.draws_of(self.model).labelled else "images"
        return DataImages(self.data.dataset, self.data.loading, supervision, self.model.device, self.data.split_seed)

    def _make_trainer(self, callbacks: Sequence[Callback]) -> Trainer:
        keeps_shapes = isinstance(self.model, RetrievalModel) and backbone_of(self.model).preprocessing.resize == "keep"
        return make_trainer(self.config["trainer"], callbacks, fixed_shape=not keeps_shapes)

    @contextmanager
    def _session(self, callbacks: Sequence[Callback], *, resuming: bool) -> Iterator[None]:
        """Sets up the trainer and the logger, and closes the logger whatever happens."""
        self.trainer = trainer = self._make_trainer([self.scores, *callbacks])
        self._about = provenance(self.config, self.data, self.model, trainer) | {"code": self.code}
        if not isinstance(self.model, RetrievalModel):
            self._about |= self._own_images().provenance()
        elif "checkpoint" not in self.config:
            self.model.annotate(self._about)
        logger: Logger = DummyLogger()
        if trainer.is_global_zero:
            known = {"save_dir": str(self.folder.path), "resuming": resuming, "is_public": self.data.is_public}
            logger = call(factory(self.config, "logger"), **known)
            logger.log_hyperparams(flat_config({**self.config, "code": self.code}))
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

    def _validate(self, model: LightningModule) -> dict[str, float]:
        if not self.data.dataset.validation:
            return {}
        self.trainer.validate(model, datamodule=self.data, verbose=False)
        return self.scores.figures

    def _save_and_score(self, validation: Mapping[str, float]) -> None:
        if self.config["save_model"]:
            self.trainer.save_checkpoint(self.folder.model, weights_only=True)
        self._score(validation if validation and not self.reranker else self._validate(self.model))

    def _score(self, validation: Mapping[str, float]) -> None:
        logger, self.trainer.logger = self.trainer.logger, None  # it gets the test figures once, with all the others
        results = self._test(self.model, self.data)
        rows = dict(self._further_rows(validation))
        more = {"untrained_val_map": self.history.untrained.get(MONITOR), **self.throughput.metrics}
        if self.text_task and self.trainer.is_global_zero and isinstance(self.model, RetrievalModel):
            more |= scored_by_text(self.text_task, self.model, self.data, self.trainer.strategy.root_device)
        more["seconds"] = round(time.perf_counter() - self.started, 2)
        metrics = self._metrics(results, validation, more, self.provenance) | ({"rows": rows} if rows else {})
        if self.trainer.is_global_zero and logger:
            parent = Path(self.sweep) if self.sweep else None
            self._publish(logger, results.write(self.folder, metrics, self.history.epochs, parent))

    def _publish(self, logger: Logger, report: RunReport) -> None:
        if publish := getattr(logger, "publish", None):
            sweep = find_runs(Path(self.sweep), finishing=self.folder.path) if self.sweep else []
            publish(report, self.trainer.global_step, sweep)
        else:
            logger.log_metrics(final_metrics(report), self.trainer.global_step)

    def _test(self, model: LightningModule, data: RetrievalDataModule) -> Results:
        if data.dataset.test:
            self.trainer.test(model, datamodule=data, verbose=False)
        return Results(data.dataset, self.scores.evaluation if data.dataset.test else None)

    def _metrics(
        self, results: Results, validation: Mapping[str, float], more: Mapping[str, Any], about: Mapping[str, Any]
    ) -> dict[str, Any]:
        figures = {name.replace("/", "_"): value for name, value in validation.items()} | dict(more)
        figures |= {"blend": about.get("blend"), "best_epoch": self.best.epoch, **costs(self.model)}
        notes = self.model.notes if isinstance(self.model, RetrievalModel) else []
        return results.metrics(figures, about, [*self.notes, *notes])

    def _further_rows(self, validation: Mapping[str, float]) -> Iterator[tuple[str, float | None]]:
        """Each shorter length and each further test set is a run of its own, in a folder of this one's."""
        ours = self.model if isinstance(self.model, SupervisedModel) else None
        if self.further:  # the same photos for every method, so that their figures compare
            own = self.data.dataset
            known = (
                self.seen_images.get("learnt", [])
                if "checkpoint" in self.config
                else own.records.digests[own.train_rows]
            )
            for data in self.further.values():
                _leave_out(data, np.asarray(known))
        for length in (None, *((ours.nested or ())[:-1] if ours else ())):
            model, config, folder = self.model, dict(self.config), self.folder
            if ours and length:
                model, folder = ours.shortened(length), RunFolder(self.folder.path / f"{ours.length_key}-{length}")
                config["model"] = config["model"] | {ours.length_key: length}
                validation = self._validate(model)
            tests = {"": self.data} if length else {}
            for name, data in (tests | dict(self.further)).items():
                results, row = self._test(model, data), RunFolder(folder.path / name)
                about = self.provenance | {"config": config}
                if name:
                    about |= data_provenance(data) | {"marks": caveats_of(self.seen_images, data.dataset)}
                    about |= {"validation_digest": self.provenance["validation_digest"], "checkpoint": "../model.ckpt"}
                elif self.config["save_model"]:
                    self.trainer.save_checkpoint(row.model, weights_only=True)
                metrics = self._metrics(results, validation, {}, about)
                if self.trainer.is_global_zero:
                    row.path.mkdir(parents=True, exist_ok=True)
                    with row.running(Identity(config)):
                        results.write(row, metrics, [] if length else self.history.epochs, self.folder.path)
                yield row.path.relative_to(self.folder.path).as_posix(), metrics.get("map")


def _leave_out(data: RetrievalDataModule, digests: np.ndarray) -> None:
    """Where the split is ours to draw, it tests none of these pictures."""
    if data.dataset.test_is_drawn and len(known := data.dataset.tested_among(digests)):
        data.dataset = data.dataset.without_testing(known)
