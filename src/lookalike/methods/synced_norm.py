"""Making good what Lightning's `sync_batchnorm` does to a model."""

from torch import nn

from lookalike.nn.backbones.base import BATCH_NORMS


class BatchNorms:
    """A model's batch norms, noted before Lightning swaps them for its own.

    Those drop the activation that timm keeps inside a batch norm, and frozen layers have nothing to share anyway.
    """

    def __init__(self, model: nn.Module) -> None:
        self._originals = {name: layer for name, layer in model.named_modules() if isinstance(layer, BATCH_NORMS)}

    def repair(self, model: nn.Module) -> None:
        """A layer that learns is synchronised in timm's way, and the others go back."""
        for name, layer in self.put_back(model).items():
            if layer.training:
                from timm.layers import convert_sync_batchnorm

                model.set_submodule(name, convert_sync_batchnorm(layer))

    def put_back(self, model: nn.Module) -> dict[str, nn.Module]:
        """Returns the layers that had been swapped."""
        swapped = {name: layer for name, layer in self._originals.items() if model.get_submodule(name) is not layer}
        for name, layer in swapped.items():
            other = model.get_submodule(name)
            for key, tensor in [*other.named_parameters(recurse=False), *other.named_buffers(recurse=False)]:
                setattr(layer, key, tensor)
            model.set_submodule(name, layer)
        return dict(swapped)
