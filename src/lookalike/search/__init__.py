"""Exact ranking of signatures. Imports no torch, and numba only once a kernel is needed."""

from lookalike.search.gallery import Gallery
from lookalike.search.results import Placement, TopK
from lookalike.search.rules import RULES, Rule
from lookalike.search.signatures import Codes, Descriptors, Quantised, Signatures, concatenate

__all__ = [
    "RULES",
    "Codes",
    "Descriptors",
    "Gallery",
    "Placement",
    "Quantised",
    "Rule",
    "Signatures",
    "TopK",
    "concatenate",
]
