"""Compact image retrieval. The names here are the whole public Python interface."""

from typing import TYPE_CHECKING, Any

from lookalike.errors import LookalikeError

if TYPE_CHECKING:
    from lookalike.collection import Hit, PhotoIndex, Update, update_index

__all__ = ["Hit", "LookalikeError", "PhotoIndex", "Update", "update_index"]


def __getattr__(name: str) -> Any:
    """Imports torch on first use, not with the package."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from lookalike import collection

    return getattr(collection, name)
