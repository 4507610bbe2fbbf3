"""Low-rank adapters, or LoRA (Hu et al., 2022): a frozen weight W acts as W + BA, and only A and B learn."""

import copy
import math
from typing import Any

from torch import Tensor, nn
from torch.func import functional_call

from lookalike.errors import LookalikeError


class AdaptedWeight(nn.Module):
    """An adapter that hands the layer its whole weight W + BA. It has the methods of peft's that Lookalike uses.

    peft's adapters add their output to the layer's, which costs less. That does not work for a layer that pads or
    standardises in its own way, nor for one whose parent reads its `weight` and never calls it.
    """

    def __init__(self, layer: Any, rank: int) -> None:
        super().__init__()
        self.base_layer = layer
        outputs, inputs = layer.weight.flatten(1).shape
        self.lora_A = nn.Parameter(nn.init.kaiming_uniform_(layer.weight.new_empty(rank, inputs), a=math.sqrt(5)))
        self.lora_B = nn.Parameter(layer.weight.new_zeros(outputs, rank))

    @property
    def weight(self) -> Tensor:
        return self.base_layer.weight + (self.lora_B @ self.lora_A).view(self.base_layer.weight.shape)

    @property
    def bias(self) -> Tensor | None:
        return self.base_layer.bias

    def forward(self, inputs: Tensor) -> Tensor:
        return functional_call(self.base_layer, {"weight": self.weight}, inputs)

    def get_base_layer(self) -> nn.Module:
        return self.base_layer

    def merge(self) -> None:
        self.base_layer.weight.data = self.weight.detach()


def adapter_for(layer: nn.Linear | nn.Conv2d, rank: int, is_called: bool) -> nn.Module:
    """Wraps the layer in an adapter. `is_called` says whether the network calls it, or only reads its weight."""
    try:
        from peft import LoraConfig, inject_adapter_in_model
    except ModuleNotFoundError:
        raise LookalikeError("model.lora_rank needs peft. Run: pip install 'lookalike[lora]'") from None
    if not is_called or type(layer) not in (nn.Linear, nn.Conv2d):
        return AdaptedWeight(layer, rank)
    holder = nn.ModuleDict({"layer": layer})
    return inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=rank, target_modules=["layer"]), holder)["layer"]


def adapted_layers(network: nn.Module) -> list[str]:
    """The names of the layers that have an adapter, be it Lookalike's or one that the user has added with peft."""
    return [name for name, layer in network.named_modules() if hasattr(layer, "get_base_layer")]


def merged_layer(adapted: nn.Module) -> nn.Module:
    """A plain layer with the adapter merged into its weight. It requires a gradient, as that weight has changed."""
    layer: Any = copy.deepcopy(adapted)
    layer.merge()
    return layer.get_base_layer().requires_grad_(True)
