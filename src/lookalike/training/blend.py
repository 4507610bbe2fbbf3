"""Weight-space ensembling (Wortsman et al., 2022): a network between its pretrained and its fine-tuned weights."""

import copy
from collections.abc import Mapping
from typing import Any, TypeVar

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils._pytree import tree_leaves

from lookalike.errors import require_number
from lookalike.nn.adapters import adapted_layers
from lookalike.nn.backbones.base import BATCH_NORMS, Backbone

Network = TypeVar("Network", bound=nn.Module)


class WeightBlend(Callback):
    """Keeps a copy of a network whose weights lie between those that it started with and those that it has learnt.

    The copy is renewed before each validation and when training ends. The network itself trains on unblended.
    If the network holds one of Lookalike's backbones, only that is blended. If the module has a method
    `refit_blend(network, share)`, each new copy goes through it.

    Args:
        share: how far to go towards the trained weights, from 0 to 1. None takes the module's `chosen_blend`.
        network: the name of the submodule to blend.

    Attributes:
        blended: the latest copy. It is None until a step has been taken.

    Example:
        ```python
        blend = WeightBlend(share=0.5, network="backbone")
        pl.Trainer(callbacks=[blend]).fit(module, loader)
        torch.save(blend.blended.state_dict(), "backbone.pt")
        ```
    """

    def __init__(self, share: float | None = None, network: str = "encoder") -> None:
        require_number("share", share or 0, most=1)
        self.share = share
        self.network = network
        self.start: Mapping[str, Tensor] | None = None
        self.blended: Any = None
        self._step = 0

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit":
            self.resume(None, None, trainer.global_step)

    def resume(self, start: Mapping[str, Tensor] | None, blended: nn.Module | None, step: int) -> None:
        """Goes on from these starting weights, and from the copy that was made at this step."""
        self.start, self.blended, self._step = start, blended, step

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.start is None:
            self.start = starting_weights(pl_module.get_submodule(self.network))

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: LightningModule, optimizer: Optimizer) -> None:
        if self._share_for(pl_module) == 0:  # nothing of it would be kept, so the rest learns on the pretrained part
            _pretrained_part(pl_module.get_submodule(self.network)).zero_grad()

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "fit":
            self.update(pl_module, pl_module.state_dict())

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.update(pl_module, pl_module.state_dict())

    def update(self, pl_module: LightningModule, weights: Mapping[str, Tensor]) -> None:
        """Renews the copy from this state dict of the module, unless it is of the current step already."""
        if self._step != pl_module.global_step:
            self._step = pl_module.global_step
            self.blended = self.blend(pl_module, weights, self._share_for(pl_module) or 0)

    def blend(self, pl_module: LightningModule, weights: Mapping[str, Tensor], share: float) -> Any:
        """A new copy, with this share of the module's `weights`."""
        network = pl_module.get_submodule(self.network)
        trained = {name: weights[f"{self.network}.{name}"] for name in changing_state(network)}
        blended = blended_copy(network, trained, self.start or {}, share)
        refit = getattr(pl_module, "refit_blend", None)
        return refit(blended, share) if refit else blended

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn == "fit" and self.start is not None:
            checkpoint.setdefault("training", {})["start"] = self.start

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self.start = checkpoint.get("training", {}).get("start", self.start)

    def _share_for(self, pl_module: LightningModule) -> float | None:
        return getattr(pl_module, "chosen_blend", 1.0) if self.share is None else self.share


def starting_weights(network: nn.Module) -> dict[str, Tensor]:
    """A copy, on the CPU, of all that training can change in the pretrained part of the network.

    It also has all integer tensors, because weight averaging would round them.
    """
    pretrained = _pretrained_part(network)
    changing: set[Tensor] = {weight for weight in pretrained.parameters() if weight.requires_grad}
    if changing and any(isinstance(layer, BATCH_NORMS) and layer.training for layer in pretrained.modules()):
        changing.update(pretrained.buffers())
    return {
        name: tensor.detach().to("cpu", copy=True)
        for name, tensor in network.state_dict(keep_vars=True).items()
        if tensor in changing or not tensor.is_floating_point()
    }


def changing_state(network: nn.Module) -> dict[str, Tensor]:
    """The state dict without the frozen pretrained weights. One under an adapter stays, as merging changes it."""
    frozen = _frozen_weights(network)
    adapted = tuple(f"{name}." for name in adapted_layers(network))
    state = network.state_dict(keep_vars=True)
    return {name: tensor.detach() for name, tensor in state.items() if tensor not in frozen or name.startswith(adapted)}


@torch.no_grad()
def blended_copy(network: Network, trained: Mapping[str, Tensor], start: Mapping[str, Tensor], share: float) -> Network:
    """A copy of the network in evaluation mode, with `share` of the way from `start` to `trained`.

    Its adapters are merged into the weights.
    """
    result = copy.deepcopy(network, sharing_frozen(network))
    result.load_state_dict(trained, strict=False)
    state = result.state_dict()
    for name, first in start.items():
        state[name].copy_(first.to(state[name]).lerp(state[name], share) if first.is_floating_point() else first)
    if isinstance(backbone := _pretrained_part(result), Backbone):
        backbone.merge_adapters()
    return result.eval()


def merged_copy(network: Network) -> Network:
    """A copy of the network in evaluation mode, with its adapters merged into the weights."""
    return blended_copy(network, {}, {}, share=1)


def sharing_frozen(module: nn.Module, *others: object) -> dict[int, Any]:
    """A memo for `copy.deepcopy`, so that a copy of the module shares its frozen pretrained weights and `others`."""
    shared = [*_frozen_weights(module), *others]
    if isinstance(backbone := _pretrained_part(module), Backbone) and backbone.frozen and not adapted_layers(backbone):
        shared += [backbone, backbone.network]
    # A training step may leave tensors on a module, and torch cannot copy those that are part of a graph.
    attributes = tree_leaves([vars(part) for part in module.modules()])
    shared += [value for value in attributes if getattr(value, "grad_fn", None)]
    return {id(part): part for part in shared}


def _pretrained_part(network: nn.Module) -> nn.Module:
    """The network's backbone, or the whole network if it holds none of Lookalike's."""
    encoder = getattr(network, "encoder", network)
    return next((part for part in encoder.modules() if isinstance(part, Backbone)), network)


def _frozen_weights(network: nn.Module) -> set[Tensor]:
    return {weight for weight in _pretrained_part(network).parameters() if not weight.requires_grad}
