"""Ranks binary codes: candidates come from the class lists, and all other images from a scan."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from lookalike.search.candidates import keep_best, score_candidates
from lookalike.search.class_lists import ClassLists, make_class_lists
from lookalike.search.counting import Ladder, place
from lookalike.search.distances import all_distances
from lookalike.search.heap import empty_heaps
from lookalike.search.intrinsics import VECTOR_WORDS
from lookalike.search.layout import to_planes, to_rows
from lookalike.search.queries import is_weighted, query_classes, query_words
from lookalike.search.results import Hits, Placement, best_first, merge
from lookalike.search.rules import OUTSIDER_PENALTY, RULES, Rule
from lookalike.search.scan import nearest
from lookalike.search.signatures import Codes
from lookalike.search.threads import map_at_once

# A thread's share of one scan is at least this many bits: less is done before the thread has woken.
MIN_BITS_PER_THREAD = 2**25


class CodeEngine:
    """Each arrangement of the codes is built when it is first needed."""

    queries_at_once = 32

    def __init__(self, codes: Codes, rule: Rule) -> None:
        self._codes = codes
        self._rule = rule
        self._penalty = 0.0 if rule.scoring in ("hash", "adaptive") else OUTSIDER_PENALTY

    @cached_property
    def _rows(self) -> np.ndarray:
        return to_rows(self._codes.bits)

    @cached_property
    def _planes(self) -> np.ndarray:
        return to_planes(self._codes.bits, self._codes.num_bits)

    @cached_property
    def _lists(self) -> ClassLists:
        assert self._codes.classes is not None and self._codes.probabilities is not None
        return make_class_lists(self._codes.classes, self._codes.probabilities, self._rule.threshold)

    def search(self, queries: Codes, k: int, threads: int) -> Hits:
        words, weighted = query_words(queries, self._rule), is_weighted(queries, self._rule)
        if self._rule.scoring == "hash":
            return merge(self._scan(words, weighted, k, threads), k)

        heaps = empty_heaps(len(words), k)
        for row, candidates in enumerate(self._candidates(queries, words)):
            keep_best(*candidates, heaps.positions[row], heaps.scores[row])
        hits = best_first(heaps, k)
        # No other image scores above this, so a query whose k-th candidate does is finished.
        unfinished = hits.scores[:, -1] <= 1 - self._penalty
        if unfinished.any():
            # The scan need not skip candidates: it can only underrate one, and the merge keeps the true score.
            others = self._scan(words[unfinished], weighted, k, threads)
            best = Hits(hits.positions[unfinished], hits.scores[unfinished])
            hits.positions[unfinished], hits.scores[unfinished] = merge([best, *others], k)
        return hits

    def locate(self, queries: Codes, targets: list[np.ndarray]) -> Iterator[Placement]:
        words = query_words(queries, self._rule)
        candidates = self._candidates(queries, words)
        distances = np.empty(len(self._codes), np.uint32)
        for query, wanted in zip(words, targets, strict=True):
            total = all_distances(self._rows, query, distances)
            if self._rule.scoring == "hash":
                yield place(distances, total + 1, wanted)
                continue
            positions, scores = next(candidates)
            by_distance = 1 - np.arange(total + 1) / total - self._penalty
            is_target = np.zeros(len(distances), bool)
            is_target[wanted] = True
            ladder = Ladder(np.concatenate([by_distance, scores[is_target[positions]]]))
            levels = ladder.levels(by_distance).take(distances)
            levels[positions] = ladder.levels(scores)
            yield place(levels, ladder.num_levels, wanted)

    def count_candidates(self, queries: Codes) -> list[int]:
        if self._rule.scoring == "hash":
            return [len(self._codes)] * len(queries)
        words = query_words(queries, self._rule)
        return [len(positions) for positions, _ in self._candidates(queries, words)]

    def _candidates(self, queries: Codes, words: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        classes, rule = query_classes(queries, self._rule), RULES.index(self._rule.scoring)
        for row in range(len(words)):
            yield score_candidates(self._rows, self._lists, rule, words, classes, row)

    def _scan(self, words: np.ndarray, weighted: bool, k: int, threads: int) -> list[Hits]:
        """The best k of each thread's share of the gallery, scored as if none were a candidate."""
        planes, size, num_bits = self._planes, len(self._codes), self._codes.num_bits

        def scan(span: range) -> Hits:
            positions, scores = nearest(planes, num_bits, span, words, weighted, min(k, len(span)))
            return Hits(positions, scores - self._penalty)

        shares = max(1, min(threads, len(words) * size * num_bits // MIN_BITS_PER_THREAD))
        vector = 64 * VECTOR_WORDS
        step = -(-size // (shares * vector)) * vector
        spans = [range(start, min(start + step, size)) for start in range(0, size, step)]
        return map_at_once(scan, spans, threads)
