"""The signatures to search, and the questions that can be asked of them."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any, Protocol, Self

import numpy as np

from lookalike.errors import LookalikeError, require_count
from lookalike.search import reference
from lookalike.search.cells import Cells, find_cells, terms
from lookalike.search.codebook import Codebook, as_query, stored_vectors
from lookalike.search.engines.dense import DescriptorEngine
from lookalike.search.results import Placement, TopK, Wanted
from lookalike.search.rules import Rule
from lookalike.search.signatures import Codes, Descriptors, Quantised, Signatures, concatenate
from lookalike.threads import compute_threads, map_lazily

LARGE = 50_000  # images. Fewer descriptors are all read sooner than the scan's kernels load.

_MOST_SHARE_COPIED = 1 / 8  # more descriptors than that are ranked where they lie, as in a mapped file
# Making compact codes costs as much as this many plain searches. A query in a batch counts as a sixteenth of one.
_SEARCHES_BEFORE_CODES, _QUERIES_IN_A_SEARCH = 64, 16
_MEASURED_QUERIES, _MEASURED_HITS = 1000, 10
# An image has closer neighbours in its own gallery than a later query will. So it also asks without its nearest.
_NEAREST_LEFT_OUT = 11


class _Engine(Protocol):
    """Answers for a chunk of queries that `Gallery` has checked, with k from 1 to the gallery's size."""

    queries_at_once: int

    def search(self, queries: Any, k: int, threads: int, wanted: Wanted) -> TopK: ...

    def locate(self, queries: Any, targets: list[np.ndarray]) -> Iterator[Placement]: ...

    def count_candidates(self, queries: Any) -> list[int]: ...


class Gallery:
    """Ranks its images exactly for any query. Higher scores come first, and of equal ones the lower position.

    One gallery may be used from several threads, and after a fork.

    Args:
        signatures: of the images. Their arrays must not change afterwards.
        rule: how codes are scored, by default `hash`. Descriptors and quantised signatures have one score each.
        threads: by default one for each core that this process may use.
        among: the only positions to rank. Of equal scores, the one that is earlier here comes first.
        arrays: what `arrays()` gave for the same signatures, `rule` and `among`. Nothing is then built again.
    """

    def __init__(
        self,
        signatures: Signatures,
        rule: Rule | None = None,
        threads: int | None = None,
        among: np.ndarray | None = None,
        arrays: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self.signatures = signatures.stored()
        self._among, self._kind = among, _describe(signatures)
        self.rule = rule or Rule()
        self._reads_classes = isinstance(signatures, Codes) and self.rule.reads_classes(signatures)
        self.threads = compute_threads() if threads is None else threads
        require_count("threads", self.threads)
        self._wanted, self._size, self._searches = Wanted(), len(signatures if among is None else among), 0.0
        arrays = arrays or {}
        self.cells = Cells(*(arrays[name] for name in Cells._fields)) if Cells._fields[0] in arrays else None
        self._engine: Any = self._make_engine(arrays)

    def _make_engine(self, arrays: Mapping[str, np.ndarray]) -> _Engine:
        """Importing numba takes a moment, so each engine that needs it waits until now."""
        signatures, among = self.signatures, self._among
        if isinstance(signatures, Codes):
            from lookalike.search.engines.hamming.engine import CodeEngine

            if self._reads_classes:
                self.rule.require_fields(signatures, as_queries=False)
            return CodeEngine(signatures, self.rule, among, arrays)
        if isinstance(signatures, Quantised) and len(self):
            from lookalike.search.engines.quantised.engine import QuantisedEngine

            return QuantisedEngine.from_arrays(arrays, len(self)) if arrays else self._scan_engine()
        if arrays:
            from lookalike.search.engines.compact import CompactEngine

            return CompactEngine(signatures, among, arrays)  # type: ignore[arg-type]
        if not isinstance(signatures, Descriptors):
            return DescriptorEngine(Descriptors(np.empty((0, 1), np.float32)))  # there is nothing to rank
        if among is None or len(self) > _MOST_SHARE_COPIED * len(signatures):
            return DescriptorEngine(signatures, among)
        return DescriptorEngine(signatures[among])

    def _scan_engine(self, cells: np.ndarray | None = None, num_cells: int = 1) -> _Engine:
        from lookalike.search.engines.compact import CompactEngine
        from lookalike.search.engines.quantised.engine import QuantisedEngine

        signatures, among = self.signatures, self._among
        if isinstance(signatures, Descriptors):
            return CompactEngine.build(signatures, among, cells, num_cells)
        return QuantisedEngine.build(signatures if among is None else signatures[among], cells, num_cells)  # type: ignore[arg-type]

    def __len__(self) -> int:
        return self._size

    @property
    def positions(self) -> np.ndarray:
        """Those that are ranked."""
        positions = np.arange(len(self.signatures)) if self._among is None else self._among
        return positions[allowed] if len(allowed := self._wanted.allowed) else positions

    def arrays(self) -> dict[str, np.ndarray]:
        """All that a search needs besides the signatures, to be stored."""
        engine: Any = self._scan_engine() if isinstance(self._engine, DescriptorEngine) else self._engine
        return engine.arrays() | (self.cells._asdict() if self.cells else {})

    def only(self, is_allowed: np.ndarray) -> Self:
        """This gallery for `search` among some of its `positions`. It shares what was built. Not for binary codes."""
        narrowed = copy.copy(self)
        narrowed._wanted, narrowed._size = Wanted(is_allowed), int(np.count_nonzero(is_allowed))
        return narrowed

    def with_cells(self, recall: float, codebook: Codebook | None = None, num_classes: int = 0) -> Self:
        """This gallery in k-means cells, of which `search` reads enough to find this share of the true hits.

        That is measured with the gallery's own images as queries. Quantised signatures need their `codebook`.
        """
        positions, divided = self.positions, copy.copy(self)
        homes, cells = find_cells(
            len(self),
            lambda some: stored_vectors(self.signatures[positions[some]], lambda: codebook),
            lambda some: terms(self.signatures[positions[some]]),
        )
        divided._engine = self._scan_engine(homes, len(cells.directions))
        asking = self.signatures[np.random.default_rng(0).permutation(positions)[:_MEASURED_QUERIES]]
        queries = concatenate([as_query(asking[[row]], lambda: codebook, num_classes) for row in range(len(asking))])
        depth = min(_NEAREST_LEFT_OUT + _MEASURED_HITS, len(self))
        true, scores = divided._ranked(queries, depth, None)
        # The very first hit is the query itself.
        nearest, later = slice(1, 1 + _MEASURED_HITS), slice(-_MEASURED_HITS, None)
        reach = max(
            cells.needed_reach(queries, homes[true[:, some]], scores[:, some], recall) for some in (nearest, later)
        )
        gates = cells._replace(measured=np.array([reach])).gates(queries)
        found = divided._ranked(queries, depth, gates).scores
        is_found = [np.isin(ours[later], theirs) for ours, theirs in zip(scores, found, strict=True)]
        num_read = len(cells.directions) if gates is None else (gates >= scores[:, nearest][:, -1:]).sum(axis=1).mean()
        # What these queries find beyond that share, queries from elsewhere do not.
        divided.cells = cells._replace(measured=np.array([reach, min(np.mean(is_found), recall), num_read]))
        return divided

    def search(self, queries: Signatures, k: int, *, exact: bool = False) -> TopK:
        """Each query's best min(k, N) images. Scores are float32 for descriptors, and otherwise float64.

        A gallery with cells reads only some of them, unless the search is `exact`.
        """
        self._check(queries)
        require_count("k", int(k) if isinstance(k, np.integer) else k)
        k, count = min(int(k), self._size), len(queries)
        if k == 0 or count == 0:
            shape, dtype = (count, k), np.float32 if isinstance(queries, Descriptors) else np.float64
            return TopK(np.empty(shape, np.int64), np.empty(shape, dtype))
        if isinstance(self._engine, DescriptorEngine) and len(self) >= LARGE and self._engine.is_sifted(k):
            self._searches += 1 + count / _QUERIES_IN_A_SEARCH
            if self._searches > _SEARCHES_BEFORE_CODES:
                self._engine = self._scan_engine()
        hits = self._ranked(queries, k, None if exact or not self.cells else self.cells.gates(queries))
        return hits if self._among is None else TopK(self._among[hits.positions].astype(np.int64), hits.scores)

    def _ranked(self, queries: Signatures, k: int, gates: np.ndarray | None) -> TopK:
        """With the engine's own positions."""
        if len(queries) <= self._engine.queries_at_once:
            wanted = self._wanted if gates is None else Wanted(self._wanted.allowed, gates)
            return self._engine.search(queries, k, self.threads, wanted)

        def search(rows: slice) -> TopK:
            wanted = self._wanted if gates is None else Wanted(self._wanted.allowed, gates[rows])
            return self._engine.search(queries[rows], k, 1, wanted)

        parts = map_lazily(search, self._slices(queries), self.threads)
        return TopK(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))

    def locate(self, queries: Signatures, targets: Iterable[np.ndarray]) -> Iterator[Placement]:
        """For each query, where its targets (gallery positions) stand in its ranking of the whole gallery.

        `targets` is read a few chunks of queries ahead of the results, so memory stays bounded.
        """
        self._check(queries)
        remaining = (np.array(positions, np.int64) for positions in targets)
        if self._among is not None:
            order = np.argsort(self._among)
            remaining = (order[self._among.searchsorted(positions, sorter=order)] for positions in remaining)
        jobs = ((chunk, list(islice(remaining, len(chunk)))) for chunk in self._chunks(queries))
        return chain.from_iterable(map_lazily(lambda job: list(self._engine.locate(*job)), jobs, self.threads))

    def explain(self, query: Codes | Quantised, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Both parts of one query's scores, as `reference.parts` gives them."""
        self._check(query)
        if len(query) != 1 or isinstance(query, Descriptors):
            raise ValueError("explain takes the code of one query")
        return reference.parts(query, self.signatures[positions], self.rule)

    def count_candidates(self, queries: Signatures) -> np.ndarray:
        """For each query, the number of images with R > 0, or a class term above 0. If classes are not read, all."""
        self._check(queries)
        counts = map_lazily(self._engine.count_candidates, self._chunks(queries), self.threads)
        return np.fromiter(chain.from_iterable(counts), np.int64)

    def _slices(self, queries: Signatures) -> Iterator[slice]:
        size = max(min(self._engine.queries_at_once, -(-len(queries) // self.threads)), 1)
        return (slice(start, start + size) for start in range(0, len(queries), size))

    def _chunks(self, queries: Signatures) -> Iterator[Any]:
        if isinstance(queries, Quantised) and not len(self):  # as its engine takes them
            queries = Descriptors(np.zeros((len(queries), 1), np.float32))
        return (queries[rows] for rows in self._slices(queries))

    def _check(self, queries: Signatures) -> None:
        if _describe(queries) != self._kind:
            raise LookalikeError(
                f"The queries are {_describe(queries)}, but the gallery holds {self._kind}. "
                "Encode both with the same model."
            )
        if self._reads_classes:
            self.rule.require_fields(queries, as_queries=True)  # type: ignore[arg-type]
        elif isinstance(queries, Quantised) and queries.tables is None:
            raise LookalikeError("A query needs its look-up tables, which stored signatures lack. Encode it again.")


def _describe(signatures: Signatures) -> str:
    if isinstance(signatures, Codes):
        return f"{signatures.num_bits}-bit codes"
    if isinstance(signatures, Quantised):
        word = "" if signatures.class_words is None else f" and a class word of {signatures.class_words.shape[1]} bytes"
        return f"quantised signatures with {signatures.num_parts} parts{word}"
    return f"descriptors of length {signatures.vectors.shape[1]}"
