"""The table of an index's photos, and how it is stored as NumPy arrays."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from lookalike.search import Codes, Descriptors, Signatures


@dataclass(frozen=True)
class Catalogue:
    """One row for each photo, in tie-breaking order. Text is stored as bytes."""

    names: np.ndarray  # relative to the photos' folder
    labels: np.ndarray  # empty where there is none
    stamps: np.ndarray  # (photos, 3): size and change times, to tell an untouched file without reading it
    digests: np.ndarray  # of the files' content
    signatures: Signatures
    features: Descriptors | None = None  # before whitening; kept while the whitening is still refitted

    def __len__(self) -> int:
        return len(self.names)

    def arrays(self) -> dict[str, np.ndarray]:
        features = {} if self.features is None else {"features": self.features.vectors}
        columns = {"names": self.names, "labels": self.labels, "stamps": self.stamps, "digests": self.digests}
        return columns | signature_arrays(self.signatures) | features

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        features = Descriptors(arrays["features"]) if "features" in arrays else None
        columns = [arrays[name] for name in ("names", "labels", "stamps", "digests")]
        signatures = signatures_from(arrays)
        if any(len(column) != len(signatures) for column in columns):
            raise ValueError("its columns differ in length")
        return cls(columns[0], columns[1], columns[2], columns[3], signatures, features)


def signature_arrays(signatures: Signatures) -> dict[str, np.ndarray]:
    length = {"num_bits": np.array(signatures.num_bits)} if isinstance(signatures, Codes) else {}
    return signatures.stored().arrays() | length


def signatures_from(arrays: Mapping[str, np.ndarray]) -> Signatures:
    if "vectors" in arrays:
        return Descriptors(arrays["vectors"])
    return Codes(arrays["bits"], int(arrays["num_bits"]), arrays.get("classes"), arrays.get("probabilities"))
