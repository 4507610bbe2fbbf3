"""The machine operations that numba lacks, in LLVM. Only the look-up depends on the processor.

A *vector* is `VECTOR_WORDS` 64-bit words, with the operators &, | and ^. LLVM maps it onto whichever
registers the processor has. Indices count elements of a C-contiguous array as if it were flat, unchecked.

A *block* is `LANES` images. Its sums stop at their greatest value, and never wrap round. Its 16-bit *totals* lie side
by side: first those of its even images, then those of the odd ones.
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


def _can_cache() -> bool:
    """Not in a read-only install with no home. The kernels are then compiled in each process."""
    try:
        numba.njit(cache=True)(_can_cache)
    except RuntimeError:
        return False
    return True


_CACHES = _can_cache()

# Serial and without the GIL, to run in our own threads: numba's `parallel` does not survive a fork.
kernel: Decorator = numba.njit(nogil=True, cache=_CACHES, error_model="numpy")
# For functions that only kernels call, and that allocate nothing. Without wrappers for Python they compile
# sooner, and without `_nrt` they count no references to arrays, which takes atomic instructions.
subroutine: Decorator = numba.njit(  # type: ignore[call-overload]
    error_model="numpy", forceinline=True, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True
)
# For sums of floats whose order does not matter, which can then be taken several at a time.
in_any_order: Decorator = numba.njit(  # type: ignore[call-overload]
    fastmath={"reassoc", "contract"}, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True
)
# Takes a typing context and the arguments' types, and returns a signature and a function that emits LLVM.
intrinsic: Decorator = extending.intrinsic

_INT32 = ir.IntType(32)

LEAST_HALF = 2.0**-24  # every float16 is a whole number of these
LANES = 128
GROUP_COLUMNS = 4  # whose eight tables of 16 bytes fill one vector, and whose look-ups are summed in one byte
MAX_BYTE = 2**8 - 1
MAX_TOTAL = 2**16 - 1
# A processor's feature, its instruction that looks bytes up in a table, and how many it takes at once.
_SHUFFLES = (
    ("+avx512vbmi", "llvm.x86.avx512.permvar.qi.512", 64),
    ("+avx512bw", "llvm.x86.avx512.pshuf.b.512", 64),
    ("+avx2", "llvm.x86.avx2.pshuf.b", 32),
)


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


@numba.njit("int64[:, ::1](int64, int64, int64)", nogil=True, cache=_CACHES)
def filled(rows: int, columns: int, value: int) -> np.ndarray:
    """`np.full` for kernels, compiled once and not for each constant that it is called with."""
    return np.full((rows, columns), value)


@subroutine
def lowest_set_bit(word: int) -> int:
    return popcount(~word & (word - 1))


@subroutine
def half_value(half: int) -> float:
    """The value of a float16's bits. numba has no such type."""
    bits: Any = np.int64(half)
    exponent, sign = bits >> 10 & 31, 1 - 2 * (bits >> 15)
    return sign * ((bits & 1023 | min(exponent, 1) << 10) << max(exponent - 1, 0)) * LEAST_HALF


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

_BYTES = VectorType(8, LANES)
_HALF_BLOCK = ir.VectorType(ir.IntType(16), LANES // 2)


def pick(builder: Any, lanes: Any, first: Any, second: Any = None) -> Any:
    mask = ir.VectorType(ir.IntType(32), len(lanes))(list(lanes))
    return builder.shuffle_vector(first, second or first, mask)


def _look_up(context: Any, builder: Any, table: Any, indices: Any) -> Any:
    """The entries of a table of 16 at the low halves of `indices`."""
    features = context.codegen().magic_tuple()[2].split(",")  # these are part of the key of numba's cache
    name, width = next(((name, width) for feature, name, width in _SHUFFLES if feature in features), ("", 16))
    table = pick(builder, [lane % 16 for lane in range(width)], table)
    if "permvar" not in name:  # which reads six bits, and finds the table in all four places
        indices = builder.and_(indices, indices.type(15))
    pieces = [pick(builder, range(start, start + width), indices) for start in range(0, LANES, width)]
    pieces = [call(builder, name, some.type, table, some) if name else _gather(builder, table, some) for some in pieces]
    while len(pieces) > 1:
        lanes = range(2 * pieces[0].type.count)
        pieces = [pick(builder, lanes, *pair) for pair in zip(pieces[::2], pieces[1::2], strict=True)]
    return pieces[0]


def _gather(builder: Any, table: Any, indices: Any) -> Any:
    """The portable look-up, written a lane at a time. LLVM turns it into one instruction where it knows of one."""
    found = table.type(None)
    for lane in map(ir.IntType(32), range(16)):
        entry = builder.extract_element(table, builder.extract_element(indices, lane))
        found = builder.insert_element(found, entry, lane)
    return found


def _apply(builder: Any, operation: str, first: Any, second: Any) -> Any:
    return call(builder, f"llvm.{operation}.v{first.type.count}{first.type.element}", first.type, first, second)


def _at_most(builder: Any, totals: Any, limit: Any) -> Any:
    flags = builder.icmp_unsigned("<=", totals, repeat(builder, limit, totals.type.count))
    return builder.bitcast(flags, ir.IntType(totals.type.count))


@intrinsic
def load_bytes(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(address_of(context, builder, signature, args, _BYTES.llvm), align=1)

    return _BYTES(array, types.intp), emit


@intrinsic
def sum_look_ups(_: Any, codes: Any, index: Any, offsets: Any, tables: Any) -> Any:
    """For the block at codes[index + offset] of each of a group's columns, the sum of both halves' entries."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first, sums = address_of(context, builder, signature, args, ir.IntType(8)), []
        for column in range(GROUP_COLUMNS):
            address = builder.gep(first, [builder.extract_value(args[2], column)])
            pairs = builder.load(builder.bitcast(address, _HALF_BLOCK.as_pointer()), align=1)
            for half in range(2):
                table = pick(builder, range(32 * column + 16 * half, 32 * column + 16 * half + 16), args[3])
                indices = builder.bitcast(builder.lshr(pairs, _HALF_BLOCK(4 * half)), _BYTES.llvm)
                sums.append(_look_up(context, builder, table, indices))
        while len(sums) > 1:  # in pairs, so that few wait for each other
            sums = [_apply(builder, "uadd.sat", *pair) for pair in zip(sums[::2], sums[1::2], strict=True)]
        return sums[0]

    return _BYTES(codes, types.intp, offsets, _BYTES), emit


@intrinsic
def add_to_totals(_: Any, totals: Any, index: Any, sums: Any, worth: Any, limit: Any) -> Any:
    """Add `sums` times `worth` to the block at totals[index], and tell whether any total is still at most `limit`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = address_of(context, builder, signature, args, _HALF_BLOCK)
        pairs = builder.bitcast(args[2], _HALF_BLOCK)
        halves = [builder.and_(pairs, _HALF_BLOCK(MAX_BYTE)), builder.lshr(pairs, _HALF_BLOCK(8))]
        for half in range(2):
            address = builder.gep(first, [ir.IntType(32)(half)])
            halves[half] = _apply(
                builder,
                "uadd.sat",
                builder.load(address, align=2),
                builder.mul(halves[half], repeat(builder, args[3], LANES // 2)),
            )
            builder.store(halves[half], address, align=2)
        least = _apply(builder, "umin", *halves)
        least = _apply(builder, "umin", pick(builder, range(32), least), pick(builder, range(32, 64), least))
        flags = _at_most(builder, least, args[4])
        return builder.icmp_unsigned("!=", flags, flags.type(0))

    return types.boolean(totals, types.intp, _BYTES, types.uint16, types.uint16), emit


@intrinsic
def at_most(_: Any, totals: Any, index: Any, limit: Any) -> Any:
    """A word with a bit set for each of the 64 totals from totals[index] on that is at most `limit`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        some = builder.load(address_of(context, builder, signature, args, _HALF_BLOCK), align=2)
        return _at_most(builder, some, args[2])

    return types.int64(totals, types.intp, types.uint16), emit
