"""What files were encoded to, by their content, and how that is stored as NumPy arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from lookalike.errors import first_line
from lookalike.search import Codes, Descriptors, Quantised, Signatures, concatenate

DIGEST_LENGTH = 32


@dataclass(frozen=True)
class Rows:
    digests: np.ndarray  # of the files' content
    values: Signatures

    def __post_init__(self) -> None:
        require_column(self.digests, "S", len(self.values))
        if (self.digests == b"").any():
            raise ValueError("a digest is missing")
        if isinstance(self.values, Descriptors) and not np.isfinite(self.values.vectors.sum(dtype=np.float64)):
            raise ValueError("its descriptors are not finite")

    def __len__(self) -> int:
        return len(self.digests)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.digests[rows], self.values[rows])

    def of(self, digests: np.ndarray) -> Self:
        row_of = {digest: row for row, digest in enumerate(self.digests.tolist())}
        return self[np.array([row_of[digest] for digest in digests.tolist()], np.int64)]

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(np.concatenate([part.digests for part in parts]), concatenate([part.values for part in parts]))

    def arrays(self, prefix: str = "") -> dict[str, np.ndarray]:
        length = {"num_bits": np.array(self.values.num_bits)} if isinstance(self.values, Codes) else {}
        arrays = {"digests": self.digests} | self.values.stored().arrays() | length
        return {prefix + name: array for name, array in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], prefix: str = "") -> Self:
        own = {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
        if "vectors" in own:
            return cls(own["digests"], Descriptors(own["vectors"]))
        if "codes" in own:
            return cls(own["digests"], Quantised(own["codes"], own.get("class_words")))
        return cls(
            own["digests"], Codes(own["bits"], int(own["num_bits"]), own.get("classes"), own.get("probabilities"))
        )


def stored_classes(signatures: Signatures) -> np.ndarray | None:
    """(N, M), the likeliest first."""
    if isinstance(signatures, Quantised) and signatures.class_words is not None:
        return signatures.classes_and_strengths()[0][:, None]
    return signatures.classes if isinstance(signatures, Codes) else None


def require_column(column: np.ndarray, kind: str, *shape: int) -> None:
    if column.dtype.kind != kind or column.shape != shape:
        raise ValueError("its columns do not fit together")


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """All of an .npz file. Damage of any kind is a ValueError."""
    try:
        with np.load(path) as arrays:
            return {name: np.asarray(array) for name, array in arrays.items()}
    except (PermissionError, MemoryError):
        raise
    except Exception as error:  # from zipfile, zlib and NumPy's parser of headers
        raise ValueError(first_line(error)) from error
