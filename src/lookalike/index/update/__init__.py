"""Bringing an index in line with its photos."""
