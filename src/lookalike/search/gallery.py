"""The signatures to search, and the questions that can be asked of them."""

from collections.abc import Iterable, Iterator

import numpy as np

from lookalike.search import reference
from lookalike.search.results import Hits, Placement
from lookalike.search.rules import Rule
from lookalike.search.signatures import Codes, Signatures


class Gallery:
    def __init__(self, signatures: Signatures, rule: Rule | None = None, threads: int | None = None) -> None:
        self.signatures = signatures
        self.rule = rule or Rule()

    def __len__(self) -> int:
        return len(self.signatures)

    def search(self, queries: Signatures, k: int) -> Hits:
        return reference.search(queries, self.signatures, self.rule, k)

    def locate(self, queries: Signatures, targets: Iterable[np.ndarray]) -> Iterator[Placement]:
        for row, positions in enumerate(targets):
            yield reference.locate(queries[[row]], self.signatures, self.rule, positions)

    def explain(self, query: Codes, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        assert isinstance(self.signatures, Codes)
        images = self.signatures[positions]
        return (
            reference.code_similarity(query, images, self.rule),
            reference.class_similarity(query, images, self.rule),
        )

    def count_candidates(self, queries: Codes) -> np.ndarray:
        everything = np.arange(len(self))
        return np.array([np.count_nonzero(self.explain(queries[[row]], everything)[1]) for row in range(len(queries))])
