"""Every way to look bytes up that this processor can run gives NumPy's sums."""

import numba
import numpy as np
import pytest
from llvmlite.binding import get_host_cpu_features
from numpy.testing import assert_array_equal

from lookalike.search.engines import simd as lanes
from lookalike.search.engines.simd import LANES, add_to_totals, load_bytes, sum_look_ups


@pytest.mark.parametrize("shuffles", [(), *([each] for each in lanes._SHUFFLES)], ids=str)
def test_sums_of_look_ups(monkeypatch, shuffles):
    if shuffles and shuffles[0][0] not in get_host_cpu_features().flatten().split(","):
        pytest.skip("this processor lacks the instruction")
    monkeypatch.setattr(lanes, "_SHUFFLES", shuffles)

    @numba.njit
    def add(codes, tables, totals, limit):
        sums = sum_look_ups(codes, 0, (0, LANES, 2 * LANES, 3 * LANES), load_bytes(tables, 0))
        return add_to_totals(totals, 0, sums, 3, limit)

    rng = np.random.default_rng(0)
    codes, tables = (
        rng.integers(256, size=(4, LANES), dtype=np.uint8),
        rng.integers(60, size=(4, 2, 16), dtype=np.uint8),
    )
    column, before = np.arange(4)[:, None], rng.choice([0, 65400], LANES)
    sums = (tables[column, 0, codes & 15] + tables[column, 1, codes >> 4]).sum(axis=0, dtype=int)
    assert sums.min() < 255 < sums.max()
    expected = np.minimum(before + 3 * np.minimum(sums, 255).reshape(-1, 2).T.ravel(), 65535)
    for limit, stays in ((expected.min(), True), (expected.min() - 1, False)):
        totals = before.astype(np.uint16)
        assert add(codes, tables, totals, limit) == stays
        assert_array_equal(totals, expected)
