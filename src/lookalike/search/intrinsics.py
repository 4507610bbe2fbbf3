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
_LLVM_VECTOR = ir.VectorType(ir.IntType(64), VECTOR_WORDS)


class _VectorType(types.Type):
    pass


_VECTOR = _VectorType("lookalike.vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: _VectorType) -> None:
        super().__init__(manager, vector_type, _LLVM_VECTOR)


def _address(context: Any, builder: Any, signature: Any, args: Any, pointee: ir.Type) -> Any:
    """A pointer to array[index], which are the first two arguments."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), pointee.as_pointer())


@intrinsic
def load(_: Any, words: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, _LLVM_VECTOR), align=8)

    return _VECTOR(words, types.intp), emit


@intrinsic
def store(_: Any, words: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, _LLVM_VECTOR), align=8)

    return types.void(words, types.intp, _VECTOR), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring array[index] into the cache. An index past the end is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, ir.IntType(8))
        function_type = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        read, keep_close, data = _INT32(0), _INT32(3), _INT32(1)
        builder.call(function, [address, read, keep_close, data])

    return types.void(array, types.intp), emit


@intrinsic
def broadcast(_: Any, word: Any) -> Any:
    """A vector with `word` in every place."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(_LLVM_VECTOR(None), args[0], _INT32(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_INT32, VECTOR_WORDS)(None))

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
