"""Encoding a vector as a sum of centres, by a beam search (Babenko and Lempitsky, 2014). It needs no torch."""

import io
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Self

import numpy as np

from lookalike.search.engines.simd import kernel
from lookalike.search.signatures import NUM_CENTRES
from lookalike.threads import compute_threads, map_at_once

_VECTORS_PER_THREAD = 64  # fewer are done before a thread has woken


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
        products = vectors @ self.probes.reshape(-1, vectors.shape[1]).T
        threads = min(compute_threads(), len(vectors) // _VECTORS_PER_THREAD + 1)
        tables = *self._tables, np.ascontiguousarray(self.corrections)
        shares = np.array_split(products.reshape(len(vectors), len(self.centres), NUM_CENTRES), threads)
        return np.concatenate(map_at_once(lambda share: _search(share, *tables, beam), shares, threads))

    @cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray]:
        """For each part in turn, its probes' products with all earlier centres. And with its own."""
        flat = self.centres.reshape(-1, self.centres.shape[2])
        earlier = [flat[: part * NUM_CENTRES] @ probes.T for part, probes in enumerate(self.probes)]
        return np.concatenate(earlier), (self.probes * self.centres).sum(axis=2)


@dataclass(frozen=True, eq=False)
class Coder(BeamSearch):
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

    def to_bytes(self) -> bytes:
        np.savez(content := io.BytesIO(), **asdict(self))
        return content.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(**np.load(io.BytesIO(content)))


@kernel
def _search(
    products: np.ndarray, earlier: np.ndarray, own_costs: np.ndarray, corrections: np.ndarray, beam: int
) -> np.ndarray:
    """No remainder is ever formed: its products with a part's probes are the vector's, less its centres'."""
    count, num_parts, _ = products.shape
    best = np.empty((count, num_parts), np.uint8)
    codes, next_codes = np.empty((beam, num_parts), np.uint8), np.empty((beam, num_parts), np.uint8)
    costs, next_costs, choices = np.empty(beam, np.float32), np.empty(beam, np.float32), np.empty(beam, np.int64)
    remainder, corrected = np.empty(NUM_CENTRES, np.float32), np.empty(NUM_CENTRES, np.float32)
    for row in range(count):
        kept, costs[0] = 1, 0
        for part in range(num_parts):
            first, found, worst = NUM_CENTRES * part * (part - 1) // 2, 0, np.float32(np.inf)
            for parent in range(kept):
                for centre in range(NUM_CENTRES):
                    remainder[centre], corrected[centre] = products[row, part, centre], 0
                for before in range(part):
                    line = np.uint64(first + NUM_CENTRES * before + codes[parent, before])
                    for centre in range(NUM_CENTRES):
                        remainder[centre] -= earlier[line, centre]
                for other in range(NUM_CENTRES):
                    factor = remainder[other]
                    for centre in range(NUM_CENTRES):
                        corrected[centre] += factor * corrections[part, other, centre]
                so_far = costs[parent]
                for centre in range(NUM_CENTRES):
                    so_far += corrected[centre] * remainder[centre]
                for centre in range(NUM_CENTRES):
                    cost = so_far - remainder[centre] - remainder[centre] + own_costs[part, centre]
                    if cost < worst or found < beam:
                        place = min(found, beam - 1)
                        while place and next_costs[place - 1] > cost:
                            next_costs[place], choices[place] = next_costs[place - 1], choices[place - 1]
                            place -= 1
                        next_costs[place], choices[place] = cost, NUM_CENTRES * parent + centre
                        found = min(found + 1, beam)
                        worst = next_costs[found - 1]
            for place in range(found):
                for before in range(part):
                    next_codes[place, before] = codes[np.uint64(choices[place] // NUM_CENTRES), before]
                next_codes[place, part], costs[place] = choices[place] % NUM_CENTRES, next_costs[place]
            codes, next_codes, kept = next_codes, codes, found
        for part in range(num_parts):
            best[row, part] = codes[0, part]
    return best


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
