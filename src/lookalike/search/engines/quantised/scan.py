"""The k best images for each query, from one pass over the columns.

Bounds rule out nearly every image. The few that remain get their exact score: from their codes, or from their floats.
"""

from typing import NamedTuple

import numpy as np

from lookalike.search.engines.quantised.bounds import Bounds, fill_bounds
from lookalike.search.engines.quantised.columns import (
    PADDING,
    Columns,
    class_term,
    exact_sum,
    greatest_class_term,
)
from lookalike.search.engines.quantised.floats import LEEWAY, SPAN, Floats, ask_for, exact_score, least_sum
from lookalike.search.engines.quantised.sifting import TILE, Tile, sift
from lookalike.search.engines.selection import Selection, fill_keys, keep_best, next_key
from lookalike.search.engines.simd import (
    GROUP_COLUMNS,
    LANES,
    LEAST_HALF,
    MAX_TOTAL,
    at_most,
    filled,
    kernel,
    lowest_set_bit,
    prefetch,
    subroutine,
)
from lookalike.search.signatures import NUM_CENTRES

_FIRST_TILE = 2  # blocks. Until k images are found, nothing can be ruled out.
_FLOATS_AHEAD = 3  # rows that are being fetched while one is scored


class Pass(NamedTuple):
    """A search for the best `k` images. A trial only estimates scores.

    Attributes:
        spans: int64 (spans, 2), the first block of each and the one after its last.
        gates: float64 (spans,). The highest are read first. The pass ends at one that is below the first query's k-th
            score so far.
        allowed: bool (N,), by position. If it is empty, every image is.
    """

    columns: Columns
    spans: np.ndarray
    gates: np.ndarray
    allowed: np.ndarray
    k: int
    is_trial: np.bool_  # numba would take True and False for two types


class Queries(NamedTuple):
    entries: np.ndarray  # as `exact_sum` takes them
    weights: np.ndarray
    bounds: Bounds
    floats: Floats


class Found(NamedTuple):
    """For each query, `counts` images that reach its floor, in no order."""

    positions: np.ndarray
    scores: np.ndarray
    counts: np.ndarray
    floors: np.ndarray


@kernel
def scan(
    sample: tuple,
    rank: int,
    columns: tuple,
    spans: np.ndarray,
    gates: np.ndarray,
    allowed: np.ndarray,
    k: int,
    tables: np.ndarray,
    weights: np.ndarray,
    floats: tuple,
) -> tuple[np.ndarray, np.ndarray]:
    """The positions and scores of the best `k`, of those that reach the `sample`'s at `rank`. Other places hold -1.

    One kernel does it all, as a scan drives NumPy out of the cache, and every call to it is then slow.

    Args:
        sample: `Columns` as a plain tuple, which numba takes in much faster. So are `columns` and `floats`.
        rank: at 0, every image counts.
        tables: float64 (Q, parts, 16).
        weights: float64 (Q, classes). Where the first byte stands for the class, it is filled here.
    """
    few, whole = Columns(*sample), filled(1, 2, 0)
    whole[0, 1] = len(few.blocks)
    trial = Pass(few, whole, gates[:1], allowed, rank, np.bool_(True))
    main = Pass(Columns(*columns), spans, gates, allowed, k, np.bool_(False))
    count, width, room, vectors = len(tables), main.columns.shape[0], 2 * max(rank, k), Floats(*floats)
    steps = width + -width % GROUP_COLUMNS
    bounds = Bounds(
        filled(count, steps, 0),
        np.empty((count, steps, 2 * NUM_CENTRES), np.uint8),
        filled(count, steps // GROUP_COLUMNS, 0),
        np.empty(count),
        np.empty(count),
        np.empty(count),
        np.empty((count, steps // GROUP_COLUMNS)),
    )
    found = Found(filled(count, room, -1), np.empty((count, room)), np.empty(count, np.int64), np.empty(count))
    selection = Selection(np.empty(room, np.int64), np.empty(room), np.empty(2 * room + 1, np.int64))
    totals, scratch = np.empty((TILE + 1) * LANES, np.uint16), np.empty(2 * tables.shape[1])
    aligned = totals[-np.int64(totals.ctypes.data) % 64 // 2 :]
    lists = np.empty(TILE, np.int64), np.empty(TILE, np.int64), np.empty(TILE * LANES, np.int64)
    tile = Tile(*lists, np.empty(TILE), np.empty(TILE, np.uint16), aligned)
    class_parts, exact_parts = tables.shape[1] - 2 * width, 0 if len(vectors.vectors) else 2 * width
    entries = filled(count, NUM_CENTRES * exact_parts, 0)
    keys = np.empty(max(width, len(gates)), np.uint32)
    for row in range(count):
        found.floors[row], leeway = -np.inf, vectors.numbers[row, LEEWAY] if len(vectors.vectors) else np.inf
        fill_bounds(bounds, row, tables[row, class_parts:], leeway, scratch, keys)
        for part in range(exact_parts):
            for centre in range(NUM_CENTRES):
                entry = tables[row, np.uint64(class_parts + part), centre]
                entries[row, NUM_CENTRES * part + centre] = entry / LEAST_HALF
        for byte in range(NUM_CENTRES**2 if class_parts else 0):
            weights[row, byte] = tables[row, 0, byte & 15] + tables[row, 1, byte >> 4]
    for each in (trial, main):
        if each.k:
            _search(each, Queries(entries, weights, bounds, vectors), tile, found, selection, keys[: len(each.gates)])
    positions, scores = filled(count, k, -1), np.empty((count, k))
    for row in range(count):
        for place in range(k):
            scores[row, place] = -np.inf
        for place in range(found.counts[row]):
            positions[row, place], scores[row, place] = found.positions[row, place], found.scores[row, place]
    return positions, scores


@subroutine
def _search(job: Pass, queries: Queries, tile: Tile, found: Found, selection: Selection, keys: np.ndarray) -> None:
    """The queries take turns on each tile, so that only the first must fetch its codes from memory."""
    for row in range(len(found.counts)):
        found.counts[row] = 0
    mask, key, spans_left = fill_keys(job.gates, -1.0, keys), -1, len(job.spans)
    block, stop, most, is_done = 0, 0, _FIRST_TILE, False
    while not is_done:
        size = 0
        while size < most and not is_done:
            if block == stop and spans_left:
                key, spans_left = next_key(keys, key), spans_left - 1
                block, stop = job.spans[key & mask, 0], job.spans[key & mask, 1]
            elif block == stop or job.gates[key & mask] < found.floors[0]:
                is_done = True
            else:
                tile.blocks[size], size, block = block, size + 1, block + 1
        for row in range(len(found.counts)):
            count = _sift_tile(job, queries, row, tile, size, found.floors[row])
            num_left = _list_survivors(job, queries.floats, tile, count)
            _collect(job, queries, row, tile, num_left, found, selection)
            if found.counts[row] > job.k or (is_done and found.counts[row]):
                _keep_best(found, row, job.k, selection)
        most = min(2 * most, TILE)


@subroutine
def _keep_best(found: Found, row: int, k: int, selection: Selection) -> None:
    found.counts[row] = keep_best(found.positions[row], found.scores[row], found.counts[row], k, selection)
    if found.counts[row] == k:
        found.floors[row] = found.scores[row, k - 1]


@subroutine
def _sift_tile(job: Pass, queries: Queries, row: int, tile: Tile, size: int, floor: float) -> int:
    """Rules out the tile's blocks in which no image can reach `floor`. Returns how many are left."""
    columns, bounds, count = job.columns, queries.bounds, 0
    for place in range(size):
        block = tile.blocks[place]
        tile.ceilings[place] = bounds.best_sums[row] + greatest_class_term(columns, block, queries.weights[row])
        limit = _limit(job, queries, row, tile.ceilings[place], floor, columns.blocks[block, 3])
        tile.limits[place], tile.live[count] = limit, place
        count += limit >= 0
    return sift(columns, bounds, row, tile, count, size if len(job.spans) == 1 else 0)


@subroutine
def _list_survivors(job: Pass, floats: Floats, tile: Tile, count: int) -> int:
    """Lists the images that have lasted in the `count` live blocks, by their places in the totals."""
    num_left = 0
    for place in tile.live[:count]:
        for odd in range(2):
            start = place * LANES + odd * LANES // 2
            left = at_most(tile.totals, start, tile.limits[np.uint64(place)])
            while left:
                tile.survivors[np.uint64(num_left)], left = start + lowest_set_bit(left), left & (left - 1)
                slot = _slot(tile, tile.survivors[np.uint64(num_left)])
                prefetch(job.columns.positions, slot)
                prefetch(job.columns.strengths, slot)
                prefetch(floats.rows, 2 * slot)
                num_left += 1
    return num_left


@subroutine
def _collect(
    job: Pass, queries: Queries, row: int, tile: Tile, num_left: int, found: Found, selection: Selection
) -> None:
    """Scores the tile's survivors. Each waits in a short queue, while its floats are fetched."""
    fetches = len(queries.floats.vectors) > 0 and not job.is_trial
    num_seen = num_queued = num_scored = 0
    while num_seen < num_left or num_scored < num_queued:
        if num_seen < num_left and num_queued - num_scored <= _FLOATS_AHEAD * fetches:
            survivor, num_seen = tile.survivors[np.uint64(num_seen)], num_seen + 1
            if _may_reach(job, queries, row, tile, survivor, found.floors[row]):
                tile.survivors[np.uint64(num_queued)], num_queued = survivor, num_queued + 1
                if fetches:
                    ask_for(queries.floats, _slot(tile, survivor))
            continue
        survivor, floor, num_scored = tile.survivors[np.uint64(num_scored)], found.floors[row], num_scored + 1
        slot, count = _slot(tile, survivor), np.uint64(found.counts[row])
        score = _score(job, queries, row, slot, tile.totals[np.uint64(survivor)], floor)
        found.positions[row, count], found.scores[row, count] = job.columns.positions[np.uint64(slot)], score
        found.counts[row] += (score >= floor) & (score > -np.inf)
        if found.counts[row] == 2 * job.k:
            _keep_best(found, row, job.k, selection)


@subroutine
def _may_reach(job: Pass, queries: Queries, row: int, tile: Tile, survivor: int, floor: float) -> bool:
    """Whether it is an image that is allowed, and whose own error lets it reach `floor`."""
    slot = np.uint64(_slot(tile, survivor))
    position = job.columns.positions[slot]
    if position == PADDING or (len(job.allowed) and not job.allowed[position]):
        return False
    error, ceiling = (
        job.columns.strengths[slot] if len(queries.floats.vectors) else 0,
        tile.ceilings[np.uint64(survivor // LANES)],
    )
    return tile.totals[np.uint64(survivor)] <= _limit(job, queries, row, ceiling, floor, error)


@subroutine
def _score(job: Pass, queries: Queries, row: int, slot: int, total: int, floor: float) -> float:
    """In a trial, it is estimated from the `total`."""
    columns, bounds, floats = job.columns, queries.bounds, queries.floats
    if len(floats.vectors) and not job.is_trial:
        return exact_score(floats, row, slot, floor)
    _, score = class_term(columns, slot, np.int64(columns.blocks[slot // LANES, 0]), queries.weights[row])
    if not job.is_trial:
        return score + exact_sum(columns, slot, queries.entries[row])
    score += bounds.best_sums[row] - bounds.units[row] * total - bounds.slacks[row]
    return score + floats.numbers[row, SPAN] / 2 if len(floats.vectors) else score


@subroutine
def _slot(tile: Tile, survivor: int) -> int:
    """A block's totals are first those of its even images, and then those of the odd ones."""
    lane = survivor & (LANES - 1)
    return tile.blocks[np.uint64(survivor // LANES)] * LANES + (2 * lane + lane // (LANES // 2) & (LANES - 1))


@subroutine
def _limit(job: Pass, queries: Queries, row: int, ceiling: float, floor: float, strength: int) -> int:
    """The units by which an image may fall short, and still reach `floor`. One more allows for rounding."""
    if len(queries.floats.vectors):
        floor = least_sum(queries.floats, row, floor, 0 if job.is_trial else strength)
    return int(max(min((ceiling - floor) / queries.bounds.units[row] + 1, MAX_TOTAL), -1))
