"""Lightning callbacks that score a model, follow its training, and keep its best epoch."""

from collections.abc import Callable
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor

from lookalike.data.batches import Batch
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.data.truth import Task
from lookalike.evaluation.metric import RetrievalMetric
from lookalike.evaluation.ranking import Ranking
from lookalike.evaluation.scoring import Evaluation
from lookalike.models.base import RetrievalModel
from lookalike.terminal import note

MONITOR = "val/map"

Rerank = Callable[[Task, Ranking], Ranking]


class RetrievalEvaluation(Callback):
    """Scores the signatures that a model's validation and test steps return, and logs `val/map`."""

    def __init__(self, dataset: RetrievalSet) -> None:
        self.dataset = dataset
        self.rerank: Rerank | None = None
        self.validation_figures: dict[str, float] = {}
        self.test: Evaluation | None = None
        self._metric: RetrievalMetric | None = None

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        task = self.dataset.test if trainer.testing else self.dataset.validation
        self._metric = None
        if isinstance(pl_module, RetrievalModel) and task and not trainer.sanity_checking:
            self._metric = RetrievalMetric(task, pl_module.encoder.head.rule)

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Batch,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if self._metric is not None and outputs:
            self._metric.update(batch.ids, outputs["signatures"])

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._metric is not None:
            figures = self._score(self._metric).summary.figures
            names = ("map", "map_seen", "map_unseen") if "map_unseen" in figures else ("map",)
            self.validation_figures = {f"val/{name}": figures[name] for name in names if name in figures}
            if trainer.state.fn == "fit":
                pl_module.log_dict(self.validation_figures)

    on_test_epoch_start = on_validation_epoch_start
    on_test_batch_end = on_validation_batch_end

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._metric is not None:
            self.test = self._score(self._metric)

    def _score(self, metric: RetrievalMetric) -> Evaluation:
        self._metric = None
        if self.rerank is None:
            return metric.compute()
        return Evaluation(metric.task, self.rerank(metric.task, metric.ranking()))


class History(Callback):
    """Each epoch's logged figures: a line in the terminal now, and the report's curves later."""

    def __init__(self) -> None:
        self.epochs: list[dict[str, float]] = []
        self._validated_in: int | None = None

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._validated_in = trainer.current_epoch if trainer.state.fn == "fit" else None

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning keeps the last validation's figures through the epochs that have none.
        fresh = ("train/", "val/") if self._validated_in == trainer.current_epoch else ("train/",)
        figures = {name: float(value) for name, value in trainer.callback_metrics.items() if name.startswith(fresh)}
        self.epochs.append({"epoch": trainer.current_epoch + 1, **figures})
        if trainer.is_global_zero:
            shown = "".join(f"  {name} {figures[name]:.4f}" for name in ("train/loss", MONITOR) if name in figures)
            note(f"epoch {trainer.current_epoch + 1}/{trainer.max_epochs}{shown}")

    def state_dict(self) -> dict[str, Any]:
        return {"epochs": self.epochs}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.epochs = state_dict["epochs"]


class KeepBest(Callback):
    """Ends training on the weights with the best `val/map`; of equal ones, the latest.

    They are kept in memory and inside the last checkpoint, so several nodes need no shared folder.
    """

    def __init__(self, evaluation: RetrievalEvaluation) -> None:
        self.evaluation = evaluation
        self.figures: dict[str, float] = {}
        self.epoch: int | None = None
        self.weights: dict[str, Tensor] = {}

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        figures = self.evaluation.validation_figures
        if trainer.state.fn == "fit" and figures and figures[MONITOR] >= self.figures.get(MONITOR, 0):
            self.figures, self.epoch = figures, trainer.current_epoch + 1
            frozen = {name for name, weight in pl_module.named_parameters() if not weight.requires_grad}
            state = pl_module.state_dict()
            self.weights = {name: state[name].to("cpu", copy=True) for name in state if name not in frozen}

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        pl_module.load_state_dict(self.weights, strict=False)
        self.evaluation.validation_figures = self.figures

    def state_dict(self) -> dict[str, Any]:
        return {"figures": self.figures, "epoch": self.epoch, "weights": self.weights}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.figures, self.epoch, self.weights = (state_dict[key] for key in ("figures", "epoch", "weights"))
