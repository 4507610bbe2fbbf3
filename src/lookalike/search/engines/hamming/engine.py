"""Ranks binary codes: candidates come from the class lists, and all other images from a scan."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from lookalike.search.engines.hamming.candidates import all_candidates, best_candidates, merge, query_classes
from lookalike.search.engines.hamming.class_lists import ClassLists, make_class_lists
from lookalike.search.engines.hamming.scan import nearest
from lookalike.search.engines.hamming.words import (
    is_weighted,
    look_up_distances,
    query_words,
    read_only,
    to_planes,
    to_rows,
    total_weight,
)
from lookalike.search.engines.ranks import Ladder, place
from lookalike.search.results import Placement, TopK, Wanted
from lookalike.search.rules import OUTSIDER_PENALTY, RULES, Rule
from lookalike.search.signatures import Codes


class CodeEngine:
    """With `rows`, the gallery's position i is the code at `rows[i]`.

    Each arrangement of the codes is built when it is first needed, unless it is among the `arrays`.
    """

    queries_at_once = 32

    def __init__(self, codes: Codes, rule: Rule, rows: np.ndarray | None, arrays: Mapping[str, np.ndarray]) -> None:
        self._given, self._order, self._arrays = codes, rows, arrays
        self._size = len(codes if rows is None else rows)
        self._rule = rule
        self._reads_classes = rule.reads_classes(codes)
        self._rule_number = RULES.index(rule.scoring)
        self._penalty = 0.0 if rule.scoring in ("hash", "adaptive") else OUTSIDER_PENALTY

    @cached_property
    def _codes(self) -> Codes:
        return self._given if self._order is None else self._given[self._order]

    @cached_property
    def _rows(self) -> np.ndarray:
        return to_rows(self._codes.bits)

    @cached_property
    def _planes(self) -> np.ndarray:
        return read_only(self._arrays["planes"] if self._arrays else to_planes(self._codes.bits, self._codes.num_bits))

    @cached_property
    def _lists(self) -> tuple:
        """`ClassLists` as a plain tuple, which numba takes in much faster."""
        stored = (self._arrays[name] for name in ClassLists._fields)
        return tuple(map(read_only, stored if self._arrays else make_class_lists(self._codes, self._rule.threshold)))

    def arrays(self) -> dict[str, np.ndarray]:
        lists = zip(ClassLists._fields, self._lists, strict=True) if self._reads_classes else ()
        return {"planes": self._planes, **dict(lists)}

    def search(self, queries: Codes, k: int, threads: int, wanted: Wanted) -> TopK:
        words = query_words(queries, self._rule)
        if not self._reads_classes:
            return self._nearest(queries, words, np.zeros(len(words)), k, threads)
        positions, scores, least = best_candidates(
            self._lists, self._rule_number, words, query_classes(queries, self._rule), k
        )
        # No other image scores more than H, less the penalty. So it needs an H of at least this to be among the best.
        if least + self._penalty <= 1:
            floors = scores[:, -1] + self._penalty
            merge(positions, scores, *self._nearest(queries, words, floors, k, threads), self._penalty)
        return TopK(positions, scores)

    def locate(self, queries: Codes, targets: list[np.ndarray]) -> Iterator[Placement]:
        words = query_words(queries, self._rule)
        candidates = self._candidates(queries, words)
        buckets = np.empty(self._size, np.uint32)
        for query, wanted in zip(words, targets, strict=True):
            total = total_weight(query)
            distances = np.arange(total + 1, dtype=np.uint32)
            if not self._reads_classes:
                look_up_distances(self._rows, query, distances, buckets)
                yield place(buckets, len(distances), wanted)
                continue
            positions, scores = next(candidates)
            outsider_scores = 1 - distances / total - self._penalty
            is_target = np.zeros(len(buckets), bool)
            is_target[wanted] = True
            ladder = Ladder(np.concatenate([outsider_scores, scores[is_target[positions]]]))
            look_up_distances(self._rows, query, ladder.buckets(outsider_scores), buckets)
            buckets[positions] = ladder.buckets(scores)
            yield place(buckets, ladder.num_buckets, wanted)

    def count_candidates(self, queries: Codes) -> list[int]:
        if not self._reads_classes:
            return [self._size] * len(queries)
        words = query_words(queries, self._rule)
        return [len(positions) for positions, _ in self._candidates(queries, words)]

    def _candidates(self, queries: Codes, words: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        classes = query_classes(queries, self._rule)
        for row in range(len(words)):
            yield all_candidates(self._lists, self._rule_number, words, classes, row)

    def _nearest(self, queries: Codes, words: np.ndarray, floors: np.ndarray, k: int, threads: int) -> TopK:
        weighted = is_weighted(queries, self._rule)
        return nearest(self._planes, self._size, queries.num_bits, words, weighted, floors, k, threads)
