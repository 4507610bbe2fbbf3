"""Oxford and Paris (Philbin et al., 2007 and 2008), and their revisited ground truth (Radenović et al., 2018)."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from lookalike.data.datasets.annotations import read_pickle
from lookalike.data.datasets.benchmark import Benchmark
from lookalike.data.module import with_photos
from lookalike.data.records import Records, id_array
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.data.sources.text_files import read_text
from lookalike.data.truth import Judgement, ScoringRules
from lookalike.errors import LookalikeError
from lookalike.images.decode import Box, ImageSource

ORIGINAL_SIDE = 1024  # the longer side of the query images that the boxes were drawn on

LEAST_DISTRACTORS = 100_000
_BROKEN_IN_PARIS = {
    "louvre": (136, 146),
    "moulinrouge": (422,),
    "museedorsay": (1059,),
    "notredame": (188,),
    "pantheon": (284, 960, 974),
    "pompidou": (195, 196, 201, 467, 640),
    "sacrecoeur": (299, 330, 353),
    "triomphe": (662, 833, 863, 867),
}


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


class Oxford5k(Landmarks):
    """5,063 photos of Oxford, searched by 55 boxes around 11 landmarks (Philbin et al., 2007).

    Example:
        ```python
        data = Oxford5k(path="data/oxford5k", fit_path="data/paris6k")
        ```
    """

    name = "oxford5k"
    image_pattern = r"(?!paris_)[a-z_]+_\d{6}"
    num_images, num_queries = 5063, 55

    def read_queries(self) -> list[LandmarkQuery]:
        if (first := self.find_file("*_query.txt")) is None:
            raise self.missing(f"There is no ground truth (*_query.txt) in {self.location}.")
        return [_read_query(file) for file in sorted(first.parent.glob("[!.]*_query.txt"))]


class Paris6k(Oxford5k):
    """6,392 photos of Paris, searched by 55 boxes around 11 landmarks (Philbin et al., 2008).

    Example:
        ```python
        data = Paris6k(path="data/paris6k", fit_path="data/oxford5k")
        ```
    """

    name = "paris6k"
    image_pattern = r"paris_[a-z]+_\d{6}"
    num_images = 6392
    left_out = frozenset(f"paris_{place}_{n:06}" for place, numbers in _BROKEN_IN_PARIS.items() for n in numbers)


class Oxford105k(Oxford5k):
    """Oxford5k with the 100,000 distractors of the folder `oxc1_100k` in its gallery (Philbin et al., 2007).

    Example:
        ```python
        data = Oxford105k(path="data/oxford105k", fit_path="data/paris6k")
        ```
    """

    name = "oxford105k"

    def read(self) -> RetrievalSet:
        dataset = super().read()
        if self.given_names is not None:
            names = [name for name in self.given_names if "oxc1_100k/" in name]
            records, distractors = dataset.records.with_unlabelled(self.location, names)
            dataset = replace(dataset, records=records)
        elif folder := self.find_file("oxc1_100k"):
            dataset, distractors = with_photos(dataset, "The distractors' folder", str(folder))
        else:
            raise self.missing(f"There is no folder oxc1_100k of distractors in {self.location}.")
        # A few of the published distractors are broken, and copies differ in which they keep.
        few = self.is_partial(LEAST_DISTRACTORS, min(len(distractors), LEAST_DISTRACTORS), "distractors or more")
        rules = replace(dataset.rules, partial=dataset.rules.partial or few)
        return replace(dataset, gallery=np.concatenate([dataset.gallery, distractors]), rules=rules)


def _read_query(file: Path) -> LandmarkQuery:
    """`all_souls_1_query.txt` holds an image and a box; its good, ok and junk lists lie beside it."""
    query = file.name.removesuffix("_query.txt")
    good, ok, junk = (read_text(file.with_name(f"{query}_{kind}.txt")).split() for kind in ("good", "ok", "junk"))
    try:
        image, *edges = read_text(file).split()
        box = as_box(edges)
    except ValueError:
        raise LookalikeError(f"{file} does not hold an image's name and four numbers. Download it again.") from None
    return LandmarkQuery(image.removeprefix("oxc1_"), box, {"": (good + ok, junk)}, query.rpartition("_")[0])


class Revisited(Landmarks):
    revisited = True
    num_queries = 70

    def read_queries(self) -> list[LandmarkQuery]:
        file = self.require_file(f"gnd_{self.name}.pkl")
        truth = read_pickle(file)
        try:
            return [_query(*pair, truth["imlist"]) for pair in zip(truth["qimlist"], truth["gnd"], strict=True)]
        except (KeyError, IndexError, TypeError, ValueError, OverflowError) as error:
            raise LookalikeError(f"{file} is not {self.name}'s ground truth. Download it again.") from error


class RevisitedOxford(Revisited):
    """Oxford5k's photos with 70 queries, scored as easy, medium and hard (Radenović et al., 2018).

    Example:
        ```python
        data = RevisitedOxford(path="data/roxford5k", fit_path="data/paris6k")
        ```
    """

    name = "roxford5k"
    image_pattern, num_images = Oxford5k.image_pattern, Oxford5k.num_images


class RevisitedParis(Revisited):
    """Paris6k's photos with 70 queries, scored as easy, medium and hard (Radenović et al., 2018).

    Example:
        ```python
        data = RevisitedParis(path="data/rparis6k", fit_path="data/oxford5k")
        ```
    """

    name = "rparis6k"
    image_pattern, num_images, left_out = Paris6k.image_pattern, Paris6k.num_images, Paris6k.left_out


def _query(image: str, lists: dict[str, Any], gallery: list[str]) -> LandmarkQuery:
    easy, hard, junk = ([gallery[position] for position in lists[kind]] for kind in ("easy", "hard", "junk"))
    if not all(isinstance(name, str) for name in (image, *easy, *hard, *junk)):
        raise TypeError("a name is not text")
    settings = {"medium": (easy + hard, junk), "easy": (easy, junk + hard), "hard": (hard, junk + easy)}
    return LandmarkQuery(image, as_box(lists["bbx"]), settings)
