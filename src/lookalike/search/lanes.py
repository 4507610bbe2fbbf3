"""Look-ups and sums for a *block* of `LANES` images at once, in LLVM. Only the look-up depends on the processor.

All sums stop at their greatest value, and never wrap round. A block's 16-bit *totals* lie side by side:
first those of its even images, then those of the odd ones.
"""

from typing import Any

from llvmlite import ir
from numba import types

from lookalike.search.intrinsics import VectorType, address_of, call, intrinsic, repeat

LANES = 128
GROUP_COLUMNS = 4  # whose eight tables of 16 bytes fill one vector, and whose look-ups are summed in one byte
MAX_BYTE = 2**8 - 1
MAX_TOTAL = 2**16 - 1

_BYTES = VectorType(8, LANES)
_HALF_BLOCK = ir.VectorType(ir.IntType(16), LANES // 2)
# A processor's feature, its instruction that looks bytes up in a table, and how many it takes at once.
_SHUFFLES = (
    ("+avx512vbmi", "llvm.x86.avx512.permvar.qi.512", 64),
    ("+avx512bw", "llvm.x86.avx512.pshuf.b.512", 64),
    ("+avx2", "llvm.x86.avx2.pshuf.b", 32),
)


def _pick(builder: Any, lanes: Any, first: Any, second: Any = None) -> Any:
    mask = ir.VectorType(ir.IntType(32), len(lanes))(list(lanes))
    return builder.shuffle_vector(first, second or first, mask)


def _look_up(context: Any, builder: Any, table: Any, indices: Any) -> Any:
    """The entries of a table of 16 at the low halves of `indices`."""
    features = context.codegen().magic_tuple()[2].split(",")  # these are part of the key of numba's cache
    name, width = next(((name, width) for feature, name, width in _SHUFFLES if feature in features), ("", 16))
    table = _pick(builder, [lane % 16 for lane in range(width)], table)
    if "permvar" not in name:  # which reads six bits, and finds the table in all four places
        indices = builder.and_(indices, indices.type(15))
    pieces = [_pick(builder, range(start, start + width), indices) for start in range(0, LANES, width)]
    pieces = [call(builder, name, some.type, table, some) if name else _gather(builder, table, some) for some in pieces]
    while len(pieces) > 1:
        lanes = range(2 * pieces[0].type.count)
        pieces = [_pick(builder, lanes, *pair) for pair in zip(pieces[::2], pieces[1::2], strict=True)]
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
        first, sums = address_of(context, builder, signature, args, ir.IntType(8)), _BYTES.llvm(None)
        for column in range(GROUP_COLUMNS):
            address = builder.gep(first, [builder.extract_value(args[2], column)])
            pairs = builder.load(builder.bitcast(address, _HALF_BLOCK.as_pointer()), align=1)
            for half in range(2):
                table = _pick(builder, range(32 * column + 16 * half, 32 * column + 16 * half + 16), args[3])
                indices = builder.bitcast(builder.lshr(pairs, _HALF_BLOCK(4 * half)), _BYTES.llvm)
                sums = _apply(builder, "uadd.sat", sums, _look_up(context, builder, table, indices))
        return sums

    return _BYTES(codes, types.intp, offsets, _BYTES), emit


@intrinsic
def add_to_totals(_: Any, totals: Any, index: Any, sums: Any, limit: Any) -> Any:
    """Add `sums` to the block at totals[index], and tell whether any of its totals is still at most `limit`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = address_of(context, builder, signature, args, _HALF_BLOCK)
        pairs = builder.bitcast(args[2], _HALF_BLOCK)
        halves = [builder.and_(pairs, _HALF_BLOCK(MAX_BYTE)), builder.lshr(pairs, _HALF_BLOCK(8))]
        for half in range(2):
            address = builder.gep(first, [ir.IntType(32)(half)])
            halves[half] = _apply(builder, "uadd.sat", builder.load(address, align=2), halves[half])
            builder.store(halves[half], address, align=2)
        least = _apply(builder, "umin", *halves)
        least = _apply(builder, "umin", _pick(builder, range(32), least), _pick(builder, range(32, 64), least))
        flags = _at_most(builder, least, args[3])
        return builder.icmp_unsigned("!=", flags, flags.type(0))

    return types.boolean(totals, types.intp, _BYTES, types.uint16), emit


@intrinsic
def at_most(_: Any, totals: Any, index: Any, limit: Any) -> Any:
    """A word with a bit set for each of the 64 totals from totals[index] on that is at most `limit`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        some = builder.load(address_of(context, builder, signature, args, _HALF_BLOCK), align=2)
        return _at_most(builder, some, args[2])

    return types.int64(totals, types.intp, types.uint16), emit
