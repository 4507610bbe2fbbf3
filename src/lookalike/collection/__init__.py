"""A user's photo index on disk."""

from lookalike.collection.index import Hit, PhotoIndex
from lookalike.collection.update import Update, update_index

__all__ = ["Hit", "PhotoIndex", "Update", "update_index"]
