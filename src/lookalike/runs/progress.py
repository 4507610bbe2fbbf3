"""A progress bar for each pass over the images, gone once the pass ends."""

from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from rich.progress import TaskID

from lookalike.models.base import RetrievalModel
from lookalike.terminal import progress_bar


class Progress(Callback):
    def __init__(self) -> None:
        self._bar = progress_bar()
        self._task: TaskID | None = None

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._begin(trainer, f"Epoch {trainer.current_epoch + 1}", trainer.num_training_batches)

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        work = "Validating" if isinstance(pl_module, RetrievalModel) else "Encoding the images to fit on"
        self._begin(trainer, work, sum(trainer.num_val_batches))

    def on_test_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._begin(trainer, "Encoding queries and gallery", sum(trainer.num_test_batches))

    def _advance(self, *_: Any, **__: Any) -> None:
        if self._task is not None:
            self._bar.advance(self._task)

    def _end(self, *_: Any, **__: Any) -> None:
        if self._task is not None:
            self._bar.remove_task(self._task)
            self._bar.stop()
            self._task = None

    def _begin(self, trainer: Trainer, description: str, batches: float) -> None:
        self._end()
        if trainer.is_global_zero:
            self._task = self._bar.add_task(description, total=batches)
            self._bar.start()

    on_train_batch_end = on_validation_batch_end = on_test_batch_end = _advance
    on_train_epoch_end = on_validation_end = on_test_end = on_exception = _end
