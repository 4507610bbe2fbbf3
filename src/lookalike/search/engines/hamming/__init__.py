"""Ranking binary codes."""
