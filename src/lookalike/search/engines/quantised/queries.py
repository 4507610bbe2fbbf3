"""A query's float16 tables and weights, as a scan takes them. NumPy would need a tenth of a search for this."""

import numpy as np

from lookalike.errors import LookalikeError
from lookalike.search.engines.simd import half_value, kernel
from lookalike.search.signatures import Quantised

_NO_WEIGHTS, _FIRST_CLASSES = np.empty((1, 0), np.uint16), np.empty((1, 0), np.uint32)
_EXPONENT = 0x7C00  # all set in an infinity and a NaN


def unpack(queries: Quantised, num_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """In float64: the tables, and a weight for each class."""
    assert queries.tables is not None
    tables, weights = np.empty(queries.tables.shape), np.zeros((len(queries.tables), num_classes))
    given = (
        _NO_WEIGHTS if queries.class_weights is None else np.ascontiguousarray(queries.class_weights).view(np.uint16)
    )
    wanted = _FIRST_CLASSES if queries.wanted_classes is None else np.ascontiguousarray(queries.wanted_classes)
    if not _unpack(queries.tables.ravel().view(np.uint16), given, wanted, tables.ravel(), weights):
        raise LookalikeError(
            "Some queries hold NaN or numbers too large to compare, so the model has probably diverged. "
            "Train it again, with a lower learning rate."
        )
    return tables, weights


@kernel
def _unpack(halves: np.ndarray, given: np.ndarray, wanted: np.ndarray, tables: np.ndarray, weights: np.ndarray) -> bool:
    """Whether all are finite."""
    greatest = 0
    for place in range(len(halves)):
        tables[place], greatest = half_value(halves[place]), max(greatest, halves[place] & _EXPONENT)
    for row in range(len(given)):
        for place in range(given.shape[1]):
            label = np.int64(wanted[row, place]) if wanted.size else place
            greatest = max(greatest, given[row, place] & _EXPONENT)
            if label < weights.shape[1]:
                weights[row, label] += half_value(given[row, place])
    return greatest < _EXPONENT
