"""Learning rates and their schedules. One that takes `total_steps` moves at every step, and others each epoch."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, MultiStepLR, ReduceLROnPlateau

from lookalike.errors import LookalikeError, require_number
from lookalike.parts import call, name_of, takes

# The backbone's learning rate as a share of its weights' size, with and without batch norm.
_STURDY_SHARE, _DELICATE_SHARE = 0.02, 0.003


def cosine_schedule(optimizer: Optimizer, total_steps: int, warmup: float = 0.05) -> LambdaLR:
    """The rate rises from 0 over the first `warmup` of all steps, under half a cosine that ends at 0."""
    require_number("scheduler.warmup", warmup, most=1)

    def share(step: int) -> float:
        progress = min(step / max(total_steps, 1), 1)
        return (min(progress / warmup, 1) if warmup else 1) * (1 + math.cos(math.pi * progress)) / 2

    return LambdaLR(optimizer, share)


def step_schedule(
    optimizer: Optimizer, total_steps: int, milestones: Sequence[float] = (0.5, 0.75), gamma: float = 0.1
) -> MultiStepLR:
    """The rate is multiplied by `gamma` after each of these shares of all steps."""
    require_number("scheduler.gamma", gamma)
    for milestone in milestones:
        require_number("scheduler.milestones", milestone, most=1)
    return MultiStepLR(optimizer, [round(milestone * total_steps) for milestone in milestones], gamma)


def schedule_config(scheduler: Callable[..., Any], optimizer: Optimizer, count_steps: Callable[[], float]) -> Any:
    """As `configure_optimizers` returns it."""
    if not takes(scheduler, "total_steps"):
        schedule = call(scheduler, optimizer)
        return {"scheduler": schedule, **({"monitor": "val/map"} if isinstance(schedule, ReduceLROnPlateau) else {})}
    if not 0 <= (steps := count_steps()) < math.inf:
        raise LookalikeError(
            f"{name_of(scheduler)} needs to know when training ends. Give the Trainer max_steps, or use no scheduler."
        )
    return {"scheduler": call(scheduler, optimizer, total_steps=int(steps)), "interval": "step"}


def suited_rate(backbone: nn.Module, weights: Sequence[nn.Parameter]) -> float:
    """Adam's steps ignore the weights' size, which differs tenfold between published weights of one network."""
    matrices = [weight.detach() for weight in weights if weight.ndim > 1] or [weight.detach() for weight in weights]
    size = math.sqrt(sum(float(matrix.square().sum()) for matrix in matrices) / sum(part.numel() for part in matrices))
    has_batch_norm = any(isinstance(part, nn.BatchNorm2d | nn.SyncBatchNorm) for part in backbone.modules())
    return size * (_STURDY_SHARE if has_batch_norm else _DELICATE_SHARE)
