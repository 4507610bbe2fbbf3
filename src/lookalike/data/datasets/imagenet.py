"""ImageNet (ILSVRC 2012; Russakovsky et al., 2015), and the 100 classes of it that hashing papers share."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lookalike.data.datasets.annotations import read_matlab
from lookalike.data.datasets.benchmark import Benchmark
from lookalike.data.datasets.lists import read_list
from lookalike.data.records import Records, id_array, name_array, shuffle_keys
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.data.sources.table import read_table
from lookalike.data.sources.text_files import read_text
from lookalike.data.truth import ScoringRules
from lookalike.errors import LookalikeError, require_count

_TRAINING_IMAGE, _VALIDATION_IMAGE = r"(n\d{8})_\d+", r"ILSVRC2012_val_(\d{8})"


@dataclass(kw_only=True, eq=False)
class ImageNet(Benchmark):
    """The 1,000 classes of ILSVRC 2012 (Russakovsky et al., 2015).

    The validation images search the training images. With `unseen_classes`, only classes kept from training.

    Example:
        ```python
        data = ImageNet(path="data/imagenet", unseen_classes=100)
        ```
    """

    name = "imagenet"
    num_training, num_validation = 1_281_167, 50_000
    unseen_classes: int = 0
    val_fraction: float = 0.002  # each validation image searches the whole training set, in every epoch

    def read(self) -> RetrievalSet:
        found = self.find_images(f"(?:{_TRAINING_IMAGE}|{_VALIDATION_IMAGE})")
        training, validation = [match for match in found if match[1]], [match for match in found if match[2]]
        partial = self.is_partial(self.num_training, len(training), "training images")
        partial |= self.is_partial(self.num_validation, len(validation), "validation images")
        labels = [match[1] for match in training] + self._validation_labels(validation)
        records = Records.of(self.location, [match.string for match in training + validation], labels)

        require_count("data.unseen_classes", self.unseen_classes, least=0, most=max(len(records.class_names) - 2, 0))
        unseen = np.isin(
            records.labels, np.argsort(shuffle_keys(name_array(records.class_names)))[: self.unseen_classes]
        )
        tested, is_training = unseen | (not self.unseen_classes), np.arange(len(records)) < len(training)
        return RetrievalSet(
            self.name,
            records,
            train=np.flatnonzero(is_training & ~unseen),
            query=np.flatnonzero(~is_training & tested),
            gallery=np.flatnonzero(is_training & tested),
            rules=ScoringRules(partial=partial, options={"unseen_classes": self.unseen_classes}),
        )

    def _validation_labels(self, images: list[re.Match[str]]) -> list[str]:
        """From their class folders or, where they lie flat, from the development kit or Kaggle's table."""
        folders = [Path(match.string).parent.name for match in images]
        if all(re.fullmatch(r"n\d{8}", folder) for folder in folders):
            return folders
        if table := self.find_file("LOC_val_solution.csv"):
            rows = read_table(table, ["imageid", "predictionstring"])
            labels = {cells["imageid"][-8:]: cells["predictionstring"][:9] for _, cells in rows}
        elif truth := self.find_file("ILSVRC2012_validation_ground_truth.txt"):
            wnids = _read_wnids(truth.with_name("meta.mat"))
            labels = {f"{image:08}": wnids.get(number, "") for image, number in enumerate(read_text(truth).split(), 1)}
        else:
            raise self.missing("The validation images lie flat, and need ILSVRC2012_devkit_t12 unpacked beside them.")
        if unknown := next((match.string for match in images if not labels.get(match[2])), None):
            raise LookalikeError(f"The validation labels in {self.path} do not cover {unknown}. Download them again.")
        return [labels[match[2]] for match in images]


def _read_wnids(file: Path) -> dict[str, str]:
    try:
        return {str(synset["ILSVRC2012_ID"]): str(synset["WNID"]) for synset in read_matlab(file)["synsets"]}
    except (KeyError, TypeError) as error:
        raise LookalikeError(f"{file} does not list ImageNet's classes. Download it again.") from error


class ImageNet100(Benchmark):
    """The 100 classes of ImageNet that HashNet's lists name (Cao et al., 2017).

    The lists give each image's path on their author's machine, so images are found by their names alone.

    Example:
        ```python
        data = ImageNet100(path="data/imagenet")
        ```
    """

    name = "imagenet100"
    sizes = (("train.txt", 13_000), ("test.txt", 5000), ("database.txt", 128_503))

    def read(self) -> RetrievalSet:
        found = self.find_images(f"(?:{_TRAINING_IMAGE}|{_VALIDATION_IMAGE})")
        paths = {match.string.rpartition("/")[2]: match.string for match in found}
        labels: dict[str, str] = {}
        roles, partial = [], False
        for list_name, size in self.sizes:
            present = {paths[name]: label for name, label in self._read_list(list_name).items() if name in paths}
            partial |= self.is_partial(size, len(present), f"images in {list_name}")
            labels |= present
            roles.append(present)
        ids = {path: image for image, path in enumerate(sorted(labels))}
        train, query, gallery = (id_array(sorted(ids[path] for path in role)) for role in roles)
        records = Records.of(self.location, list(ids), [labels[path] for path in ids])
        rules = ScoringRules(ap="at_k", cutoff=1000, partial=partial)
        return RetrievalSet(self.name, records, train, query=query, gallery=gallery, rules=rules)

    def _read_list(self, name: str) -> dict[str, str]:
        listed = read_list(file := self.require_file(name))
        if path := next((path for path, flags in listed.items() if flags.count("1") != 1), None):
            raise LookalikeError(f"{file} does not give {path} exactly one class. Download it again.")
        return {path.rpartition("/")[2]: f"{flags.index('1'):02}" for path, flags in listed.items()}
