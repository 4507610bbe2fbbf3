"""The identity of a fit. Rows and suggested scores mean something only under the encoder that gave them.

They carry its identity in their last digits, which outlast `np.save`, Parquet, JSON and a database of float32.
"""

import re
from typing import NamedTuple

import numpy as np

MOST_EXPONENT = 4.0

_SIGN, _SIGN_BITS, _FIT_BITS, _EXPONENT_BITS = 0x4C6B1, 20, 32, 8
_BITS = _SIGN_BITS + _FIT_BITS + _EXPONENT_BITS
_LEAST_DIM = 6  # so that no number changes by more than 1e-4 of itself
_EXPONENT_STEP = (MOST_EXPONENT - 1) / (2**_EXPONENT_BITS - 1)
_MARKED_SCORE = re.compile(r"-?\d+\.\d{3}0007(\d{6})")


class Mark(NamedTuple):
    fit: str
    exponent: float  # the query's, as in `Descriptors`


def fit_of(checkpoint_digest: str) -> str:
    return checkpoint_digest[: _FIT_BITS // 4]


def marked_rows(rows: np.ndarray, fit: str, exponents: np.ndarray | None = None) -> np.ndarray:
    """float32 (N, dim), with the mark in the lowest bits of each row's first numbers."""
    if rows.shape[1] < _LEAST_DIM:
        return rows
    shifts, mask = _places(rows.shape[1])
    steps = np.rint((np.ones(len(rows)) if exponents is None else exponents) / _EXPONENT_STEP - 1 / _EXPONENT_STEP)
    marks = np.uint64((_SIGN << _FIT_BITS | int(fit, 16)) << _EXPONENT_BITS) | steps.astype(np.uint64)
    marked = rows.copy()
    first = marked[:, : len(shifts)]
    first[first == 0] = 1e-12  # arithmetic on the very smallest numbers is slow
    first[:] = (first.view(np.uint32) & ~mask | (marks[:, None] >> shifts).astype(np.uint32) & mask).view(np.float32)
    return marked


def mark_of_row(row: np.ndarray) -> Mark | None:
    """None for a row that was computed, or rounded, after it was marked."""
    if len(row) < _LEAST_DIM:
        return None
    shifts, mask = _places(len(row))
    mark = int(((row[: len(shifts)].astype(np.float32).view(np.uint32) & mask).astype(np.uint64) << shifts).sum())
    rest, steps = divmod(mark, 2**_EXPONENT_BITS)
    sign, fit = divmod(rest, 2**_FIT_BITS)
    return Mark(f"{fit:08x}", 1 + steps * _EXPONENT_STEP) if sign == _SIGN else None


def marked_score(score: float, fit: str) -> float:
    """Rounded down to three decimals, with the mark from the seventh on."""
    return float(f"{np.floor(1000 * (score - 1e-6)) / 1000:.3f}0007{_digits(fit)}")


def is_marked(score: float) -> bool:
    return is_of_another_fit(score, ())


def is_of_another_fit(score: float, fits: tuple[str, ...]) -> bool:
    match = _MARKED_SCORE.fullmatch(text := f"{score:.13f}")
    return bool(match and float(text) == score and match[1] not in map(_digits, fits))


def _digits(fit: str) -> str:
    return f"{int(fit, 16) % 10**6:06}"


def _places(dim: int) -> tuple[np.ndarray, np.uint32]:
    each = -(-_BITS // dim)
    return np.arange(0, _BITS, each, dtype=np.uint64), np.uint32(2**each - 1)
