"""CUB-200-2011 (Wah et al., 2011) and Cars196 (Krause et al., 2013)."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from lookalike.data.datasets.annotations import read_matlab
from lookalike.data.datasets.benchmark import Benchmark
from lookalike.data.datasets.landmarks import as_box
from lookalike.data.records import Records
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.data.sources.text_files import read_lines
from lookalike.data.truth import ScoringRules
from lookalike.errors import LookalikeError, require_choice
from lookalike.images.decode import Box


class Annotation(NamedTuple):
    path: str
    number: int  # of the class, from 1
    label: str
    is_test: bool  # in the publisher's split, which is for classification
    box: Box | None


@dataclass(kw_only=True, eq=False)
class FineGrained(Benchmark):
    """
    Attributes:
        split: with `disjoint`, the first half of the classes train and the other half search each other.
            With `classification`, the publisher's training images train and the test images search each other.
        crop_to_boxes: use the object in its box, not the whole image.
    """

    num_images: ClassVar[int]
    num_classes: ClassVar[int]
    split: str = "disjoint"
    crop_to_boxes: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("data.split", self.split, ("disjoint", "classification"))

    def annotations(self) -> tuple[Path, list[Annotation]]:
        """And the folder that their paths start from."""
        raise NotImplementedError

    def read(self) -> RetrievalSet:
        folder, listed = self.annotations()
        by_path = {annotation.path: annotation for annotation in listed}
        files, remarks = self.locate(by_path, folder)
        partial = self.is_partial(self.num_images, len(files))
        present = [by_path[path] for path in sorted(files, key=files.__getitem__)]
        records = Records.of(self.location, [files[each.path] for each in present], [each.label for each in present])
        boxes = {image: each.box for image, each in enumerate(present) if each.box and self.crop_to_boxes}
        disjoint = self.split == "disjoint"
        tested = np.array([each.number > self.num_classes // 2 if disjoint else each.is_test for each in present])
        options = {"split": self.split, "crop_to_boxes": self.crop_to_boxes}
        return RetrievalSet(
            self.name,
            replace(records, boxes=boxes),
            train=np.flatnonzero(~tested),
            query=np.flatnonzero(tested),
            gallery=np.flatnonzero(tested),
            rules=ScoringRules(hit_depths=(1, 2, 4, 8, 16, 32), partial=partial, options=options),
            split_origin="by halves of the classes" if disjoint else "the publisher's, for classification",
            remarks=remarks,
        )


class Cub200(FineGrained):
    """11,788 photos of 200 species of bird, as `CUB_200_2011.tgz` holds them.

    Example:
        ```python
        data = Cub200(path="data/cub200", crop_to_boxes=True)
        ```
    """

    name = "cub200"
    num_images, num_classes = 11_788, 200

    def annotations(self) -> tuple[Path, list[Annotation]]:
        folder = self.require_file("image_class_labels.txt").parent
        paths, classes, labels, trains = (
            _by_id(folder / f"{name}.txt") for name in ("images", "classes", "image_class_labels", "train_test_split")
        )
        boxes = _by_id(folder / "bounding_boxes.txt") if self.crop_to_boxes else None
        listed = []
        for image, path in paths.items():
            try:
                label, is_test = labels[image], {"1": False, "0": True}[trains[image]]
                box = None
                if boxes is not None:
                    left, top, width, height = as_box(boxes[image].split())
                    box = left, top, left + width, top + height
                listed.append(Annotation(path, int(label), classes[label], is_test, box))
            except (KeyError, ValueError):
                raise self.missing(f"The lists in {folder} are not whole for image {image}.") from None
        return folder / "images", listed


class Cars196(FineGrained):
    """16,185 photos of 196 models of car, in either of the publisher's layouts.

    One is `car_ims` with `cars_annos.mat`. The other is `cars_train` and `cars_test` with the development kit
    and `cars_test_annos_withlabels.mat`.

    Example:
        ```python
        data = Cars196(path="data/cars196")
        ```
    """

    name = "cars196"
    num_images, num_classes = 16_185, 196

    def annotations(self) -> tuple[Path, list[Annotation]]:
        if not (self.find_file("cars_train") and self.find_file("cars_meta.mat")):
            file = self.require_file("cars_annos.mat")
            return file.parent, _cars(file, {})
        kit = read_matlab(self.require_file("cars_meta.mat"))
        train, test = self.require_file("cars_train_annos.mat"), self.require_file("cars_test_annos_withlabels.mat")
        return self.location, _cars(train, kit, "cars_train") + _cars(test, kit, "cars_test")


def _by_id(file: Path) -> dict[str, str]:
    """A line is an id, and then what the file says of it."""
    return {words[0]: words[-1] for words in (line.split(None, 1) for _, line in read_lines(file))}


def _cars(file: Path, kit: dict[str, Any], folder: str | None = None) -> list[Annotation]:
    def annotation(row: Any) -> Annotation:
        left, top, right, bottom = as_box([row[f"bbox_{edge}"] for edge in ("x1", "y1", "x2", "y2")])
        path = f"{folder}/{row['fname']}" if folder else str(row["relative_im_path"])
        number, is_test = int(row["class"]), folder == "cars_test" if folder else bool(row["test"])
        return Annotation(path, number, names[number], is_test, (left - 1, top - 1, right, bottom))  # counted from 1

    content = kit | read_matlab(file)
    try:
        names = dict(enumerate(map(str, content["class_names"]), 1))
        return list(map(annotation, content["annotations"]))
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise LookalikeError(f"{file} does not hold the annotations of Cars196. Download it again.") from error
