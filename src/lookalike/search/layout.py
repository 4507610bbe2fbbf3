"""Two arrangements of packed codes: rows, to read a few codes, and planes, to read them all."""

import numpy as np

from lookalike.search.intrinsics import VECTOR_WORDS

_CODES_AT_ONCE = 8192


def aligned_zeros(rows: int, columns: int) -> np.ndarray:
    """Words (int64) that start on a cache line, so that no vector straddles two."""
    words = np.zeros(rows * columns + VECTOR_WORDS, np.int64)
    start = -(words.ctypes.data // 8) % VECTOR_WORDS
    return words[start : start + rows * columns].reshape(rows, columns)


def to_rows(bits: np.ndarray) -> np.ndarray:
    """Packed codes (N, bytes) as int64 (N, words), padded with zeros."""
    size, num_bytes = bits.shape
    rows = aligned_zeros(size, -(-num_bytes // 8))
    rows.view(np.uint8)[:, :num_bytes] = bits
    return rows


def to_planes(bits: np.ndarray, num_bits: int) -> np.ndarray:
    """Packed codes (N, bytes) turned on their side: a *plane* holds one bit of every code.

    Returns int64 (planes, words): a plane for each bit, then one for each binary digit of the codes'
    numbers of set bits, and last a plane of zeros.
    """
    num_digits = int(num_bits).bit_length()
    # An odd number of vectors spreads the planes over all the sets of the cache.
    num_vectors = -(-len(bits) // (64 * VECTOR_WORDS)) | 1
    planes = aligned_zeros(num_bits + num_digits + 1, num_vectors * VECTOR_WORDS)
    for start in range(0, len(bits), _CODES_AT_ONCE):
        columns = bits[start : start + _CODES_AT_ONCE].T.copy()
        columns[-1] &= 0xFF >> (-num_bits % 8)  # padding never counts
        set_bits = np.bitwise_count(columns).sum(axis=0, dtype=np.uint32)
        part = planes.view(np.uint8)[:, start // 8 : -(-(start + len(set_bits)) // 8)]
        part[:num_bits] = _packed_digits(columns, 8)[:num_bits]
        part[num_bits:-1] = _packed_digits(set_bits[None], num_digits)
    return planes


def _packed_digits(numbers: np.ndarray, num_digits: int) -> np.ndarray:
    """The binary digits of numbers (A, N), packed along N: (A * num_digits, ceil(N / 8))."""
    digits = numbers[:, None] & (1 << np.arange(num_digits)).astype(numbers.dtype)[:, None]
    return np.packbits(digits != 0, axis=-1, bitorder="little").reshape(len(numbers) * num_digits, -1)
