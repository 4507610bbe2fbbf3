"""Learning rates and their schedules.

A schedule that takes `total_steps` moves at every step, and others each epoch.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, ReduceLROnPlateau

from lookalike.errors import LookalikeError, require_number
from lookalike.nn.adapters import adapted_layers
from lookalike.nn.backbones.base import BATCH_NORMS, Backbone
from lookalike.parts import call, name_of, takes

# The backbone's learning rate as a share of its weights' size, with and without batch norm.
_STURDY_SHARE, _DELICATE_SHARE = 0.02, 0.005
_LORA_RATE = 1e-3
_UNDECAYED = ", norms and biases"

Group = dict[str, Any]


def cosine_schedule(optimizer: Optimizer, total_steps: int, warmup: float = 0.05) -> LambdaLR:
    """The rate rises from 0 over the first `warmup` of all steps, under half a cosine that ends at 0."""
    require_number("scheduler.warmup", warmup, most=1)

    def share(step: int) -> float:
        progress = min((step or 0.5 * bool(warmup)) / max(total_steps, 1), 1)  # a first step at rate 0 would be lost
        return (min(progress / warmup, 1) if warmup else 1) * (1 + math.cos(math.pi * progress)) / 2

    return LambdaLR(optimizer, share)


def step_schedule(
    optimizer: Optimizer, total_steps: int, milestones: Sequence[float] = (0.5, 0.75), gamma: float = 0.1
) -> LambdaLR:
    """The rate is multiplied by `gamma` after each of these shares of all steps."""
    require_number("scheduler.gamma", gamma)
    for milestone in milestones:
        require_number("scheduler.milestones", milestone, most=1)
    steps = [max(round(milestone * total_steps), 1) for milestone in milestones]
    return LambdaLR(optimizer, lambda step: gamma ** sum(step >= milestone for milestone in steps))


def schedule_config(scheduler: Callable[..., Any], optimizer: Optimizer, count_steps: Callable[[], float]) -> Any:
    """As `configure_optimizers` returns it."""
    if not takes(scheduler, "total_steps"):
        schedule = call(scheduler, optimizer)
        return {"scheduler": schedule, **({"monitor": "val/map"} if isinstance(schedule, ReduceLROnPlateau) else {})}
    if not 0 <= (steps := count_steps()) < math.inf:
        raise LookalikeError(
            f"{name_of(scheduler)} needs to know when training ends. Give the Trainer max_steps, or use no scheduler."
        )
    schedule = call(scheduler, optimizer, total_steps=int(steps))
    if not isinstance(schedule, LambdaLR):
        schedule.planned_steps = int(steps)  # a checkpoint overwrites it, with the rest of the schedule's state
    return {"scheduler": schedule, "interval": "step"}


def follow_new_length(schedule: Any, steps: float) -> str | None:
    """A resumed training may be longer than the stored one. Returns a note where the schedule cannot follow."""
    if isinstance(schedule, LambdaLR):
        for group, rate, share in zip(
            schedule.optimizer.param_groups, schedule.base_lrs, schedule.lr_lambdas, strict=True
        ):
            group["lr"] = rate * share(schedule.last_epoch)
    elif getattr(schedule, "planned_steps", steps) != steps:
        return f"The schedule {name_of(schedule)} stays as planned for {schedule.planned_steps} steps, not {steps}."
    return None


def backbone_groups(backbone: Backbone, rate: float | None, layer_decay: float) -> list[Group]:
    """The last stage learns at `rate`, and each one before it `layer_decay` times as fast."""
    if backbone.frozen:
        return []
    depths, by_depth = backbone.depths(), defaultdict(list)
    for name, weight in backbone.named_parameters():
        if weight.requires_grad:
            by_depth[depths[name.rpartition(".")[0]]].append(weight)
    last = _suited_rate(backbone) if rate is None else rate
    return [
        {"name": f"backbone {-depth - 1}" if depth else "backbone", "params": weights, "lr": last * layer_decay**depth}
        for depth, weights in sorted(by_depth.items())
    ]


def _suited_rate(backbone: Backbone) -> float:
    """Adam's steps ignore the weights' size, which differs tenfold between published weights of one network."""
    if adapted_layers(backbone):
        return _LORA_RATE
    weights = [weight.detach() for weight in backbone.parameters() if weight.requires_grad]
    matrices = [weight for weight in weights if weight.ndim > 1] or weights
    size = math.sqrt(sum(float(matrix.square().sum()) for matrix in matrices) / sum(part.numel() for part in matrices))
    has_batch_norm = any(isinstance(part, BATCH_NORMS) for part in backbone.modules())
    return size * (_STURDY_SHARE if has_batch_norm else _DELICATE_SHARE) or _LORA_RATE  # adapters may start at 0


def split_by_decay(groups: Iterable[Group]) -> list[Group]:
    """Weight decay is for matrices. Weights that do not learn are left out, and so is a rate of None."""
    split: list[Group] = []
    for group in groups:
        own = {key: value for key, value in group.items() if value is not None}
        weights = [weight for weight in group["params"] if weight.requires_grad]
        matrices, others = ([weight for weight in weights if (weight.ndim > 1) == side] for side in (True, False))
        split.append(own | {"params": matrices})
        split.append(own | {"params": others, "name": own["name"] + _UNDECAYED, "weight_decay": 0.0})
    return [group for group in split if group["params"]]


def regroup(checkpoint: dict[str, Any], whole: Sequence[Sequence[Tensor]], groups: Sequence[Group]) -> None:
    """Brings the optimiser of an earlier release, whose groups held the weights in `whole`, to these `groups`.

    Each weight keeps its rate and its moments.
    """
    (stored,) = checkpoint["optimizer_states"]
    before, weights = stored["param_groups"], [weight for part in whole for weight in part]
    numbers = dict(zip(weights, (number for group in before for number in group["params"]), strict=True))
    origins = [[numbers[group["params"][0]] in old["params"] for old in before].index(True) for group in groups]
    stored["param_groups"] = [
        before[origin] | group | {"params": [numbers[weight] for weight in group["params"]], "lr": before[origin]["lr"]}
        for origin, group in zip(origins, groups, strict=True)
    ]
    kept = {number for group in stored["param_groups"] for number in group["params"]}
    stored["state"] = {number: state for number, state in stored["state"].items() if number in kept}
    for schedule in checkpoint["lr_schedulers"]:
        if "milestones" in schedule:  # `step_schedule` was torch's MultiStepLR
            schedule["lr_lambdas"] = [None] * len(before)
        for key, value in schedule.items():
            if isinstance(value, list) and len(value) == len(before):
                schedule[key] = [value[origin] for origin in origins]


def is_adam(optimizer: Callable[..., Optimizer]) -> bool:
    return getattr(optimizer, "func", optimizer) in (torch.optim.Adam, torch.optim.AdamW)
