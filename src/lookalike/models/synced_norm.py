"""Batch norm over the batches of all processes, for `Trainer(sync_batchnorm=True)`."""

from pytorch_lightning import Trainer
from pytorch_lightning.plugins import LayerSync, TorchSyncBatchNorm
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm


class SyncedNorm(LayerSync):
    """In place of Lightning's, which drops the activation that timm keeps inside a batch norm.

    Frozen layers have nothing to share, and stay as they are. The others get their own class back after training.
    """

    def __init__(self) -> None:
        self._originals: dict[str, nn.Module] = {}

    def apply(self, model: nn.Module) -> nn.Module:
        from timm.layers import convert_sync_batchnorm

        layers = model.named_modules()
        self._originals = {name: layer for name, layer in layers if isinstance(layer, _BatchNorm) and layer.training}
        for name, layer in self._originals.items():
            model.set_submodule(name, convert_sync_batchnorm(layer))
        return model

    def revert(self, model: nn.Module) -> nn.Module:
        for name, layer in self._originals.items():
            synced = model.get_submodule(name)
            for key, tensor in [*synced.named_parameters(recurse=False), *synced.named_buffers(recurse=False)]:
                setattr(layer, key, tensor)
            model.set_submodule(name, layer.train(synced.training))
        self._originals = {}
        return model


def use_synced_norm(trainer: Trainer) -> None:
    if type(getattr(trainer.strategy, "_layer_sync", None)) is TorchSyncBatchNorm:
        trainer.strategy._layer_sync = SyncedNorm()  # type: ignore[attr-defined]
