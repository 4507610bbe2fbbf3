"""Exact ranking of signatures. Imports no torch, and numba only once a kernel is needed."""

from lookalike.search.gallery import Gallery
from lookalike.search.results import Hits, Placement
from lookalike.search.rules import RULES, Rule
from lookalike.search.signatures import Codes, Descriptors, Quantised, Signatures, concatenate

__all__ = [
    "RULES",
    "Codes",
    "Descriptors",
    "Gallery",
    "Hits",
    "Placement",
    "Quantised",
    "Rule",
    "Signatures",
    "concatenate",
]
