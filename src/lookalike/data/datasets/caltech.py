"""Caltech-101 (Fei-Fei, Fergus and Perona, 2004) and Caltech-256 (Griffin, Holub and Perona, 2007)."""

from dataclasses import dataclass

import numpy as np

from lookalike.data.datasets.benchmark import Benchmark
from lookalike.data.records import Records, id_array
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.data.splits import by_class, drawn_by, train_and_test
from lookalike.data.truth import ScoringRules
from lookalike.errors import require_count


@dataclass(kw_only=True, eq=False)
class Caltech101(Benchmark):
    """8,677 photos of 101 kinds of object (Fei-Fei, Fergus and Perona, 2004).

    Half of each class trains, and the other half searches itself. The background folder is no class.

    Attributes:
        unseen_classes: above 0, it is split as Caltech-256 is. So many last classes are searched, and the others train.

    Example:
        ```python
        data = Caltech101(path="data/caltech101")
        ```
    """

    name = "caltech101"
    num_images = 8677
    unseen_classes: int = 0

    def read(self) -> RetrievalSet:
        found = self.find_images(r"(?!BACKGROUND_Google/)([^/]+)/image_\d{4}")
        rules = ScoringRules(partial=self.is_partial(self.num_images, len(found), "images in classes"))
        records = Records.of(self.location, [match.string for match in found], [match[1] for match in found])
        require_count("data.unseen_classes", self.unseen_classes, least=0, most=max(len(records.class_names) - 2, 0))
        if self.unseen_classes:
            trains = records.labels < len(records.class_names) - self.unseen_classes
            return _across_classes(self.name, records, trains, rules, self.split_seed)
        train, test = train_and_test(records, self.split_seed)
        origin = drawn_by(self.split_seed)
        return RetrievalSet(self.name, records, train, query=test, gallery=test, rules=rules, split_origin=origin)


class Caltech256(Benchmark):
    """30,607 photos of 256 kinds of object, and of clutter (Griffin, Holub and Perona, 2007).

    Classes 1 to 200 train. In classes 201 to 256 a fifth are queries, and the rest the gallery.

    Example:
        ```python
        data = Caltech256(path="data/caltech256")
        ```
    """

    name = "caltech256"
    num_images = 30_607
    last_training_class, clutter = 200, 257

    def read(self) -> RetrievalSet:
        # The pattern passes over the archive's strays: 056.dog/greg and 198.spider/RENAME2.
        found = self.find_images(r"((\d{3})\.[^/]+)/\2_\d{4}")
        rules = ScoringRules(partial=self.is_partial(self.num_images, len(found)))
        found = [match for match in found if int(match[2]) != self.clutter]
        records = Records.of(self.location, [match.string for match in found], [match[1] for match in found])
        trains = id_array(int(match[2]) for match in found) <= self.last_training_class
        return _across_classes(self.name, records, trains, rules, self.split_seed)


def _across_classes(name: str, records: Records, trains: np.ndarray, rules: ScoringRules, seed: int) -> RetrievalSet:
    """In each class that does not train, a fifth of the images are queries and the rest are the gallery."""
    tested = np.flatnonzero(~trains)
    classes = by_class(records, tested, f"test {seed}")
    query = np.sort(np.concatenate([id_array(), *(members[::5] for members in classes)]))
    train, gallery = np.flatnonzero(trains), np.setdiff1d(tested, query)
    return RetrievalSet(name, records, train, query=query, gallery=gallery, rules=rules, split_origin=drawn_by(seed))
