"""What a checkpoint or a run says of its own making. Imports no torch."""

from collections.abc import Mapping
from typing import Any


def method_name(provenance: Mapping[str, Any]) -> str | None:
    """The name after `model=` or, for a model trained without `train.py`, its class's."""
    trained = provenance.get("training", provenance)
    name: str | None = trained.get("config", {}).get("choices", {}).get("model") or trained.get("method")
    return name
