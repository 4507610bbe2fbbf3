"""A query's product with every cell's direction. Those are bytes, as reading them takes most of the time."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from lookalike.search.cells import STEP
from lookalike.search.engines.simd import address_of, call, intrinsic, kernel, pick


@kernel
def gates(
    coefficients: np.ndarray, directions: np.ndarray, scales: np.ndarray, mean_terms: np.ndarray, reach: float
) -> np.ndarray:
    """float64 (Q, cells): each query's score with the mean, plus `reach` times its closeness to each cell."""
    found, rounded = np.empty((len(coefficients), len(directions))), np.zeros(directions.shape[1], np.int16)
    most = min(2**24 // len(rounded), 2**15 - 1)  # so that a sum of products with bytes fits 32 bits
    for row, own in enumerate(coefficients):
        usual, greatest = 0.0, 1e-30
        for place, value in enumerate(own):
            usual, greatest = usual + value * mean_terms[place], max(greatest, abs(value))
        for place, value in enumerate(own):
            rounded[place] = np.rint(value * (most / greatest))
        weight = reach * greatest / most
        for cell in range(len(directions)):
            found[row, cell] = usual + weight * scales[cell] * _product(directions, cell * len(rounded), rounded)
    return found


@intrinsic
def _product(_: Any, directions: Any, index: Any, rounded: Any) -> Any:
    """Of `rounded` and as many bytes from directions[index] on. numba alone would use half of each register."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bytes_, shorts, ints = (ir.VectorType(ir.IntType(bits), STEP) for bits in (8, 16, 32))
        first, second = (
            address_of(context, builder, signature, args, bytes_),
            context.make_array(signature.args[2])(context, builder, args[2]),
        )
        total = cgutils.alloca_once_value(builder, ir.VectorType(ints.element, STEP // 2)(None))
        with cgutils.for_range(builder, builder.udiv(second.nitems, second.nitems.type(STEP))) as step:
            starts = first, builder.bitcast(second.data, shorts.as_pointer())
            factors = (builder.sext(builder.load(builder.gep(start, [step.index]), align=1), ints) for start in starts)
            products = builder.mul(*factors)
            pairs = builder.add(*(pick(builder, range(odd, STEP, 2), products) for odd in range(2)))
            builder.store(builder.add(builder.load(total), pairs), total)
        return call(builder, f"llvm.vector.reduce.add.v{STEP // 2}i32", ints.element, builder.load(total))

    return types.int32(directions, types.intp, rounded), emit
