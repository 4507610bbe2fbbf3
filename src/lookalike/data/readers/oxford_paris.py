"""Oxford5k and Oxford105k (Philbin et al., 2007), and Paris6k (Philbin et al., 2008)."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from lookalike.data.module import with_photos
from lookalike.data.readers.landmarks import LandmarkQuery, Landmarks, as_box
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.data.tables import read_text
from lookalike.errors import LookalikeError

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
