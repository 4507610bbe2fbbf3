"""Progress for a Trainer whose output may be a pipe."""

from contextlib import ExitStack
from typing import Any

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import ProgressBar

from lookalike.terminal import progress_bar


class PlainProgress(ProgressBar):
    """Shows the batches of each loop as Lookalike's other work is shown: by a bar, or in a pipe by a line now and then.

    Args:
        title: says what the training is for.
    """

    def __init__(self, title: str = "Training") -> None:
        super().__init__()
        self.title = title
        self._is_enabled = True
        self._open = ExitStack()
        self._bar: Any = None

    def disable(self) -> None:
        self._is_enabled = False

    def enable(self) -> None:
        self._is_enabled = True

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if not self._bar:
            self._start(f"{self.title}, epoch {trainer.current_epoch + 1}", trainer.num_training_batches, batch_idx)

    def on_validation_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if not self._bar:
            self._start("Validating", sum(trainer.num_val_batches))

    def on_test_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if not self._bar:
            self._start("Testing", sum(trainer.num_test_batches))

    def _start(self, description: str, total: float, done: int = 0) -> None:
        if self._is_enabled:
            self._bar = self._open.enter_context(progress_bar())
            self._task = self._bar.add_task(description, total=None if total == float("inf") else total, completed=done)

    def _advance(self, *_: Any, **__: Any) -> None:
        if self._bar:
            self._bar.advance(self._task)

    def _close(self, *_: Any, **__: Any) -> None:
        self._open.close()
        self._bar = None

    on_train_batch_end = on_validation_batch_end = on_test_batch_end = _advance
    on_train_epoch_end = on_validation_start = on_validation_end = on_test_end = on_exception = _close
