"""Low-rank adapters (Hu et al., 2022), by peft."""

import copy
import re
from typing import Any

from torch import nn

from lookalike.errors import LookalikeError
from lookalike.nn.backbones.base import Backbone


def add_lora(backbone: Backbone, stages: int | str, rank: int) -> None:
    """Puts an adapter on each linear layer and convolution of the last stages. Only the adapters learn."""
    try:
        from peft import LoraConfig, inject_adapter_in_model
    except ModuleNotFoundError:
        raise LookalikeError("model.lora_rank needs peft. Run: pip install 'lookalike[lora]'") from None
    backbone.unfreeze(stages)
    names = [
        re.escape(name)
        for name, layer in backbone.network.named_modules()
        if isinstance(layer, nn.Linear | nn.Conv2d) and layer.weight.requires_grad and getattr(layer, "groups", 1) == 1
    ]
    if not names:
        raise LookalikeError(
            f"These stages of {backbone.name} have no layer for an adapter. Leave model.lora_rank out."
        )
    backbone.unfreeze(0)
    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=rank, target_modules="|".join(names)), backbone.network)


def adapted_layers(network: nn.Module) -> list[str]:
    return [name for name, layer in network.named_modules() if hasattr(layer, "get_base_layer")]


def merge_adapters(network: nn.Module) -> None:
    """Puts a plain layer, which counts as having learnt, in the place of each adapted one. That one stays as it is."""
    for name in adapted_layers(network):
        layer: Any = copy.deepcopy(network.get_submodule(name))
        layer.merge()
        network.set_submodule(name, layer.get_base_layer().requires_grad_(True))
    vars(network).pop("peft_config", None)
