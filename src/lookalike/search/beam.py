"""Encoding a vector as a sum of centres, by a beam search (Babenko and Lempitsky, 2014). It needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from lookalike.search.archives import Archived
from lookalike.search.engines.selection import fill_keys, next_key
from lookalike.search.engines.simd import VECTOR_WORDS, intrinsic, kernel, load, store, subroutine
from lookalike.search.signatures import NUM_CENTRES
from lookalike.threads import compute_threads, map_at_once

_VECTORS_PER_THREAD = 64  # fewer are done before a thread has woken
_ROW, _PLACES = (ir.VectorType(kind, NUM_CENTRES) for kind in (ir.FloatType(), ir.IntType(32)))


@dataclass(frozen=True, eq=False)
class BeamSearch:
    """The arrays are float32. `additive.look_ahead` makes the last two.

    Attributes:
        centres: (parts, 16, dim).
        probes: (parts, 16, dim).
        corrections: (parts, 16, 16).
    """

    centres: np.ndarray
    probes: np.ndarray
    corrections: np.ndarray

    def codes(self, vectors: np.ndarray, beam: int) -> np.ndarray:
        """uint8 (count, parts), for (count, dim) vectors. After each part, the `beam` best partial codes are kept."""
        products = (vectors @ self.probes.reshape(-1, vectors.shape[1]).T).astype(np.float32, copy=False)
        threads = min(compute_threads(), len(vectors) // _VECTORS_PER_THREAD + 1)
        tables = [np.ascontiguousarray(table, np.float32) for table in (*self._tables, self.corrections)]
        shares = np.array_split(products.reshape(len(vectors), len(self.centres), NUM_CENTRES), threads)
        return np.concatenate(map_at_once(lambda share: _search(share, *tables, beam), shares, threads))

    @cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray]:
        """For each part in turn, its probes' products with all earlier centres. And with its own."""
        flat = self.centres.reshape(-1, self.centres.shape[2])
        earlier = [flat[: part * NUM_CENTRES] @ probes.T for part, probes in enumerate(self.probes)]
        return np.concatenate(earlier), (self.probes * self.centres).sum(axis=2)


@dataclass(frozen=True, eq=False)
class Coder(BeamSearch, Archived):
    """All that an `AdditiveQuantiser` needs to encode. Its attributes are that class's."""

    mean: np.ndarray
    axes: np.ndarray
    coded_shares: np.ndarray
    lengths: np.ndarray
    beam: int

    def targets(self, embeddings: np.ndarray) -> np.ndarray:
        """The vectors to encode, scaled so that each decodes to a length of about 1."""
        projected = (embeddings - self.mean) @ self.axes.T
        return projected / np.sqrt(np.square(projected) @ self.coded_shares).clip(1e-12)[:, None]

    def encode(self, embeddings: np.ndarray) -> np.ndarray:
        """uint8 (count, parts + 1). The last part holds the length of the others' sum."""
        codes = self.codes(self.targets(embeddings), int(self.beam))
        lengths = _lengths(codes, np.ascontiguousarray(self.centres))
        return np.column_stack([codes, np.abs(lengths[:, None] - self.lengths).argmin(axis=1).astype(np.uint8)])


@intrinsic
def _extend(
    _: Any, products: Any, earlier: Any, corrections: Any, own: Any, code: Any, count: Any, cost: Any, out: Any
) -> Any:
    """Fills `out` with the cost of a `code` of `count` parts and each next centre, with all 16 in one vector.

    With r as the `products` less the code's rows of `earlier`, that is `cost` + r `corrections` r - 2 r + `own`.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        products, earlier, corrections, own, code, out = (
            context.make_array(signature.args[at])(context, builder, args[at]).data for at in (0, 1, 2, 3, 4, 7)
        )

        def row(array: Any, number: Any = None) -> Any:
            rows = builder.bitcast(array, _ROW.as_pointer())
            return builder.load(rows if number is None else builder.gep(rows, [number]), align=4)

        def shuffled(vector: Any, places: Sequence[int]) -> Any:
            return builder.shuffle_vector(vector, vector, ir.Constant(_PLACES, list(places)))

        total = cgutils.alloca_once_value(builder, row(products))
        with cgutils.for_range(builder, args[5]) as part:
            centre = builder.zext(builder.load(builder.gep(code, [part.index])), part.index.type)
            number = builder.add(builder.mul(part.index, part.index.type(NUM_CENTRES)), centre)
            builder.store(builder.fsub(builder.load(total), row(earlier, number)), total)
        rest = builder.load(total)
        terms = [
            builder.fmul(shuffled(rest, [at] * NUM_CENTRES), row(corrections, ir.IntType(64)(at)))
            for at in range(NUM_CENTRES)
        ]
        while len(terms) > 1:
            terms = list(map(builder.fadd, terms[::2], terms[1::2]))
        square = builder.fmul(terms[0], rest)
        for step in (8, 4, 2, 1):  # after which every lane holds the sum of all
            square = builder.fadd(square, shuffled(square, [at ^ step for at in range(NUM_CENTRES)]))
        cost = shuffled(builder.insert_element(rest, args[6], ir.IntType(32)(0)), [0] * NUM_CENTRES)
        costs = builder.fadd(builder.fadd(cost, square), builder.fsub(row(own), builder.fadd(rest, rest)))
        builder.store(costs, builder.bitcast(out, _ROW.as_pointer()), align=4)

    return types.void(products, earlier, corrections, own, code, types.intp, types.float32, out), emit


@kernel
def _search(
    products: np.ndarray, earlier: np.ndarray, own_costs: np.ndarray, corrections: np.ndarray, beam: int
) -> np.ndarray:
    """No remainder is ever formed: its products with a part's probes are the vector's, less its centres'."""
    count, num_parts, _ = products.shape
    codes = np.empty((2, beam, num_parts + -num_parts % (8 * VECTOR_WORDS)), np.uint8)
    best, costs = np.empty((count, num_parts), np.uint8), np.empty(beam, np.float32)
    extended, keys = np.empty(beam * NUM_CENTRES, np.float32), np.empty(beam * NUM_CENTRES, np.uint32)
    for row in range(count):
        kept, costs[0] = 1, 0
        for part in range(num_parts):
            tables = products[row, part], earlier[NUM_CENTRES * part * (part - 1) // 2 :], corrections[part]
            parents, children = codes[part & 1], codes[~part & 1]
            _extend_all(*tables, own_costs[part], parents, part, costs[:kept], extended)
            kept = _keep_cheapest(extended[: kept * NUM_CENTRES], keys, parents, part, children, costs)
        for part in range(num_parts):
            best[row, part] = codes[num_parts & 1, 0, part]
    return best


@subroutine
def _extend_all(
    products: np.ndarray,
    earlier: np.ndarray,
    corrections: np.ndarray,
    own: np.ndarray,
    parents: np.ndarray,
    part: int,
    costs: np.ndarray,
    extended: np.ndarray,
) -> None:
    for parent in range(len(costs)):
        out = extended[parent * NUM_CENTRES :]
        _extend(products, earlier, corrections, own, parents[parent], part, costs[parent], out)


@subroutine
def _keep_cheapest(
    extended: np.ndarray, keys: np.ndarray, parents: np.ndarray, part: int, children: np.ndarray, costs: np.ndarray
) -> int:
    """Fills `children` and `costs` with the cheapest extensions of the `parents`, in order. Returns their number."""
    kept, mask, key = min(len(extended), len(children)), fill_keys(extended, 1.0, keys), -1
    for child in range(kept):
        key = next_key(keys[: len(extended)], key)
        choice = np.uint64(key & mask)
        for byte in range(0, part, 8 * VECTOR_WORDS):
            store(children[child], byte, load(parents[choice // np.uint64(NUM_CENTRES)], byte))
        children[child, part], costs[child] = choice % np.uint64(NUM_CENTRES), extended[choice]
    return kept


@kernel
def _lengths(codes: np.ndarray, centres: np.ndarray) -> np.ndarray:
    lengths, total = np.zeros(len(codes), np.float32), np.empty(centres.shape[2], np.float32)
    for row in range(len(codes)):
        total[:] = 0
        for part in range(codes.shape[1]):
            centre = centres[part, codes[row, part]]
            for axis in range(len(total)):
                total[axis] += centre[axis]
        for value in total:
            lengths[row] += value * value
    return np.sqrt(lengths)
