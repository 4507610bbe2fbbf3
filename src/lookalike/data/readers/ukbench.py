"""UKBench (Nistér and Stewénius, 2006): groups of four photos, each of them a query."""

import numpy as np

from lookalike.data.readers.benchmark import Benchmark
from lookalike.data.records import Records
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.data.truth import ScoringRules

NUM_IMAGES = 10_200


class UKBench(Benchmark):
    """10,200 photos, four of each object, which all search each other (Nistér and Stewénius, 2006).

    Example:
        ```python
        data = UKBench(path="data/ukbench")
        ```
    """

    name = "ukbench"

    def read(self) -> RetrievalSet:
        found = self.find_images(r"(?<!thumbnails/)ukbench(\d{5})")
        partial = self.is_partial(NUM_IMAGES, len(self.by_stem(found)))
        groups = [f"{int(match[1]) // 4:04}" for match in found]
        records, everything = (
            Records.of(self.location, [match.string for match in found], groups),
            np.arange(len(found)),
        )
        rules = ScoringRules(finds_itself=True, ns_score=True, partial=partial)
        return RetrievalSet(self.name, records, query=everything, gallery=everything, rules=rules)
