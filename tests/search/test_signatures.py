from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_equal

from lookalike.search import Codes, Descriptors, concatenate


def hdsh_codes(size):
    rng = np.random.default_rng(0)
    return Codes.from_margins(
        rng.normal(size=(size, 12)),
        weighted=True,
        classes=np.tile(np.arange(4), (size, 1)),
        probabilities=rng.dirichlet([1] * 4, size),
        confidence=rng.random(size),
    )


def test_bits_are_packed_lowest_first_and_padded_with_zeros():
    margins = np.array([[1, 0, -1, 2, 0, 0, 0, 0, 0, 3, 0, 1]])
    assert Codes.from_margins(margins).bits.tolist() == [[0b1001, 0b1010]]


def test_weights_follow_the_margins():
    codes = Codes.from_margins(np.array([[0.1, -0.4, 0.6, -0.9], [0, 0, 0, 0]]), weighted=True)
    low, high = np.unpackbits(codes.bit_weights, axis=-1, count=4, bitorder="little").transpose(1, 0, 2)
    assert (low + 2 * high).tolist() == [[0, 1, 2, 3], [3, 3, 3, 3]]


@pytest.mark.parametrize("size", [0, 3])
def test_only_stored_fields_count(size):
    codes = hdsh_codes(size)
    assert list(codes.stored().arrays()) == ["bits", "classes", "probabilities"]
    assert codes.bytes_per_image == 2 + 4 * (2 + 2)
    assert Descriptors(np.zeros((size, 5), np.float32)).bytes_per_image == 20


@pytest.mark.parametrize("whole", [hdsh_codes(5), Descriptors(np.eye(5, dtype=np.float32))])
def test_parts_join_to_the_whole(whole):
    joined = concatenate([whole[:2], whole[[]], whole[np.array([2, 3])], whole[np.arange(5) == 4]])
    assert len(joined) == 5
    assert_equal(joined.arrays(), whole.arrays())


def test_unlike_parts_do_not_join():
    with pytest.raises(ValueError, match="different fields"):
        concatenate([hdsh_codes(1).stored(), hdsh_codes(1)])


@pytest.mark.parametrize(
    "change",
    [
        {"num_bits": 17},
        {"bits": np.zeros((3, 2), np.int64)},
        {"classes": None},
        {"probabilities": np.zeros((3, 3), np.float16)},
        {"confidence": np.zeros(2, np.float32)},
    ],
)
def test_arrays_that_do_not_fit_are_refused(change):
    with pytest.raises(ValueError, match="must"):
        replace(hdsh_codes(3), **change)
