"""What a run adds to a LightningModule of the user's, which has none of a `RetrievalModel`'s records."""

from typing import Any

from pytorch_lightning import LightningModule
from pytorch_lightning.utilities.model_helpers import is_overridden

from lookalike.errors import LookalikeError

_STEPS = ("validation_step", "test_step")


def complete(module: Any) -> LightningModule:
    """One of its validation and test steps does for both."""
    name = type(module).__name__
    if not isinstance(module, LightningModule):
        raise LookalikeError(f"model._target_ gives a {name}. It must give a LightningModule of pytorch_lightning.")
    for needed in ("training_step", "configure_optimizers"):
        if not is_overridden(needed, module):
            raise LookalikeError(f"{name} has no {needed}, so it cannot be trained. Add one.")
    if not (steps := [step for step in _STEPS if is_overridden(step, module)]):
        raise LookalikeError(
            f'{name} has no validation_step. Add one that returns {{"embeddings": ..., "labels": ...}}.'
        )
    for step in set(_STEPS) - set(steps):
        setattr(module, step, getattr(module, steps[0]))
    return module
