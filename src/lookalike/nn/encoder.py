"""From images to signatures: an extractor, whose output can be cached while it is frozen, and a head."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, normalize

from lookalike.errors import LookalikeError, first_line, require_number
from lookalike.nn.adapters import adapted_layers
from lookalike.nn.backbones.base import Activations, Backbone
from lookalike.nn.readouts import LastLayers, Pooled, Readout
from lookalike.search import Rule, Signatures
from lookalike.search.signatures import from_outputs
from lookalike.threads import available_cores

# On a CPU, a few images at a time stay in its caches, and go through faster than a whole batch.
_CPU_PIXELS_AT_ONCE = 4 * 224 * 224


class Extractor(nn.Module):
    """The first half of an encoder: a backbone and a readout. It averages the features of an image's views.

    Args:
        scales: the views' sizes, as shares of the image's. By default, the backbone's.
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
        if list(scales) not in ([1], list(backbone.scales)) and list(backbone.scales) != [1]:
            raise LookalikeError("model.scales and backbone.scales set the same thing. Give one of them.")
        scales = backbone.scales if list(scales) == [1] else scales
        self.backbone = backbone
        self.readout = readout
        self.scales = list(scales)
        self.turned_weight = turned_weight
        self.precision: torch.dtype | None = None

    def forward(self, images: Tensor) -> Tensor:
        return self.read(images, [self.readout])[0]

    @property
    def has_one_shape(self) -> bool:
        """Whether every input of the backbone is a square of `image_size`."""
        return self.scales == [1] and self.backbone.preprocessing.resize != "keep"

    def read(self, images: Tensor, readouts: Sequence[Readout]) -> list[Tensor]:
        """Applies several readouts to one pass of the backbone. `images` are as `stacked` gives them."""
        if images.shape[1] == 4:
            return self._read_each_shape(images, readouts)
        if self.scales == [1] and not self.turned_weight:
            return self._read_in_chunks(images, readouts)
        weights, views = zip(*self._views(images), strict=True)
        by_view = [self._read_in_chunks(view, readouts) for view in views]
        return [_mean(parts, weights) for parts in zip(*by_view, strict=True)]

    def change_preprocessing(self, scales: Sequence[float] | None = None, **given: Any) -> None:
        """Changes how images are resized, as to test a model at a larger size. None keeps a setting."""
        changes = {name: value for name, value in given.items() if value is not None}
        preprocessing = replace(self.backbone.preprocessing, **changes)
        self.backbone.set_preprocessing(preprocessing, self.scales if scales is None else scales)
        self.scales = list(self.backbone.scales)

    def feature_shape(self) -> torch.Size:
        return self.readout(self.backbone.probe()).shape[1:]

    def unfreeze(self, stages: int | str, frozen_batch_norm: bool = True, lora_rank: int | None = None) -> None:
        """Lets the backbone's last stages learn or, with `lora_rank`, adapters in those stages or in all."""
        if not lora_rank:
            self.backbone.unfreeze(stages, frozen_batch_norm)
        elif not adapted_layers(self.backbone):
            self.backbone.add_adapters(stages or "all", lora_rank)
        self._freeze_unused()

    def _freeze_unused(self) -> None:
        """Freezes the weights that the features do not depend on, such as a mask token. DDP would wait for them."""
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

    @contextmanager
    def autocast(self, device: torch.device) -> Iterator[None]:
        """Computes in the extractor's precision. It turns off cuDNN's TF32, which keeps 10 bits of a float32."""
        reduced = (dtype := self.dtype_on(device)) != torch.float32
        convolutions: Any = torch.backends.cudnn.conv  # type: ignore[attr-defined]
        uses_tf32 = device.type == "cuda" and convolutions.fp32_precision == "tf32"
        try:
            if uses_tf32:
                convolutions.fp32_precision = "ieee"
            with torch.autocast(device.type, dtype if reduced else None, enabled=reduced):
                yield
        finally:
            if uses_tf32:
                convolutions.fp32_precision = "tf32"

    def chunks(self, batch: Tensor) -> Sequence[Tensor]:
        """Splits a batch into the parts that go through the backbone at once. An ONNX export is not split.

        Batch norm needs the whole batch to learn, and convolutions learn faster from it.
        """
        learns_from_maps = batch.ndim == 4 and self.training and torch.is_grad_enabled() and not self.backbone.frozen
        if batch.device.type != "cpu" or learns_from_maps or torch.compiler.is_exporting():
            return [batch]
        return batch.split(max(1, _CPU_PIXELS_AT_ONCE // self.backbone.preprocessing.image_size**2))

    def _views(self, images: Tensor) -> Iterator[tuple[float, Tensor]]:
        for scale in self.scales:
            scaled = _scaled(images, scale)
            yield 1.0, scaled
            if self.turned_weight:
                yield from ((self.turned_weight, scaled.rot90(turns, dims=(2, 3))) for turns in (1, -1))

    def _read_in_chunks(self, images: Tensor, readouts: Sequence[Readout]) -> list[Tensor]:
        by_chunk = []
        for chunk in self.chunks(images):
            with self.autocast(images.device):
                activations = self.backbone(chunk)
            with torch.autocast(images.device.type, enabled=False):
                by_chunk.append([readout(self._suited(activations, readout)) for readout in readouts])
        return [torch.cat(parts) for parts in zip(*by_chunk, strict=True)]

    def _read_each_shape(self, padded: Tensor, readouts: Sequence[Readout]) -> list[Tensor]:
        shapes = torch.stack([padded[:, 3, :, 0].sum(dim=1), padded[:, 3, 0].sum(dim=1)], dim=1).int()
        kinds, kind_of = shapes.unique(dim=0, return_inverse=True)
        by_shape = [
            self.read(padded[kind_of == kind, :3, :height, :width], readouts)
            for kind, (height, width) in enumerate(kinds.tolist())
        ]
        places = kind_of.argsort(stable=True).argsort()
        return [torch.cat(parts)[places] for parts in zip(*by_shape, strict=True)]

    def _suited(self, activations: Activations, readout: Readout) -> Activations:
        """Resizes the maps to those of a square input, for a readout whose shape depends on theirs."""
        if self.has_one_shape or isinstance(readout, LastLayers | Pooled) or not self.backbone.has_maps:
            return activations
        grids = zip(activations.maps, self.backbone.grids(), strict=True)
        return replace(activations, maps=[interpolate(maps, grid, mode="nearest-exact") for maps, grid in grids])


def _mean(views: Sequence[Tensor], weights: Sequence[float]) -> Tensor:
    """The weighted mean of the views' features. Each is first scaled to the length of the first view's."""
    directions = sum(weight * normalize(view.flatten(1)) for weight, view in zip(weights, views, strict=True))
    return (directions * views[0].flatten(1).norm(dim=1, keepdim=True) / sum(weights)).view_as(views[0])


def decoding_threads(device: torch.device) -> int:
    """How many threads decode images. With a GPU doing the encoding, that is one for each core."""
    return torch.get_num_threads() if device.type == "cpu" else available_cores()


def fastest_dtype(device: torch.device) -> torch.dtype:
    return torch.bfloat16 if _has_bfloat16(device) else torch.float32


def _scaled(images: Tensor, scale: float) -> Tensor:
    if scale == 1:
        return images
    size = [torch.sym_int(scale * side + 0.5) for side in images.shape[2:]]
    return interpolate(images.float(), size, mode="bilinear", antialias=True)


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


class Head(nn.Module):
    """The second half of an encoder: from features to signatures. It holds all that was fitted."""

    class_names: Sequence[str] = ()
    class_tensors: tuple[str, ...] = ()  # how the names of the tensors that belong to the training classes start
    weighted_bits = False  # whether a query's surer bits count more

    def forward(self, features: Tensor) -> Tensor:
        """(batch, size) embeddings: a descriptor, or the real values whose signs are a code."""
        raise NotImplementedError

    def inputs(self, features: Tensor) -> Tensor:
        """(batch, in_features): the vectors that its learnt layers read."""
        return features.flatten(1)

    def shorten(self, length: int) -> None:
        """Cuts the embedding to its first `length` numbers."""
        raise LookalikeError(f"{type(self).__name__} cannot be cut to a shorter length. Leave model.nested out.")

    def descriptors(self, features: Tensor) -> Tensor:
        """(batch, size) unit vectors that rank by dot product: what a quantiser compresses."""
        return normalize(self(features), dim=-1)

    def outputs(self, features: Tensor) -> dict[str, Tensor]:
        """All that a search needs of a query, named as `from_outputs` reads it. An ONNX file ends in these."""
        raise NotImplementedError

    def signatures(self, features: Tensor) -> Signatures:
        return self._packed(self.outputs(features))

    def _packed(self, outputs: Mapping[str, Tensor]) -> Signatures:
        arrays = {name: output.cpu().numpy() for name, output in outputs.items()}
        return from_outputs(arrays, self.weighted_bits, len(self.class_names))

    @property
    def rule(self) -> Rule:
        return Rule("adaptive" if self.weighted_bits else "hash")

    def rescore(self, scoring: str | None, threshold: float | None) -> None:
        """Changes the rule by which signatures are ranked. None keeps a setting."""
        if scoring is not None or threshold is not None:
            raise LookalikeError(
                "model.scoring and model.threshold are HDSH's, and this is another model. Leave them out."
            )


class Encoder(nn.Module):
    def __init__(self, extractor: Extractor, head: Head) -> None:
        super().__init__()
        self.extractor = extractor
        self.head = head

    def forward(self, images: Tensor) -> Tensor:
        """Embeddings of (batch, 3, size, size) images, with values from 0 to 255."""
        return self.embeddings(self.extractor(images))

    @torch.no_grad()
    def encode(self, images: Tensor) -> Signatures:
        return self.signatures(self.extractor(images))

    def blank_image(self) -> Tensor:
        """A batch of one blank image, to find the size of the encoder's output."""
        side = self.extractor.backbone.preprocessing.image_size
        return torch.zeros(1, 3, side, side, device=next(self.parameters(), torch.empty(0)).device)

    def embeddings(self, features: Tensor) -> Tensor:
        """Runs the head in float32, so that mixed precision in training does not change a ranking."""
        with torch.autocast(features.device.type, enabled=False):
            return self.head(features)

    @torch.no_grad()
    def signatures(self, features: Tensor) -> Signatures:
        if not features.isfinite().all():  # their signs would still make a code
            raise LookalikeError(
                "The backbone gives values that are not finite. If it was fine-tuned, it has diverged: "
                "lower model.backbone_learning_rate. Under trainer.precision=16-mixed, take bf16-mixed."
            )
        with torch.autocast(features.device.type, enabled=False):
            return self.head.signatures(features)


@torch.no_grad()
def require_output(encoder: Encoder, size: int) -> None:
    """Refuses a user's head that does not fit the backbone, or that gives another length than asked for."""
    features = encoder.extractor.readout(encoder.extractor.backbone.probe()).cpu()
    try:
        found = (
            f"gives the shape {tuple(shape)}" if (shape := encoder.head.eval()(features).shape) != (1, size) else None
        )
    except RuntimeError as error:
        found = f"fails ({first_line(error)})"
    if found:
        raise LookalikeError(
            f"For one image the head should give {size} numbers, but {found}. "
            "Pass its class, which is then told in_features and out_features."
        )
