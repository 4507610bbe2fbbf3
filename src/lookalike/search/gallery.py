"""The signatures to search, and the questions that can be asked of them."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, Protocol

import numpy as np

from lookalike.errors import LookalikeError, require_count
from lookalike.search import reference
from lookalike.search.engines.dense import DescriptorEngine
from lookalike.search.results import Placement, TopK
from lookalike.search.rules import Rule
from lookalike.search.signatures import Codes, Descriptors, Quantised, Signatures
from lookalike.threads import compute_threads, map_lazily

_MOST_SHARE_COPIED = 1 / 8  # more descriptors than that are ranked where they lie, as in a mapped file


class _Engine(Protocol):
    """Answers for a chunk of queries that `Gallery` has checked, with k from 1 to the gallery's size."""

    queries_at_once: int

    def search(self, queries: Any, k: int, threads: int) -> TopK: ...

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
    """

    def __init__(
        self,
        signatures: Signatures,
        rule: Rule | None = None,
        threads: int | None = None,
        among: np.ndarray | None = None,
    ) -> None:
        self.signatures = signatures.stored()
        self._among, self._kind = among, _describe(signatures)
        self.rule = rule or Rule()
        self.threads = compute_threads() if threads is None else threads
        require_count("threads", self.threads)
        self._engine = self._make_engine()

    def _make_engine(self) -> _Engine:
        signatures, among = self.signatures, self._among
        if isinstance(signatures, Descriptors) and len(self) > _MOST_SHARE_COPIED * len(signatures):
            return DescriptorEngine(signatures, among)
        signatures = signatures if among is None else signatures[among]
        if isinstance(signatures, Descriptors):
            return DescriptorEngine(signatures)
        if isinstance(signatures, Quantised):
            from lookalike.search.engines.quantised.engine import QuantisedEngine

            return QuantisedEngine(signatures)
        from lookalike.search.engines.hamming.engine import CodeEngine  # importing numba takes a moment

        if self.rule.reads_classes(signatures):
            self.rule.require_fields(signatures, as_queries=False)
        return CodeEngine(signatures, self.rule)

    def __len__(self) -> int:
        return len(self.signatures if self._among is None else self._among)

    @property
    def positions(self) -> np.ndarray:
        """Those that are ranked."""
        return np.arange(len(self)) if self._among is None else self._among

    def search(self, queries: Signatures, k: int) -> TopK:
        """Each query's best min(k, N) images. Scores are float32 for descriptors, and otherwise float64."""
        self._check(queries)
        require_count("k", int(k) if isinstance(k, np.integer) else k)
        k = min(int(k), len(self))
        if k == 0 or len(queries) == 0:
            shape, dtype = (len(queries), k), np.float32 if isinstance(queries, Descriptors) else np.float64
            return TopK(np.empty(shape, np.int64), np.empty(shape, dtype))
        if len(queries) <= self._engine.queries_at_once:
            positions, scores = self._engine.search(queries, k, self.threads)
        else:
            parts = map_lazily(lambda chunk: self._engine.search(chunk, k, 1), self._chunks(queries), self.threads)
            positions, scores = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        return TopK(positions if self._among is None else self._among[positions], scores)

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

    def _chunks(self, queries: Signatures) -> Iterator[Any]:
        size = max(min(self._engine.queries_at_once, -(-len(queries) // self.threads)), 1)
        return (queries[start : start + size] for start in range(0, len(queries), size))

    def _check(self, queries: Signatures) -> None:
        if _describe(queries) != self._kind:
            raise LookalikeError(
                f"The queries are {_describe(queries)}, but the gallery holds {self._kind}. "
                "Encode both with the same model."
            )
        if (
            isinstance(queries, Codes)
            and isinstance(self.signatures, Codes)
            and self.rule.reads_classes(self.signatures)
        ):
            self.rule.require_fields(queries, as_queries=True)
        if isinstance(queries, Quantised) and queries.tables is None:
            raise LookalikeError("A query needs its look-up tables, which stored signatures lack. Encode it again.")


def _describe(signatures: Signatures) -> str:
    if isinstance(signatures, Codes):
        return f"{signatures.num_bits}-bit codes"
    if isinstance(signatures, Quantised):
        word = "" if signatures.class_words is None else f" and a class word of {signatures.class_words.shape[1]} bytes"
        return f"quantised signatures with {signatures.num_parts} parts{word}"
    return f"descriptors of length {signatures.vectors.shape[1]}"
