"""The one notion of relevance: two images are relevant to each other when they share a label.

Labels are (N,) classes, where a negative one is no label, or (N, C) multi-hot rows. NumPy and torch both work.
"""

from typing import Any, TypeVar

Labels = TypeVar("Labels", bound=Any)


def relevant(these: Labels, those: Labels) -> Labels:
    """(N, M) booleans, for N and M images' labels."""
    if these.ndim == 1:
        return (these[:, None] == those) & (those >= 0)
    return (these * 1.0) @ (those * 1.0).T > 0


def is_labelled(labels: Labels) -> Labels:
    """(N,) booleans."""
    return labels >= 0 if labels.ndim == 1 else labels.sum(1) > 0
