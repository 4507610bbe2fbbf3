"""Revisited Oxford and Paris (Radenović et al., 2018): the same images, with new ground truth."""

from typing import Any

from lookalike.data.pickles import read_pickle
from lookalike.data.readers.landmarks import LandmarkQuery, Landmarks, as_box
from lookalike.data.readers.oxford_paris import Oxford5k, Paris6k
from lookalike.errors import LookalikeError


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
