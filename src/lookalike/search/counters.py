"""Arithmetic on one counter for each code of a block, hundreds of them in an instruction.

Counters are int64 (digits, words), laid out as planes are: row d holds binary digit d of every counter.
`block` is the flat array of all planes from the block's first word on, and `width` its length in words.
"""

from typing import Any

import numpy as np

from lookalike.search.intrinsics import VECTOR_WORDS, broadcast, load, prefetch, store, subroutine

GROUP_SIZE = 16
GROUP_DIGITS = 4  # the digits that a group's adders write, whatever the sum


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
