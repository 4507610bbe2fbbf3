"""The first half of an encoder: from images to features. Frozen, its output can be cached."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, normalize

from lookalike.backbones import Backbone
from lookalike.encoders.readouts import Readout

# On a CPU, a few images at a time stay in its caches, and go through faster than a whole batch.
_CPU_PIXELS_AT_ONCE = 4 * 224 * 224


class Extractor(nn.Module):
    """With several `scales` of the image, the features are the sum of each scale's, at unit length.

    Attributes:
        precision: what the backbone computes in. None takes bfloat16 where the device is fast at it.
            It belongs to a run, and is not stored.
    """

    def __init__(self, backbone: Backbone, readout: Readout, scales: Sequence[float] = (1,)) -> None:
        super().__init__()
        self.backbone = backbone
        self.readout = readout
        self.scales = list(scales)
        self.precision: torch.dtype | None = None

    def forward(self, images: Tensor) -> Tensor:
        return self.read(images, [self.readout])[0]

    def read(self, images: Tensor, readouts: Sequence[Readout]) -> list[Tensor]:
        """Several readouts of (batch, 3, size, size) images, for one pass through the backbone."""
        if self.scales == [1]:
            return self._read_in_chunks(images, readouts)
        by_scale = [self._read_in_chunks(_scaled(images, scale), readouts) for scale in self.scales]
        return [torch.stack([normalize(part) for part in parts]).sum(dim=0) for parts in zip(*by_scale, strict=True)]

    def feature_shape(self) -> torch.Size:
        return self.readout(self.backbone.probe()).shape[1:]

    def dtype_on(self, device: torch.device) -> torch.dtype:
        return self.precision or (torch.bfloat16 if _has_bfloat16(device) else torch.float32)

    def _read_in_chunks(self, images: Tensor, readouts: Sequence[Readout]) -> list[Tensor]:
        device, dtype = images.device.type, self.dtype_on(images.device)
        reduced = dtype != torch.float32
        whole = device != "cpu" or (self.training and not self.backbone.frozen)  # batch norm needs the batch
        by_chunk = []
        for chunk in images.split(len(images) if whole else max(1, _CPU_PIXELS_AT_ONCE // images[0, 0].numel())):
            with torch.autocast(device, dtype if reduced else None, enabled=reduced):
                activations = self.backbone(chunk)
            with torch.autocast(device, enabled=False):
                by_chunk.append([readout(activations) for readout in readouts])
        return [torch.cat(parts) for parts in zip(*by_chunk, strict=True)]


def _scaled(images: Tensor, scale: float) -> Tensor:
    size = round(scale * images.shape[-1])
    return interpolate(images.float(), (size, size), mode="bilinear", antialias=True)


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
