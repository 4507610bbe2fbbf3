"""The table of an index's photos."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from lookalike.collection.rows import Rows, require_column
from lookalike.search import Descriptors, Signatures

_BETWEEN_LABELS = "\0"


@dataclass(frozen=True)
class Catalogue:
    """One row for each photo, in tie-breaking order. Text is stored as bytes.

    Attributes:
        names: relative to the photos' folder.
        labels: see `joined_labels`.
        stamps: (photos, 3): size and change times, to tell an untouched file without reading it.
        rows: the signatures.
        features: what the signatures are made from, kept while each update still fits them anew.
        dropped: photos that have left lately, as features if those are kept. They may come back.
        dropped_at: when each of them left, in seconds since 1970.
        fitted_on: the `short_digests` of the photos that it held when its quantiser was fitted, if it has its own.
    """

    names: np.ndarray
    labels: np.ndarray
    stamps: np.ndarray
    rows: Rows
    features: Descriptors | None
    dropped: Rows
    dropped_at: np.ndarray
    fitted_on: np.ndarray

    def __post_init__(self) -> None:
        require_column(self.names, "S", len(self.rows))
        require_column(self.labels, "S", len(self.rows))
        require_column(self.stamps, "i", len(self.rows), 3)
        require_column(self.dropped_at, "i", len(self.dropped))
        require_column(self.fitted_on, "S", len(self.fitted_on))
        Rows.join([self.encoded[np.arange(1)], self.dropped[np.arange(0)]])  # they must be of one kind

    def __len__(self) -> int:
        return len(self.names)

    @property
    def digests(self) -> np.ndarray:
        return self.rows.digests

    @property
    def signatures(self) -> Signatures:
        return self.rows.values

    @property
    def encoded(self) -> Rows:
        """The photos as the next update's new ones will come from the network."""
        return self.rows if self.features is None else Rows(self.digests, self.features)

    @property
    def is_later(self) -> np.ndarray:
        """Whether each photo came after the quantiser was fitted."""
        return ~np.isin(short_digests(self.digests), self.fitted_on)

    def label_set(self, position: int) -> tuple[str, ...]:
        return split_labels(self.labels[position])

    def arrays(self) -> dict[str, np.ndarray]:
        features = {} if self.features is None else {"features": self.features.vectors}
        columns = {"names": self.names, "labels": self.labels, "stamps": self.stamps}
        history = {"dropped_at": self.dropped_at, "fitted_on": self.fitted_on}
        return columns | history | self.rows.arrays() | features | self.dropped.arrays("dropped_")

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        rows, features = Rows.from_arrays(arrays), Descriptors(arrays["features"]) if "features" in arrays else None
        if "dropped_at" in arrays:
            history = Rows.from_arrays(arrays, "dropped_"), arrays["dropped_at"], arrays["fitted_on"]
        else:  # format 1
            none = np.arange(0)
            history = Rows(rows.digests, features or rows.values)[none], none, rows.digests[none]
        return cls(arrays["names"], arrays["labels"], arrays["stamps"], rows, features, *history)


def short_digests(digests: np.ndarray) -> np.ndarray:
    return digests.astype("S8")


def joined_labels(labels: Iterable[str]) -> str:
    """A photo's labels as one text, which is empty where it has none."""
    return _BETWEEN_LABELS.join(labels)


def split_labels(joined: bytes) -> tuple[str, ...]:
    return tuple(filter(None, os.fsdecode(joined).split(_BETWEEN_LABELS)))
