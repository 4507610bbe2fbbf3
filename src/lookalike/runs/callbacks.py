"""Callbacks that follow a run's training, and keep its best epoch."""

from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor

from lookalike.evaluation.callback import MONITOR, RetrievalEvaluation
from lookalike.terminal import note


class History(Callback):
    """Each epoch's logged figures: a line in the terminal now, and the report's curves later."""

    def __init__(self) -> None:
        self.epochs: list[dict[str, float]] = []
        self.untrained: dict[str, float] = {}  # the validation figures before the first step
        self._validated_in: int | None = None

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._validated_in = trainer.current_epoch if trainer.state.fn == "fit" else None

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning keeps the last validation's figures through the epochs that have none.
        fresh = ("train/", MONITOR) if self._validated_in == trainer.current_epoch else ("train/",)
        figures = {name: float(value) for name, value in trainer.callback_metrics.items() if name.startswith(fresh)}
        self.epochs.append({"epoch": trainer.current_epoch + 1, **figures})
        if trainer.is_global_zero:
            shown = "".join(f"  {name} {figures[name]:.4f}" for name in ("train/loss", MONITOR) if name in figures)
            note(f"epoch {trainer.current_epoch + 1}/{trainer.max_epochs}{shown}")

    def state_dict(self) -> dict[str, Any]:
        return {"epochs": self.epochs, "untrained": self.untrained}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.epochs, self.untrained = state_dict["epochs"], state_dict.get("untrained", {})


class KeepBest(Callback):
    """Ends training on the weights with the best `val/map`; of equal ones, the latest.

    Where held-out classes have chosen the number of epochs, those are simply the last. Where they should have and
    could not, the untrained weights compete too.

    Lightning's ModelCheckpoint keeps them in a file of their own, and forgets it when a run goes on in
    another folder or on another node. These are kept inside the last checkpoint.
    """

    def __init__(self, evaluation: RetrievalEvaluation) -> None:
        self.evaluation = evaluation
        self.figures: dict[str, float] = {}
        self.epoch: int | None = None
        self.weights: dict[str, Tensor] = {}

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        training, figures = trainer.state.fn == "fit", self.evaluation.figures
        untrained = not trainer.global_step and bool(pl_module.choose_epochs)
        if trainer.sanity_checking or not (training or untrained):
            return
        if pl_module.chosen_epochs is not None or figures[MONITOR] >= self.figures.get(MONITOR, 0):
            self.figures, self.epoch = figures, trainer.current_epoch + training
            frozen = {name for name, weight in pl_module.named_parameters() if not weight.requires_grad}
            state = pl_module.state_dict()
            self.weights = {name: state[name].to("cpu", copy=True) for name in state if name not in frozen}

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        pl_module.load_state_dict(self.weights, strict=False)

    def state_dict(self) -> dict[str, Any]:
        return {"figures": self.figures, "epoch": self.epoch, "weights": self.weights}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.figures, self.epoch, self.weights = (state_dict[key] for key in ("figures", "epoch", "weights"))
