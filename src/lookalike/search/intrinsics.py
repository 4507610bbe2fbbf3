"""The few machine operations that numba lacks, in portable LLVM.

A *vector* is `VECTOR_WORDS` 64-bit words, with the operators &, | and ^. LLVM maps it onto whichever
registers the processor has. Indices count elements of a C-contiguous array as if it were flat, unchecked.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

VECTOR_WORDS = 8  # one cache line

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

# Serial and without the GIL, to run in our own threads: numba's `parallel` does not survive a fork.
kernel: Decorator = numba.njit(nogil=True, cache=True, error_model="numpy")
# For functions that only kernels call, and that allocate nothing. Without wrappers for Python they compile
# sooner, and without `_nrt` they count no references to arrays, which takes atomic instructions.
subroutine: Decorator = numba.njit(  # type: ignore[call-overload]
    error_model="numpy", forceinline=True, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True
)
# Takes a typing context and the arguments' types, and returns a signature and a function that emits LLVM.
intrinsic: Decorator = extending.intrinsic

_INT32 = ir.IntType(32)


class VectorType(types.Type):
    """Tells numba of an LLVM vector of `count` integers."""

    def __init__(self, bits: int, count: int) -> None:
        super().__init__(f"lookalike.vector<{count} x i{bits}>")
        self.llvm = ir.VectorType(ir.IntType(bits), count)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: VectorType) -> None:
        super().__init__(manager, vector_type, vector_type.llvm)


_VECTOR = VectorType(64, VECTOR_WORDS)


def address_of(context: Any, builder: Any, signature: Any, args: Any, pointee: ir.Type) -> Any:
    """A pointer to array[index], which are the first two arguments."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), pointee.as_pointer())


def repeat(builder: Any, value: Any, count: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, count)(None), value, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, count)(None))


def call(builder: Any, name: str, result: ir.Type, *args: Any) -> Any:
    """Emit a call to one of LLVM's own functions."""
    function_type = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), args)


@intrinsic
def load(_: Any, words: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(address_of(context, builder, signature, args, _VECTOR.llvm), align=8)

    return _VECTOR(words, types.intp), emit


@intrinsic
def store(_: Any, words: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], address_of(context, builder, signature, args, _VECTOR.llvm), align=8)

    return types.void(words, types.intp, _VECTOR), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring array[index] into the cache. An index past the end is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = address_of(context, builder, signature, args, ir.IntType(8))
        read, keep_close, data = _INT32(0), _INT32(3), _INT32(1)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, keep_close, data)

    return types.void(array, types.intp), emit


@intrinsic
def broadcast(_: Any, word: Any) -> Any:
    """A vector with `word` in every place."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return repeat(builder, args[0], VECTOR_WORDS)

    return _VECTOR(types.int64), emit


@intrinsic
def any_set(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide = ir.IntType(64 * VECTOR_WORDS)
        return builder.icmp_unsigned("!=", builder.bitcast(args[0], wide), wide(0))

    return types.boolean(_VECTOR), emit


@intrinsic
def popcount(_: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ctpop(args[0])


@numba.njit("int64[:, ::1](int64, int64, int64)", nogil=True, cache=True)
def filled(rows: int, columns: int, value: int) -> np.ndarray:
    """`np.full` for kernels, compiled once and not for each constant that it is called with."""
    return np.full((rows, columns), value)


@subroutine
def lowest_set_bit(word: int) -> int:
    return popcount(~word & (word - 1))


def _define_operator(python_operator: Callable[[Any, Any], Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        return _VECTOR(_VECTOR, _VECTOR), lambda _, builder, __, args: getattr(builder, instruction)(*args)

    @overload(python_operator, strict=False)
    def choose(left: Any, right: Any) -> Any:
        return (lambda left, right: apply(left, right)) if left == right == _VECTOR else None


_define_operator(operator.and_, "and_")
_define_operator(operator.or_, "or_")
_define_operator(operator.xor, "xor")
