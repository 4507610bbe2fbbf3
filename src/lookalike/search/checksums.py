"""A checksum for each row of a table, so that a few rows can be trusted without reading the others."""

import numpy as np


def row_checksums(rows: np.ndarray) -> np.ndarray:
    """uint32 (N,), of uint8 (N, size): the sum of a row's 32-bit words, times 1, 3, 5 and so on.

    It changes with any one word, and is quick enough for a scan to repeat.
    """
    if rows.shape[1] % 4:
        rows = np.hstack([rows, np.zeros((len(rows), -rows.shape[1] % 4), np.uint8)])
    words = np.ascontiguousarray(rows).view("<u4")
    return np.einsum("nw,w->n", words, np.arange(1, 2 * words.shape[1], 2, dtype=np.uint32))
