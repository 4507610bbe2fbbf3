"""Ranks binary codes: candidates come from the class lists, and all other images from a scan."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from lookalike.search.engines.hamming.class_lists import ClassLists, all_candidates, best_candidates, make_class_lists
from lookalike.search.engines.hamming.scan import nearest
from lookalike.search.engines.hamming.words import (
    is_weighted,
    look_up_distances,
    query_classes,
    query_words,
    to_planes,
    to_rows,
    total_weight,
)
from lookalike.search.engines.ranks import Ladder, place
from lookalike.search.results import Placement, TopK
from lookalike.search.rules import OUTSIDER_PENALTY, RULES, Rule
from lookalike.search.signatures import Codes


class CodeEngine:
    """Each arrangement of the codes is built when it is first needed."""

    queries_at_once = 32

    def __init__(self, codes: Codes, rule: Rule) -> None:
        self._codes = codes
        self._rule = rule
        self._reads_classes = rule.reads_classes(codes)
        self._rule_number = RULES.index(rule.scoring)
        self._penalty = 0.0 if rule.scoring in ("hash", "adaptive") else OUTSIDER_PENALTY

    @cached_property
    def _rows(self) -> np.ndarray:
        return to_rows(self._codes.bits)

    @cached_property
    def _planes(self) -> np.ndarray:
        return to_planes(self._codes.bits, self._codes.num_bits)

    @cached_property
    def _lists(self) -> ClassLists:
        return make_class_lists(self._codes, self._rule.threshold)

    def search(self, queries: Codes, k: int, threads: int) -> TopK:
        words, weighted = query_words(queries, self._rule), is_weighted(queries, self._rule)
        if not self._reads_classes:
            return self._nearest(words, weighted, k, threads)

        hits = TopK(np.empty((len(words), k), np.int64), np.empty((len(words), k)))
        classes = query_classes(queries, self._rule)
        best_candidates(self._lists, self._rule_number, words, classes, hits)
        # No other image scores above this, so a query whose k-th candidate does is finished.
        unfinished = (hits.scores[:, -1] <= 1 - self._penalty).nonzero()[0]
        if len(unfinished):
            others = self._nearest(words[unfinished], weighted, k, threads)
            for row, positions, scores in zip(unfinished, *others, strict=True):
                _merge_into(hits.positions[row], hits.scores[row], positions, scores - self._penalty)
        return hits

    def locate(self, queries: Codes, targets: list[np.ndarray]) -> Iterator[Placement]:
        words = query_words(queries, self._rule)
        candidates = self._candidates(queries, words)
        buckets = np.empty(len(self._codes), np.uint32)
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
            return [len(self._codes)] * len(queries)
        words = query_words(queries, self._rule)
        return [len(positions) for positions, _ in self._candidates(queries, words)]

    def _candidates(self, queries: Codes, words: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        classes = query_classes(queries, self._rule)
        for row in range(len(words)):
            yield all_candidates(self._lists, self._rule_number, words, classes, row)

    def _nearest(self, words: np.ndarray, weighted: bool, k: int, threads: int) -> TopK:
        return nearest(self._planes, len(self._codes), self._codes.num_bits, words, weighted, k, threads)


def _merge_into(positions: np.ndarray, scores: np.ndarray, scanned: np.ndarray, scanned_scores: np.ndarray) -> None:
    """Let the scan's best k compete with the best k candidates.

    The scan does not skip candidates, but scores them as outsiders. That can only underrate one: if it is
    among the best candidates, its true score is kept, and if it is not, it loses to them all the more.
    """
    known = np.sort(positions)
    new = known.take(known.searchsorted(scanned), mode="clip") != scanned
    all_positions = np.concatenate([positions, scanned[new]])
    all_scores = np.concatenate([scores, scanned_scores[new]])
    best = np.lexsort((all_positions, -all_scores))[: len(positions)]
    positions[:], scores[:] = all_positions[best], all_scores[best]
