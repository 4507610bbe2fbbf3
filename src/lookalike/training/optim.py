"""Parameter groups, the optimiser, and learning-rate schedules.

A schedule that takes `total_steps` moves after every step. Any other moves after every epoch.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from pytorch_lightning import Trainer
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, ReduceLROnPlateau

from lookalike.errors import LookalikeError, require_number
from lookalike.evaluation.callback import MONITOR
from lookalike.nn.adapters import adapted_layers
from lookalike.nn.backbones.base import BATCH_NORMS, Backbone
from lookalike.parts import call, name_of, takes
from lookalike.training.recipe import Recipe

# The backbone's default learning rate, as a share of the size of its weights.
_RATE_WITH_BATCH_NORM, _RATE_WITHOUT_BATCH_NORM = 0.02, 0.005
_LORA_RATE = 1e-3

OTHER_PARAMETERS = "other parameters"

Group = dict[str, Any]


def cosine_schedule(optimizer: Optimizer, total_steps: int, warmup: float = 0.05) -> LambdaLR:
    """Half a cosine that ends at 0, times a linear rise from 0 over the first `warmup` share of all steps."""
    require_number("scheduler.warmup", warmup, most=1)

    def factor(step: int) -> float:
        progress = min((step or 0.5 * bool(warmup)) / max(total_steps, 1), 1)  # a first step at rate 0 would be lost
        rise = min(progress / warmup, 1) if warmup else 1
        return rise * (1 + math.cos(math.pi * progress)) / 2

    return LambdaLR(optimizer, factor)


def step_schedule(
    optimizer: Optimizer, total_steps: int, milestones: Sequence[float] = (0.5, 0.75), gamma: float = 0.1
) -> LambdaLR:
    """Multiplies the rate by `gamma` at each milestone. The milestones are shares of all steps."""
    require_number("scheduler.gamma", gamma)
    for milestone in milestones:
        require_number("scheduler.milestones", milestone, most=1)
    steps = [max(round(milestone * total_steps), 1) for milestone in milestones]
    return LambdaLR(optimizer, lambda step: gamma ** sum(step >= milestone for milestone in steps))


def optimizer_config(recipe: Recipe, groups: Sequence[Group], trainer: Trainer) -> dict[str, Any]:
    """The optimiser and its schedule, in the form that `configure_optimizers` returns."""
    settings: dict[str, Any] = {"lr": recipe.learning_rate, "weight_decay": recipe.weight_decay}
    is_adam = getattr(recipe.optimizer, "func", recipe.optimizer) in (torch.optim.Adam, torch.optim.AdamW)
    # A fused optimiser unscales float16 gradients itself, which is too late for clipping them.
    if is_adam and trainer.strategy.root_device.type == "cuda" and trainer.precision != "16-mixed":
        settings["fused"] = True
    optimizer = call(recipe.optimizer, groups, **settings)
    if recipe.scheduler is None:
        return {"optimizer": optimizer}
    return {"optimizer": optimizer, "lr_scheduler": _schedule_config(recipe.scheduler, optimizer, trainer)}


def _schedule_config(scheduler: Callable[..., Any], optimizer: Optimizer, trainer: Trainer) -> dict[str, Any]:
    if not takes(scheduler, "total_steps"):
        schedule = call(scheduler, optimizer)
        return {"scheduler": schedule, **({"monitor": MONITOR} if isinstance(schedule, ReduceLROnPlateau) else {})}
    if not 0 <= (steps := trainer.estimated_stepping_batches) < math.inf:
        raise LookalikeError(
            f"{name_of(scheduler)} needs to know when training ends. Give the Trainer max_steps, or use no scheduler."
        )
    return {"scheduler": call(scheduler, optimizer, total_steps=int(steps)), "interval": "step"}


def parameter_groups(
    recipe: Recipe, head_groups: Sequence[Group], loss: nn.Module, backbone: Backbone, everything: Iterable[Tensor]
) -> list[Group]:
    """Puts every parameter that requires a gradient into one group.

    Stored optimiser states rely on the order: the head, the loss, the backbone's stages, and then the rest of
    `everything`, such as the parameters that a subclass has added.
    """
    groups = [
        *head_groups,
        {"name": "loss", "params": list(loss.parameters()), "lr": recipe.loss_learning_rate},
        *_backbone_groups(backbone, recipe.backbone_learning_rate, recipe.layer_decay),
    ]
    grouped = {weight for group in groups for weight in group["params"]}
    groups.append({"name": OTHER_PARAMETERS, "params": [weight for weight in everything if weight not in grouped]})
    return [part for group in groups for part in _split_by_decay(group) if part["params"]]


def _split_by_decay(group: Group) -> tuple[Group, Group]:
    """Weight decay applies to matrices, and not to norms and biases. A rate of None leaves the optimiser's default."""
    settings = {key: value for key, value in group.items() if value is not None}
    weights = [weight for weight in group["params"] if weight.requires_grad]
    matrices = [weight for weight in weights if weight.ndim > 1]
    vectors = [weight for weight in weights if weight.ndim <= 1]
    undecayed = {"params": vectors, "name": f"{group['name']}, norms and biases", "weight_decay": 0.0}
    return settings | {"params": matrices}, settings | undecayed


def _backbone_groups(backbone: Backbone, rate: float | None, layer_decay: float) -> list[Group]:
    """The last stage learns at `rate`, and each earlier one `layer_decay` times as fast as the next."""
    if backbone.frozen:
        return []
    depths, by_depth = backbone.depths(), defaultdict(list)
    for name, weight in backbone.named_parameters():
        if weight.requires_grad:
            by_depth[depths[name.rpartition(".")[0]]].append(weight)
    last = _default_rate(backbone) if rate is None else rate
    return [
        {"name": f"backbone {-depth - 1}" if depth else "backbone", "params": weights, "lr": last * layer_decay**depth}
        for depth, weights in sorted(by_depth.items())
    ]


def _default_rate(backbone: Backbone) -> float:
    """A rate in proportion to the size of the trainable weights.

    Adam's steps do not depend on that size, and it differs tenfold between published weights of one network.
    """
    if adapted_layers(backbone):
        return _LORA_RATE
    weights = [weight.detach() for weight in backbone.parameters() if weight.requires_grad]
    matrices = [weight for weight in weights if weight.ndim > 1] or weights
    size = math.sqrt(sum(float(matrix.square().sum()) for matrix in matrices) / sum(part.numel() for part in matrices))
    has_batch_norm = any(isinstance(part, BATCH_NORMS) for part in backbone.modules())
    rate = size * (_RATE_WITH_BATCH_NORM if has_batch_norm else _RATE_WITHOUT_BATCH_NORM)
    return rate or _LORA_RATE  # a user's own adapters may all start at 0
