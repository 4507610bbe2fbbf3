"""Networks from Hugging Face's transformers."""

import inspect
import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load
from torch import Tensor, nn

from lookalike.backbones.base import IMAGENET_MEAN, IMAGENET_STD, Activations, Backbone, Preprocessing
from lookalike.backbones.weights import PRETRAINED, RANDOM, fetching, load_strictly, read_weights
from lookalike.errors import LookalikeError

_BICUBIC = 3  # Pillow's number for it, as preprocessor configs store it
_NOT_ARCHITECTURE = {"auto_map", "attn_implementation", "dtype", "id2label", "label2id", "transformers_version"}


class TransformersBackbone(Backbone):
    network: Any

    def __init__(self, name: str, preprocessing: Preprocessing, architecture: dict[str, Any]) -> None:
        from transformers import AutoConfig, AutoModel, logging

        logging.disable_progress_bar()
        logging.set_verbosity_error()  # its loading report lists the classifier that is left out on purpose
        super().__init__(name, preprocessing)
        # Private keys and `auto_map` can name code on a hub, and this may come from a stranger's checkpoint.
        self.architecture = {
            key: value
            for key, value in architecture.items()
            if not key.startswith("_") and key not in _NOT_ARCHITECTURE
        }
        config = AutoConfig.for_model(**self.architecture)
        self.network = AutoModel.from_config(config, trust_remote_code=False)
        if "pixel_values" not in self._inputs or "input_ids" in self._inputs:
            raise LookalikeError(f"{name} is not an image-only network. Choose one, or its image tower in timm.")
        # A learnt pooler belongs to a classifier, and many published weights lack it.
        if any(key.startswith("pooler.") for key in self.network.state_dict()):
            self.network.pooler = None

    @classmethod
    def load(cls, name: str, weights: str, image_size: int) -> Self:
        from transformers import AutoConfig, ImageProcessingMixin

        with fetching(name):
            architecture = json.loads(AutoConfig.from_pretrained(name, trust_remote_code=False).to_json_string())
            recipe, _ = ImageProcessingMixin.get_image_processor_dict(name)
        preprocessing = Preprocessing(
            image_size,
            recipe.get("image_mean", IMAGENET_MEAN),
            recipe.get("image_std", IMAGENET_STD),
            "bicubic" if recipe.get("resample") == _BICUBIC else "bilinear",
        )
        backbone = cls(name, preprocessing, architecture)
        if weights == PRETRAINED:
            with fetching(name):
                backbone._adopt(name)
        elif weights != RANDOM:
            load_strictly(backbone, read_weights(weights), weights, unused=("classifier.",))
        return backbone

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
        any_size = {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in self._inputs else {}
        output = self.network(pixel_values=pixels, output_hidden_states=True, **any_size)
        _, *states = output.get("reshaped_hidden_states") or output.hidden_states
        if states[-1].ndim == 4:
            return Activations.of_convolutions(states)
        final_norm = getattr(self.network, "layernorm", nn.Identity())
        states = [*map(final_norm, states[:-1]), output.last_hidden_state]
        height, width = (side // self.network.config.patch_size for side in pixels.shape[2:])
        maps = [tokens[:, -height * width :].mT.unflatten(2, (height, width)) for tokens in states]
        return Activations.of_tokens(maps, class_token=states[-1][:, 0])

    def stage_ends(self) -> list[nn.Module]:
        return list(next(module for module in self.network.modules() if isinstance(module, nn.ModuleList)))
