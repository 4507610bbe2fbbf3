"""The first half of an encoder: from images to features. Frozen, its output can be cached."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, normalize

from lookalike.backbones import Backbone
from lookalike.encoders.readouts import Readout
from lookalike.errors import require_number

# On a CPU, a few images at a time stay in its caches, and go through faster than a whole batch.
_CPU_PIXELS_AT_ONCE = 4 * 224 * 224


class Extractor(nn.Module):
    """With several views of the image, the features are the weighted sum of each view's, at unit length.

    Args:
        scales: the views' sizes, as shares of the image's.
        turned_weight: above 0, each is also seen turned a quarter left and right, as if the photo lay on its side.

    Attributes:
        precision: what the backbone computes in. None takes bfloat16 where the device is fast at it.
            It belongs to a run, and is not stored.
    """

    def __init__(
        self, backbone: Backbone, readout: Readout, scales: Sequence[float] = (1,), turned_weight: float = 0.0
    ) -> None:
        super().__init__()
        for scale in scales:
            require_number("model.scales", scale, least=0.1, most=10)
        self.backbone = backbone
        self.readout = readout
        self.scales = list(scales)
        self.turned_weight = turned_weight
        self.precision: torch.dtype | None = None

    def forward(self, images: Tensor) -> Tensor:
        return self.read(images, [self.readout])[0]

    def read(self, images: Tensor, readouts: Sequence[Readout]) -> list[Tensor]:
        """Several readouts of (batch, 3, size, size) images, for one pass through the backbone."""
        if self.scales == [1] and not self.turned_weight:
            return self._read_in_chunks(images, readouts)
        by_view = [
            [weight * normalize(part) for part in self._read_in_chunks(view, readouts)]
            for weight, view in self._views(images)
        ]
        return [torch.stack(parts).sum(dim=0) for parts in zip(*by_view, strict=True)]

    def feature_shape(self) -> torch.Size:
        return self.readout(self.backbone.probe()).shape[1:]

    def freeze_unused(self) -> None:
        """DDP waits for a gradient of every weight that learns, and some, such as a mask token, never get one."""
        if learning := [weight for weight in self.backbone.parameters() if weight.requires_grad]:
            size, was_training = self.backbone.preprocessing.image_size, self.backbone.training
            with torch.enable_grad():
                features = self.readout(self.backbone.eval()(learning[0].new_zeros(1, 3, size, size)))
            reached = torch.autograd.grad(features.sum(), learning, allow_unused=True) if features.requires_grad else []
            for weight, gradient in zip_longest(learning, reached):
                weight.requires_grad_(gradient is not None)
            self.backbone.train(was_training)

    def dtype_on(self, device: torch.device) -> torch.dtype:
        return self.precision or fastest_dtype(device)

    def precision_on(self, device: torch.device) -> str:
        return str(self.dtype_on(device)).removeprefix("torch.")

    def _views(self, images: Tensor) -> Iterator[tuple[float, Tensor]]:
        for scale in self.scales:
            scaled = _scaled(images, scale)
            yield 1.0, scaled
            if self.turned_weight:
                yield from ((self.turned_weight, scaled.rot90(turns, dims=(2, 3))) for turns in (1, -1))

    def _read_in_chunks(self, images: Tensor, readouts: Sequence[Readout]) -> list[Tensor]:
        device, dtype = images.device.type, self.dtype_on(images.device)
        reduced = dtype != torch.float32
        whole = device != "cpu" or (self.training and not self.backbone.frozen)  # batch norm needs the batch
        whole = whole or torch.compiler.is_exporting()  # chunks would fix the batch size
        by_chunk = []
        for chunk in [images] if whole else images.split(max(1, _CPU_PIXELS_AT_ONCE // images.shape[2:].numel())):
            with torch.autocast(device, dtype if reduced else None, enabled=reduced):
                activations = self.backbone(chunk)
            with torch.autocast(device, enabled=False):
                by_chunk.append([readout(activations) for readout in readouts])
        return [torch.cat(parts) for parts in zip(*by_chunk, strict=True)]


def fastest_dtype(device: torch.device) -> torch.dtype:
    return torch.bfloat16 if _has_bfloat16(device) else torch.float32


def _scaled(images: Tensor, scale: float) -> Tensor:
    size = round(scale * images.shape[-1])
    return interpolate(images.float(), (size, size), mode="bilinear", antialias=True)


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
