"""CLIP (Radford et al., 2021) and SigLIP (Zhai et al., 2023), whose last layer lies in one space with their text's.

The text tower never learns, and can be three times the image tower's size. So a checkpoint holds only its name.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, normalizers
from torch import Tensor, nn
from torch.nn.functional import normalize

from lookalike.errors import LookalikeError, first_line
from lookalike.nn.backbones.transformers_models import TransformersBackbone, published_config
from lookalike.nn.backbones.weights import fetching

_FAMILIES = ("clip", "siglip")
_TEXT_WEIGHTS = ("text_", "logit_")


def has_two_towers(name: str) -> bool:
    with fetching(name):
        return published_config(name).model_type in _FAMILIES


class ImageTextBackbone(TransformersBackbone):
    @staticmethod
    def _architecture(config: Any) -> dict[str, Any]:
        own = json.loads(config.vision_config.to_json_string(use_diff=False))
        return own | ({"projection_dim": config.projection_dim} if config.model_type == "clip" else {})

    @staticmethod
    def _build(config: Any) -> Any:
        from transformers import CLIPVisionModelWithProjection, SiglipVisionModel

        return (CLIPVisionModelWithProjection if "clip" in config.model_type else SiglipVisionModel)(config)

    def import_file(self, weights: Mapping[str, Tensor]) -> None:
        super().import_file({name: value for name, value in weights.items() if not name.startswith(_TEXT_WEIGHTS)})

    def text_tower(self) -> "TextTower":
        """Loads the matching text encoder. Its source must hold this same image encoder, or their vectors differ."""
        try:
            published = ImageTextBackbone.load(self.name, "pretrained", self.preprocessing.image_size)
            tower = TextTower(self.name)
        except Exception as error:  # each hub has exceptions of its own
            raise LookalikeError(f"The text tower of {self.name} could not be loaded ({first_line(error)}).") from error
        pairs = zip(self.network.state_dict().values(), published.network.state_dict().values(), strict=True)
        if not all(torch.equal(ours.cpu(), theirs) for ours, theirs in pairs):
            raise LookalikeError(
                f"The backbone's weights are not those that {self.name}'s text tower was trained with."
            )
        return tower.eval()


class TextTower(nn.Module):
    """From (batch, length) tokens of its `tokenizer` to unit vectors."""

    def __init__(self, name: str) -> None:
        from transformers import CLIPTextModelWithProjection, SiglipTextModel
        from transformers.utils import cached_file

        super().__init__()
        config = published_config(name)
        if is_clip := config.model_type == "clip":
            config.text_config.projection_dim = config.projection_dim
        kind: Any = CLIPTextModelWithProjection if is_clip else SiglipTextModel
        self.network = kind.from_pretrained(name, config=config.text_config, dtype=torch.float32)
        self.network.set_input_embeddings(_HalfTable(self.network.get_input_embeddings().weight))

        # SigLIP has only seen lower case, and reads its last token, so the padding is part of the text.
        self.tokenizer = Tokenizer.from_file(cached_file(name, "tokenizer.json"))
        pad = json.loads(Path(str(cached_file(name, "tokenizer_config.json"))).read_bytes())["pad_token"]
        pad, length = pad if isinstance(pad, str) else pad["content"], config.text_config.max_position_embeddings
        steps = [normalizers.Lowercase(), *filter(None, [self.tokenizer.normalizer])]
        self.tokenizer.normalizer = normalizers.Sequence(steps)
        self.tokenizer.enable_truncation(length)
        self.tokenizer.enable_padding(pad_id=self.tokenizer.token_to_id(pad), pad_token=pad, length=length)

    def forward(self, tokens: Tensor) -> Tensor:
        output = self.network(input_ids=tokens)
        return normalize(output.get("text_embeds", output.get("pooler_output")))

    def tokens(self, texts: list[str]) -> Tensor:
        return torch.tensor([encoded.ids for encoded in self.tokenizer.encode_batch(texts)])


class _HalfTable(nn.Module):
    """A token embedding table in half precision. It takes most of a text encoder's memory."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight.half(), requires_grad=False)

    def forward(self, tokens: Tensor) -> Tensor:
        return nn.functional.embedding(tokens, self.weight).float()
