"""Training and evaluation from start to finish. On several devices, every process runs all of this."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import ModelCheckpoint

from lookalike.backbones import Backbone
from lookalike.data.module import RetrievalDataModule
from lookalike.data.readers.benchmark import Benchmark
from lookalike.encoders.checkpoint import Checkpoint, read_contents, write_checkpoint
from lookalike.encoders.description import describe
from lookalike.errors import LookalikeError
from lookalike.evaluation.callbacks import History, KeepBest, RetrievalEvaluation
from lookalike.evaluation.reranking import Reranker
from lookalike.features.source import FeatureSource
from lookalike.files import replacing
from lookalike.models.base import RetrievalModel
from lookalike.models.statistics import from_all_ranks
from lookalike.models.supervised import SupervisedModel
from lookalike.models.survey import Survey
from lookalike.runs.folder import RunFolder
from lookalike.runs.progress import Progress
from lookalike.runs.provenance import FITTED_ON_TEST, TRAINED_ON_TEST, provenance
from lookalike.runs.results import Results
from lookalike.runs.trackers import Tracker
from lookalike.runs.trainer import backbone_dtype, make_trainer


@dataclass
class Run:
    config: Mapping[str, Any]  # resolved, for the record and for the keys at its top level
    folder: RunFolder
    data: RetrievalDataModule
    tracker: Tracker
    callbacks: Sequence[Callback] = ()
    reranker: Reranker | None = None
    started: float = field(default_factory=time.perf_counter)

    def __post_init__(self) -> None:
        self.dataset = self.data.dataset
        self.evaluation = RetrievalEvaluation(self.dataset)
        self.history, self.best = History(), KeepBest(self.evaluation)
        self.sources: list[FeatureSource] = []
        self.trainer: Trainer

    def train(self, model: RetrievalModel, backbone: Backbone, resume_from: Path | None = None) -> None:
        model.encoder = model.build(backbone, self.dataset)
        learns = isinstance(model, SupervisedModel)
        resume_from = resume_from if learns else None
        fitting = model.fitting_images(self.dataset)
        marks = [FITTED_ON_TEST] if self.dataset.overlaps_test(fitting) else []
        if learns and self.dataset.overlaps_test(self.dataset.labelled_train):
            marks = [TRAINED_ON_TEST]

        with self._session(model, resuming=resume_from is not None):
            model.provenance["marks"] = marks
            if resume_from is None:
                model.fit_statistics(Survey(self.trainer, model, self.data, fitting, self.config["seed"]))
            if isinstance(model, SupervisedModel):
                self._learn(model, resume_from)
            # Rounding and batch norm can differ between the processes; the first one's weights hold.
            fitted = model.encoder.head if backbone.frozen else model.encoder
            fitted.load_state_dict(self.trainer.strategy.broadcast(fitted.cpu().state_dict()))
            if not backbone.frozen:
                backbone.unfreeze(0)
                self._serve(model)
            if self.trainer.is_global_zero:
                with replacing(self.folder.model) as file:
                    write_checkpoint(file, model.encoder, model.provenance)
            self._score(model, validate=not self.best.figures or self.reranker is not None)

    def evaluate(self, checkpoint: Checkpoint) -> None:
        if self.dataset.test is None:
            raise LookalikeError("This data has no queries to score. Give labelled photos, or query and gallery rows.")
        model, trained = RetrievalModel(), checkpoint.provenance
        model.encoder = checkpoint.encoder
        with self._session(model, resuming=False):
            same_benchmark = isinstance(self.data, Benchmark) and trained.get("data") == self.dataset.name
            same_images = same_benchmark or trained.get("split_digest") == self.dataset.split_digest
            model.provenance |= {"training": trained, "marks": trained["marks"] if same_images else []}
            # On other data, the validation images may have been this model's training images.
            self._score(model, validate=trained.get("validation_digest") == self.dataset.validation_digest)

    @contextmanager
    def _session(self, model: RetrievalModel, *, resuming: bool) -> Iterator[None]:
        """Sets up the trainer, the features and the tracker, and closes the tracker whatever happens."""
        callbacks = [Progress(), self.evaluation, self.history, self.best]
        if isinstance(model, SupervisedModel):
            last = ModelCheckpoint(
                self.folder.path, self.folder.last.stem, save_on_train_epoch_end=True, enable_version_counter=False
            )
            callbacks += [*self.callbacks, last]
        self.trainer = self.data.trainer = trainer = make_trainer(self.config["trainer"], callbacks)
        model.encoder.extractor.precision = backbone_dtype(self.config["trainer"])
        device = trainer.strategy.root_device
        model.provenance = provenance(self.config, self.dataset, model.encoder, device, trainer.world_size)
        if self.reranker:
            self.reranker.check(model.encoder)
        self._serve(model)
        if trainer.is_global_zero:
            trainer.logger = self.tracker.open(self.folder, self.config, resuming)
        succeeded = False
        try:
            yield
            succeeded = True
        except SystemExit as stop:  # how Lightning passes on Ctrl-C
            raise KeyboardInterrupt from stop
        finally:
            if trainer.is_global_zero:
                self.tracker.close(succeeded)

    def _serve(self, model: RetrievalModel, augment: bool = False) -> None:
        """Connects the data to the backbone as it is now: through the cache if it is frozen."""
        model.source = source = FeatureSource(model.encoder.extractor, self.trainer.strategy.root_device)
        self.sources.append(source)
        records = self.dataset.records
        self.data.serve(source.batches(records), source.batches(records, augment), self.config["seed"])

    def _learn(self, model: SupervisedModel, resume_from: Path | None) -> None:
        if resume_from and read_contents(resume_from)[0]["encoder"] != describe(model.encoder):
            raise LookalikeError(f"{resume_from} is of another model, backbone or data. Resume with its own settings.")
        if model.trainable_stages or model.augments:
            model.encoder.extractor.backbone.unfreeze(model.trainable_stages)
            self._serve(model, model.augments)
        self.trainer.fit(model.train(), datamodule=self.data, ckpt_path=resume_from, weights_only=True)

    def _score(self, model: RetrievalModel, *, validate: bool) -> None:
        if self.reranker:
            self.evaluation.rerank = self.reranker.for_tasks(model.encoder, self.dataset.records)
        if validate and self.dataset.validation:
            self.trainer.validate(model, datamodule=self.data, verbose=False)
        if self.dataset.test:
            self.trainer.test(model, datamodule=self.data, verbose=False)
        figures = {
            **{name.replace("/", "_"): value for name, value in self.evaluation.validation_figures.items()},
            "images_encoded": sum(from_all_ranks(sum(source.images_encoded for source in self.sources))),
            "images_per_second": model.images_per_second(),
            "best_epoch": self.best.epoch,
            "seconds": round(time.perf_counter() - self.started, 2),
        }
        if self.trainer.is_global_zero:
            results = Results(self.dataset, self.evaluation.test)
            metrics = results.metrics(figures, model.provenance, model.notes)
            report = results.write(self.folder, metrics, self.history.epochs, self.config["save_rankings"])
            self.tracker.publish(report, self.trainer.global_step)
