"""What checkpoints of earlier formats need, to be read as today's."""

from typing import Any

import torch

_CLASSES = {"lookalike.Levels": "lookalike.LastLayers", "lookalike.DampedLevels": "lookalike.Damping"}
_ARGUMENTS = {
    "lookalike.DampedLevels": {"levels": "layers"},
    "lookalike.CodeHead": {"levels": "layers"},
    "lookalike.RegionMaxima": {"levels": "num_scales"},
    "lookalike.Pooled": {"with_last_level": "with_last_layer"},
}
# Where format 1's behaviour is not the default. Its HDSH constants are spelt out, so that the defaults can move.
_ADDED: dict[str, dict[str, Any]] = {
    "lookalike.TimmBackbone": {"own_summary": False},
    "lookalike.TransformersBackbone": {"own_summary": False},
    "lookalike.HdshHead": {"class_scale": 30.0, "class_trust": 1.0, "full_trust_bits": 36, "familiar_share": 0.7},
}
_TENSORS = {"centres": "criterion.loss.centres", "prototypes": "criterion.loss.prototypes"}


def from_format_1(description: Any) -> Any:
    if not isinstance(description, dict) or "class" not in description:
        return description
    name = description["class"]
    renamed = _ARGUMENTS.get(name, {})
    arguments = {renamed.get(key, key): from_format_1(value) for key, value in description["arguments"].items()}
    return {"class": _CLASSES.get(name, name), "arguments": arguments | _ADDED.get(name, {})}


def from_format_2(description: Any) -> Any:
    """A backbone stays read as it was when the head was fitted and the index was made."""
    extractor = description["arguments"]["extractor"]["arguments"]
    if (backbone := extractor["backbone"])["class"] in ("lookalike.TimmBackbone", "lookalike.TransformersBackbone"):
        backbone["arguments"]["reading"] = 2 if backbone["arguments"].pop("own_summary") else 1
    return description


def tensors_from_format_1(tensors: dict[str, Any]) -> dict[str, Any]:
    renamed = {_TENSORS.get(name, name): tensor for name, tensor in tensors.items()}
    if (matrix := renamed.pop("encoder.head.class_similarity", None)) is not None:
        parts = {"matrix": matrix, "lineages": torch.zeros(0, 0, dtype=torch.int64), "weight": torch.zeros(())}
        renamed |= {f"encoder.head.hierarchy.{name}": tensor for name, tensor in parts.items()}
    return renamed
