"""Codes and queries as the kernels read them, and arithmetic on hundreds of codes in an instruction.

Codes lie in *rows*, to read a few, and in *planes*, to read them all. A `query` is one of `query_words`: (3, words).
Counters are int64 (digits, words), laid out as planes are: row d holds binary digit d of every counter.
`block` is the flat array of all planes from the block's first word on, and `width` its length in words.
"""

from typing import Any

import numpy as np

from lookalike.search.engines.simd import VECTOR_WORDS, broadcast, kernel, load, popcount, prefetch, store, subroutine
from lookalike.search.rules import Rule
from lookalike.search.signatures import Codes

_CODES_AT_ONCE = 8192
_NO_WEIGHTS = np.empty((0, 2, 0), np.uint8)

BITS, LOW_WEIGHT, HIGH_WEIGHT = range(3)

GROUP_SIZE = 16
GROUP_DIGITS = 4  # the digits that a group's adders write, whatever the sum


def aligned_zeros(rows: int, columns: int) -> np.ndarray:
    """Words (int64) that start on a cache line, so that no vector straddles two."""
    words = np.zeros(rows * columns + VECTOR_WORDS, np.int64)
    start = -(words.ctypes.data // 8) % VECTOR_WORDS
    return words[start : start + rows * columns].reshape(rows, columns)


def read_only(array: np.ndarray) -> np.ndarray:
    """As those of a mapped file are. numba would compile a kernel once for each kind."""
    view = array.view()
    view.flags.writeable = False
    return view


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


def is_weighted(queries: Codes, rule: Rule) -> bool:
    return rule.scoring == "adaptive" and queries.bit_weights is not None


def query_words(queries: Codes, rule: Rule) -> np.ndarray:
    """int64 (Q, 3, words): each query's bits, and the low and the high bit of their weights."""
    weights = queries.bit_weights if rule.scoring == "adaptive" and queries.bit_weights is not None else _NO_WEIGHTS
    return _query_words(np.ascontiguousarray(queries.bits), np.ascontiguousarray(weights), queries.num_bits)


@kernel
def _query_words(bits: np.ndarray, weights: np.ndarray, num_bits: int) -> np.ndarray:
    words = np.zeros((len(bits), 3, (num_bits + 63) // 64), np.int64)
    for row in range(len(bits)):
        for byte in range(bits.shape[1]):
            used, word, shift = (1 << min(num_bits - 8 * byte, 8)) - 1, byte // 8, byte % 8 * 8
            words[row, BITS, word] |= (bits[row, byte] & used) << shift
            words[row, LOW_WEIGHT, word] |= (weights[row, 0, byte] & used if len(weights) else used) << shift
            words[row, HIGH_WEIGHT, word] |= (weights[row, 1, byte] & used if len(weights) else 0) << shift
    return words


@kernel
def total_weight(query: np.ndarray) -> int:
    """The greatest possible distance, and at least 1: H is 1 - distance / this."""
    total = 0
    for word in range(query.shape[1]):
        total += popcount(query[LOW_WEIGHT, word]) + 2 * popcount(query[HIGH_WEIGHT, word])
    return total + (total == 0)


@subroutine
def distance(rows: np.ndarray, position: int, query: np.ndarray) -> int:
    if query.shape[1] == 4:  # 256 bits, the default. As a constant, the loop is unrolled.
        return _distance(rows[position], query, 4)
    return _distance(rows[position], query, query.shape[1])


@subroutine
def _distance(code: np.ndarray, query: np.ndarray, num_words: int) -> int:
    total = 0
    for word in range(num_words):
        differing = code[word] ^ query[BITS, word]
        low, high = differing & query[LOW_WEIGHT, word], differing & query[HIGH_WEIGHT, word]
        total += popcount(low) + 2 * popcount(high)
    return total


@kernel
def look_up_distances(rows: np.ndarray, query: np.ndarray, table: np.ndarray, values: np.ndarray) -> None:
    """Set `values` (N,) to the entry of `table` at each code's distance."""
    for position in range(len(rows)):
        values[position] = table[np.uint64(distance(rows, position, query))]


@subroutine
def _add(first: Any, second: Any, third: Any) -> tuple[Any, Any]:
    """A carry-save adder: the sum of three one-bit numbers, as its low digit and its carry."""
    either = first ^ second
    return either ^ third, (first & second) | (either & third)


@subroutine
def _add_four(block: np.ndarray, starts: np.ndarray, word: int, flip: Any, ones: Any, twos: Any) -> Any:
    ones, first = _add(load(block, starts[0] + word) ^ flip, load(block, starts[1] + word) ^ flip, ones)
    ones, second = _add(load(block, starts[2] + word) ^ flip, load(block, starts[3] + word) ^ flip, ones)
    twos, carry = _add(first, second, twos)
    return ones, twos, carry


@subroutine
def add_group(counters: np.ndarray, block: np.ndarray, width: int, starts: np.ndarray, complement: bool) -> None:
    """Add the planes at the first 16 `starts`, or their complements, and meanwhile fetch the next 16."""
    num_digits, row = counters.shape
    flip = broadcast(-1 if complement else 0)
    for word in range(0, width, VECTOR_WORDS):
        for upcoming in range(GROUP_SIZE, 2 * GROUP_SIZE):
            prefetch(block, starts[upcoming] + word)
        ones, twos = load(counters, word), load(counters, row + word)
        fours, eights = load(counters, 2 * row + word), load(counters, 3 * row + word)
        ones, twos, first = _add_four(block, starts, word, flip, ones, twos)
        ones, twos, second = _add_four(block, starts[4:], word, flip, ones, twos)
        fours, first_half = _add(first, second, fours)
        ones, twos, first = _add_four(block, starts[8:], word, flip, ones, twos)
        ones, twos, second = _add_four(block, starts[12:], word, flip, ones, twos)
        fours, second_half = _add(first, second, fours)
        eights, carry = _add(first_half, second_half, eights)
        store(counters, word, ones)
        store(counters, row + word, twos)
        store(counters, 2 * row + word, fours)
        store(counters, 3 * row + word, eights)
        for digit in range(GROUP_DIGITS, num_digits):
            before = load(counters, digit * row + word)
            store(counters, digit * row + word, before ^ carry)
            carry = before & carry


@subroutine
def copy_plane(counters: np.ndarray, digit: int, block: np.ndarray, width: int, start: int, complement: int) -> None:
    for word in range(0, width, VECTOR_WORDS):
        prefetch(block, start + width + word)  # the next block's
        store(counters, digit * counters.shape[1] + word, load(block, start + word) ^ broadcast(-complement))


@subroutine
def below(counters: np.ndarray, word: int, limit: int) -> Any:
    """A vector with a bit set for each counter, from `word` on, that is less than `limit`."""
    num_digits, row = counters.shape
    at_least = broadcast(-1)
    for digit in range(num_digits):
        digits = load(counters, digit * row + word)
        at_least = at_least & digits if limit >> digit & 1 else at_least | digits
    return at_least ^ broadcast(-1)


@subroutine
def read_counter(counters: np.ndarray, word: int, bit: int) -> int:
    count = 0
    for digit in range(len(counters)):
        count |= (counters[digit, word] >> bit & 1) << digit
    return count
