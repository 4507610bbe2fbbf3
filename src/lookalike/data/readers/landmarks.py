"""What Oxford, Paris and their revisited versions share: queries with a box, and listed ground truth."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from lookalike.data.images import Box, ImageSource
from lookalike.data.readers.benchmark import Benchmark
from lookalike.data.records import Records, id_array
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.data.truth import Judgement, ScoringRules
from lookalike.errors import LookalikeError

ORIGINAL_SIDE = 1024  # the longer side of the query images that the boxes were drawn on


@dataclass(frozen=True)
class LandmarkQuery:
    """Images go by their names without folder and ending."""

    image: str
    box: Box
    settings: Mapping[str, tuple[Collection[str], Collection[str]]]  # the positives and the junk of each
    landmark: str | None = None


@dataclass(kw_only=True, eq=False)
class Landmarks(Benchmark):
    image_pattern: ClassVar[str]
    num_images: ClassVar[int]
    num_queries: ClassVar[int]
    left_out: ClassVar[Collection[str]] = ()
    revisited: ClassVar[bool] = False
    crop_queries: bool = True

    def read_queries(self) -> list[LandmarkQuery]:
        raise NotImplementedError

    def read(self) -> RetrievalSet:
        found = [
            match for match in self.find_images(f"({self.image_pattern})") if self._belongs(match.string, match[1])
        ]
        ids, names = self.by_stem(found), [match.string for match in found]
        listed = self.read_queries()
        partial = self.is_partial(self.num_queries, len(listed), "queries") | self.is_partial(self.num_images, len(ids))
        present = [query for query in listed if query.image in ids]
        queries = [query for query in present if self._box_applies(query, names[ids[query.image]])]
        if not queries:
            raise LookalikeError(f"{self.path} holds no query image at its original size. Try data.crop_queries=false.")

        query_images = {query.image for query in listed}
        gallery = {stem: image for stem, image in ids.items() if not (self.revisited and stem in query_images)}
        landmark_of = {
            stem: query.landmark
            for query in reversed(listed)
            for positives, _ in query.settings.values()
            for stem in positives
            if query.landmark and stem not in query_images
        }
        # A query is a record of its own, as its image may be in the gallery too, uncropped.
        query_ids = range(len(names), len(names) + len(queries))
        records = Records.of(
            self.location,
            names + [names[ids[query.image]] for query in queries],
            [landmark_of.get(stem) for stem in ids] + [query.landmark for query in queries],
        )
        boxes = {image: query.box for image, query in zip(query_ids, queries, strict=True) if self.crop_queries}
        resized = len(present) - len(queries)
        return RetrievalSet(
            self.name,
            replace(records, boxes=boxes),
            train=id_array(image for stem, image in ids.items() if stem in landmark_of),
            query=id_array(query_ids),
            gallery=id_array(gallery.values()),
            rules=ScoringRules(
                ap="trapezoid",
                precision_stops_at_last_positive=self.revisited,
                partial=partial or len(queries) < len(listed),
                options={"crop_queries": self.crop_queries},
            ),
            listed_truth=_truth(dict(zip(query_ids, queries, strict=True)), gallery),
            notes=[f"{resized} queries are left out: their images are not at the size of their boxes."]
            if resized
            else [],
        )

    def _belongs(self, path: str, stem: str) -> bool:
        return stem not in self.left_out and "oxc1_100k/" not in path  # some distractors have names like Oxford's

    def _box_applies(self, query: LandmarkQuery, name: str) -> bool:
        if not self.crop_queries or self.given_names is not None:
            return True
        width, height = ImageSource(self.location / name, as_viewed=False).load().size
        original = max(width, height) == ORIGINAL_SIDE and query.box[2] <= width + 1 and query.box[3] <= height + 1
        if not original and not self.allow_partial:
            raise LookalikeError(
                f"The query {name} is {width} x {height}, not its original size, so its box does not fit. "
                "Restore it, use data.crop_queries=false, or leave it out with data.allow_partial=true."
            )
        return original


def _truth(queries: Mapping[int, LandmarkQuery], gallery: Mapping[str, int]) -> dict[str, dict[int, Judgement]]:
    def present(stems: Collection[str]) -> np.ndarray:
        return id_array(sorted({gallery[stem] for stem in stems if stem in gallery}))

    truth: dict[str, dict[int, Judgement]] = {}
    for image, query in queries.items():
        for setting, (positives, junk) in query.settings.items():
            truth.setdefault(setting, {})[image] = Judgement(present(positives), present({*junk} - {*positives}))
    return truth


def as_box(edges: Sequence[str | float]) -> Box:
    left, top, right, bottom = map(float, edges)
    if not np.isfinite([left, top, right, bottom]).all():
        raise ValueError("an edge is not finite")
    return left, top, right, bottom
