"""Hierarchical deep semantic hashing."""
