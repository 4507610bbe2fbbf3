"""Saying which label an image has, or that it has none of the index's. It needs no torch."""
