"""Networks from Hugging Face's transformers."""

import inspect
import json
import math
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import torch
from PIL import Image
from safetensors.torch import load
from torch import Tensor, nn

from lookalike.errors import LookalikeError
from lookalike.images.preprocess import IMAGENET_MEAN, IMAGENET_STD, Preprocessing
from lookalike.nn.backbones.base import READING, Activations, Backbone
from lookalike.nn.backbones.weights import PRETRAINED, RANDOM, fetching, load_strictly, read_weights

_INTERPOLATIONS = {0: "nearest", 1: "lanczos", 3: "bicubic"}  # by Pillow's numbers, as preprocessor configs store them
_MAX_LAYERS = 1000
_NOT_ARCHITECTURE = {"auto_map", "attn_implementation", "dtype", "id2label", "label2id", "transformers_version"}


class TransformersBackbone(Backbone):
    """A Hugging Face network. `reading` is the checkpoint format whose choice of output layers it follows."""

    network: Any

    def __init__(
        self, name: str, preprocessing: Preprocessing, architecture: dict[str, Any], reading: int = READING
    ) -> None:
        from transformers import AutoConfig

        _quieten()
        super().__init__(name, preprocessing)
        # Private keys and `auto_map` can name code on a hub, and this may come from a stranger's checkpoint.
        self.architecture = {
            key: value
            for key, value in architecture.items()
            if not key.startswith("_") and key not in _NOT_ARCHITECTURE
        }
        self.reading = reading
        layers = architecture.get("num_hidden_layers")
        if isinstance(layers, int) and layers > _MAX_LAYERS:  # transformers would first name each of them
            raise LookalikeError(f"{name} is said to have over {_MAX_LAYERS:,} layers. Choose another network.")
        config = AutoConfig.for_model(**self.architecture)
        if hasattr(config, "mask_ratio"):  # a masked autoencoder would drop most patches
            config.mask_ratio = 0.0
        self.network = self._build(config)
        if "pixel_values" not in self._inputs or "input_ids" in self._inputs:
            raise LookalikeError(
                f"{name} is not an image-only network, nor CLIP or SigLIP. Take its image tower from timm."
            )
        # A pooler's dense layer belongs to a classifier, and many published weights lack it. Its norm does not.
        pooler = [weight for name, weight in self.network.named_parameters() if name.startswith("pooler.")]
        if any(weight.ndim > 1 or reading < READING for weight in pooler):
            self.network.pooler = None

    @classmethod
    def load(cls, name: str, weights: str, image_size: int) -> Self:
        with fetching(name):
            backbone = cls(name, _preprocessing(name, image_size), cls._architecture(published_config(name)))
        if weights == PRETRAINED:
            with fetching(name):
                backbone._adopt(name)
        elif weights != RANDOM:
            load_strictly(backbone, read_weights(weights), weights, unused=("classifier.",))
        backbone.probe()
        return backbone

    @staticmethod
    def _architecture(config: Any) -> dict[str, Any]:
        return json.loads(config.to_json_string())

    @staticmethod
    def _build(config: Any) -> Any:
        from transformers import AutoModel

        return AutoModel.from_config(config, trust_remote_code=False)

    def export_weights(self) -> dict[str, Tensor]:
        # transformers renames its modules between versions, but keeps reading the names that it saves.
        with tempfile.TemporaryDirectory() as folder:
            self.network.save_pretrained(folder)
            files = Path(folder).glob("*.safetensors")
            return {name: value for file in files for name, value in load(file.read_bytes()).items()}

    def import_weights(self, weights: Mapping[str, Tensor]) -> None:
        self._adopt(None, dict(weights))

    def _adopt(self, name: str | None, weights: dict[str, Tensor] | None = None) -> None:
        loaded, report = type(self.network).from_pretrained(
            name, config=self.network.config, state_dict=weights, dtype=torch.float32, output_loading_info=True
        )
        # transformers would fill these with random values.
        if missing := sorted(set(self.network.state_dict()) & set(report["missing_keys"])):
            raise RuntimeError(f"{len(missing)} weights are missing, such as {missing[0]}")
        self.network.load_state_dict(loaded.state_dict(), strict=False)  # but for the pooler

    @property
    def _inputs(self) -> list[str]:
        return list(inspect.signature(self.network.forward).parameters)

    def activations(self, pixels: Tensor) -> Activations:
        options: dict[str, Any] = {}
        if "interpolate_pos_encoding" in self._inputs:
            options["interpolate_pos_encoding"] = True
        if "noise" in self._inputs:  # a masked autoencoder sorts the patches by it
            order = torch.arange(math.prod(self._grid(pixels)), device=pixels.device)
            options["noise"] = order.expand(pixels.size(0), -1)
        output = self.network(pixel_values=pixels, output_hidden_states=True, **options)
        _, *states = output.get("reshaped_hidden_states") or output.hidden_states
        pooled, last = output.get("pooler_output", output.get("image_embeds")), output.last_hidden_state
        if states[-1].ndim == 4 and self.reading < READING:
            return Activations.of_convolutions(states)
        if states[-1].ndim == 4:  # the hidden states lack the last norm
            states[-1] = last if last.ndim == 4 else _as_map(last, *states[-1].shape[2:])
            return Activations.of_convolutions(states, None if pooled is None else pooled.flatten(1))
        states = [*map(self._final_norm, states[:-1]), last]
        height, width = self._grid(pixels)
        maps = [_as_map(tokens, height, width) for tokens in states]
        averages = last.shape[1] == height * width or getattr(self.network.config, "use_mean_pooling", False)
        if self.reading == 1:
            return Activations.of_tokens(maps, last[:, 0])
        if pooled is None:
            pooled = maps[-1].mean(dim=(2, 3)) if averages else last[:, 0]
        if self.reading == READING and averages and not getattr(self.network, "use_head", False):
            return Activations.of_convolutions(maps, pooled)
        return Activations.of_tokens(maps, pooled)

    def _grid(self, pixels: Tensor) -> list[int]:
        return [side // self.network.config.patch_size for side in pixels.shape[2:]]

    @property
    def _final_norm(self) -> nn.Module:
        """The norm after the network's last block. CLIP applies it to the class token alone, SigLIP to all."""
        others = ["norm", *(["post_layernorm"] if hasattr(self.network, "use_head") else [])]
        names = ["layernorm", *(others if self.reading > 1 else [])]
        return next((getattr(self.network, name) for name in names if hasattr(self.network, name)), nn.Identity())

    def stage_ends(self) -> list[nn.Module]:
        return list(next(module for module in self.network.modules() if isinstance(module, nn.ModuleList)))


def published_config(name: str) -> Any:
    from transformers import AutoConfig

    _quieten()
    return AutoConfig.from_pretrained(name, trust_remote_code=False)


def _quieten() -> None:
    from transformers import logging

    logging.disable_progress_bar()
    logging.set_verbosity_error()  # its loading report lists the classifier that is left out on purpose


def _as_map(tokens: Tensor, height: int, width: int) -> Tensor:
    """Lays the patch tokens out as a map, without the class and register tokens before them."""
    return tokens[:, -height * width :].mT.unflatten(2, (height, width))


def _preprocessing(name: str, image_size: int) -> Preprocessing:
    """Finds the mean and deviation by running the network's processor, as its config's keys differ by family."""
    from transformers import AutoImageProcessor, ImageProcessingMixin, ViTImageProcessor

    recipe, _ = ImageProcessingMixin.get_image_processor_dict(name)
    if {"image_processor_type", "feature_extractor_type"} & recipe.keys():
        processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    else:  # a config written by hand
        processor = ViTImageProcessor(**{"image_mean": IMAGENET_MEAN, "image_std": IMAGENET_STD} | recipe)
    plain = [Image.new("RGB", (64, 64), colour) for colour in ("black", "white", "red")]
    pixels = processor(plain, return_tensors="pt")["pixel_values"].double()
    if pixels.ndim == 4:
        black, white, red = pixels[:, :, pixels.shape[2] // 2, pixels.shape[3] // 2]
    if pixels.ndim != 4 or not torch.allclose(red, torch.cat([white[:1], black[1:]]), atol=1e-4):
        raise LookalikeError(f"{name} does not take RGB pictures, as Lookalike gives them. Take it from timm.")
    mean, std = torch.stack([-black, torch.ones(3)]).div(white - black).round(decimals=5).tolist()
    return Preprocessing(image_size, mean, std, _INTERPOLATIONS.get(getattr(processor, "resample", 2), "bilinear"))
