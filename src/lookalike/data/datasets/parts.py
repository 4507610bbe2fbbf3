"""The manifests behind the results page: parts of three public sets, each split by a fixed rule."""

import csv
import io
from collections.abc import Callable, Sequence
from pathlib import Path

from lookalike.data.datasets.benchmark import Benchmark
from lookalike.data.datasets.caltech import Caltech101
from lookalike.data.datasets.fine_grained import Cub200
from lookalike.data.sources.table import read_table
from lookalike.data.sources.text_files import read_lines
from lookalike.errors import LookalikeError
from lookalike.files import replacing

Manifests = dict[Path, list[Sequence[object]]]  # each file's rows, the header first

_TURNS = ("query", "train", "gallery", "train", "gallery")


def write_manifests(name: str, folder: Path) -> list[Path]:
    """They go beside the images' folders, so that paths, and the draws that follow them, are alike everywhere."""
    contents = {}
    for file, rows in _RULES[name](folder).items():
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
        contents[file] = text.getvalue().encode()
        if file.exists() and file.read_bytes() != contents[file]:
            raise LookalikeError(f"{file} exists, and holds something else. Move it away, and run this again.")
    for file, content in contents.items():
        if not file.exists():
            with replacing(file) as stream:
                stream.write(content)
    return list(contents)


def _caltech101(folder: Path) -> Manifests:
    """Every third image of each class takes its turn. Every fifth class is unseen: its turn to train is skipped."""
    data = Caltech101(path=str(folder))
    top = data.require_file("101_ObjectCategories")
    classes = sorted({file.parent.name for file in top.glob("*/image_0001.jpg")} - {"BACKGROUND_Google"}, key=str.lower)
    rows: list[Sequence[object]] = []
    for position, label in enumerate(classes):
        for file in sorted((top / label).glob("image_[0-9][0-9][0-9][0-9].jpg")):
            turn, passed_over = divmod(int(file.stem[-4:]) - 1, 3)
            if not passed_over:
                role = _TURNS[turn % len(_TURNS)]
                unseen = role == "train" and position % 5 == 4
                rows.append((file.relative_to(top.parent).as_posix(), label, "gallery" if unseen else role))
    _require_size(data, len(rows), 2927)
    return {top.parent / "open-set.csv": [("path", "label", "split"), *rows]}


def _grocery(folder: Path) -> Manifests:
    """Every second photo of the publisher's two lists. In the open set, every third product has none to train on."""
    data = _Grocery(path=str(folder))
    table = data.require_file("classes.csv")
    columns = ["class id (int)", "class name (str)", "coarse class name (str)"]
    classes = {number: names for number, *names in (cells.values() for _, cells in read_table(table, columns))}
    rows = []
    for split in ("train", "test"):
        for number, line in read_lines(file := table.with_name(f"{split}.txt"))[::2]:
            path, product, *_ = (*(cell.strip() for cell in line.split(",")), "")
            if product not in classes:
                raise data.missing(f"{file}, line {number} is not a path followed by a class's number.")
            rows.append((path, *classes[product], split))
    _require_size(data, len(rows), 2563)
    unseen = sorted(label for label, _ in classes.values())[2::3]
    header = ("path", "label", "parent", "split")
    return {
        table.with_name("manifest.csv"): [header, *rows],
        table.with_name("open-set.csv"): [header, *(row for row in rows if row[-1] == "test" or row[1] not in unseen)],
    }


def _cub200(folder: Path) -> Manifests:
    """The publisher's test images, each in its box: split by halves of the classes, or all tested."""
    data = Cub200(path=str(folder))
    data.crop_to_boxes = data.find_file("bounding_boxes.txt") is not None  # a copy without them is cropped already
    images, annotations = data.annotations()
    tested = [each for each in annotations if each.is_test]
    _require_size(data, len(tested), 5794)
    header = ("path", "label", "split", *(("x_1", "y_1", "x_2", "y_2") if data.crop_to_boxes else ()))
    return {
        images.with_name(name): [
            header,
            *(
                (f"images/{each.path}", each.label, "train" if each.number <= trained else "test", *(each.box or ()))
                for each in tested
            ),
        ]
        for name, trained in {"disjoint.csv": Cub200.num_classes // 2, "all-test.csv": 0}.items()
    }


class _Grocery(Benchmark):
    name = "grocery"


def _require_size(data: Benchmark, found: int, expected: int) -> None:
    if found != expected:
        raise data.missing(f"This part of {data.name} has {expected:,} images, but {data.path} gives {found:,}.")


_RULES: dict[str, Callable[[Path], Manifests]] = {"caltech101": _caltech101, "grocery": _grocery, "cub200": _cub200}
