"""Small groups of photos of one scene or object: INRIA Holidays and UKBench."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

import numpy as np

from lookalike.data.datasets.benchmark import Benchmark
from lookalike.data.records import Records, id_array
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.data.sources.table import read_table
from lookalike.data.truth import ScoringRules
from lookalike.errors import LookalikeError

HOLIDAYS_IMAGES = 1491
_TURNS = {"0": 0, "90": 1, "180": 2, "270": 3, "-90": 3}

UKBENCH_IMAGES = 10_200


@dataclass(kw_only=True, eq=False)
class Holidays(Benchmark):
    """INRIA's 1,491 holiday photos in 500 groups (Jégou, Douze and Schmid, 2008).

    An image whose number is divisible by 100 is a query; the rest of its hundred are its positives.

    Example:
        ```python
        data = Holidays(path="data/holidays", fit_path="other/photos")
        ```
    """

    name = "holidays"
    rotations: str | None = None
    query_groups: Sequence[int] | None = None

    def read(self) -> RetrievalSet:
        found = self.find_images(r"1\d{5}")
        ids = self.by_stem(found)
        partial = self.is_partial(HOLIDAYS_IMAGES, len(found))
        groups, members = np.divmod(id_array(map(int, ids)), 100)
        records = Records.of(self.location, [match.string for match in found], list(map(str, groups)))
        turns = self._read_turns(ids) if self.rotations else {}
        if self.query_groups is not None and (not isinstance(self.query_groups, list) or len(self.query_groups) != 2):
            raise LookalikeError("Give data.query_groups as the first and the last: 'data.query_groups=[1000,1149]'.")
        first, last = self.query_groups or (groups.min(), groups.max())
        return RetrievalSet(
            self.name,
            replace(records, clockwise_turns=turns),
            train=np.flatnonzero(members != 0),
            query=np.flatnonzero((members == 0) & (first <= groups) & (groups <= last)),
            gallery=np.arange(len(found)),
            rules=ScoringRules(
                ap="trapezoid",
                partial=partial or self.query_groups is not None,
                options={"rotated_images": len(turns), "query_groups": self.query_groups},
            ),
            notes=[f"{len(turns)} images are turned upright, by the list in {self.rotations}."] if turns else [],
        )

    def _read_turns(self, ids: Mapping[str, int]) -> dict[int, int]:
        turns = {}
        for row, cells in read_table(Path(str(self.rotations)).expanduser(), ["name", "clockwise"]):
            stem, degrees = PureWindowsPath(cells["name"]).stem, cells["clockwise"].removesuffix(".0")
            if degrees not in _TURNS:
                raise LookalikeError(f"{self.rotations}, row {row}: clockwise is {degrees}, not 90, 180 or 270.")
            if stem not in ids and not (self.allow_partial and stem.isdigit()):
                raise LookalikeError(f"{self.rotations}, row {row}: Holidays has no image {cells['name']}.")
            if stem in ids and _TURNS[degrees]:
                turns[ids[stem]] = _TURNS[degrees]
        return turns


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
        partial = self.is_partial(UKBENCH_IMAGES, len(self.by_stem(found)))
        groups = [f"{int(match[1]) // 4:04}" for match in found]
        records, everything = (
            Records.of(self.location, [match.string for match in found], groups),
            np.arange(len(found)),
        )
        rules = ScoringRules(finds_itself=True, ns_score=True, partial=partial)
        return RetrievalSet(self.name, records, query=everything, gallery=everything, rules=rules)
