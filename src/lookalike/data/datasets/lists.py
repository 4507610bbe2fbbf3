"""The three lists that hashing repositories share, and the benchmarks that come as such lists."""

import posixpath
import re
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

import numpy as np

from lookalike.data.datasets.benchmark import Benchmark
from lookalike.data.own_sets import LIST_NAMES
from lookalike.data.records import Records, id_array
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.data.sources.spelling import tidy
from lookalike.data.sources.text_files import read_lines
from lookalike.data.truth import ScoringRules
from lookalike.errors import LookalikeError
from lookalike.terminal import counted

_FLAGS = {"0": "0", "1": "1", "0.0": "0", "1.0": "1"}


def read_list(file: Path) -> dict[str, str]:
    """Each path's flags, as in "0110". A line is a path, and then a 0 or 1 for each label."""
    listed: dict[str, str] = {}
    for number, line in read_lines(file):
        words = line.split()
        count = next((count for count, word in enumerate(reversed(words)) if word not in _FLAGS), 0)
        if count < 2 or re.search(r"\s[-+.\d]+$", (path := line.rsplit(None, count)[0])[-30:]):
            raise LookalikeError(
                f"{file}, line {number} is not a path followed by a 0 or 1 for each label, with blanks between. "
                "For a table with a header, or with a class's name or number, use data=manifest."
            )
        flags = "".join(map(_FLAGS.__getitem__, words[-count:]))
        if count != len(first := next(iter(listed.values()), flags)):
            raise LookalikeError(f"{file}, line {number} has {count} flags, and its first line {len(first)}. Mend it.")
        if listed.setdefault(path := posixpath.normpath(path.strip('"').replace("\\", "/")), flags) != flags:
            raise LookalikeError(f"{file}, line {number} gives {path} other labels than before. Keep one of them.")
    if not listed:
        raise LookalikeError(f"{file} is empty. List an image on each line.")
    return listed


class Lists(Benchmark):
    """`train.txt`, `test.txt` (the queries) and `database.txt` (the gallery), anywhere below `path`, as are the images.

    A line is a path and then a 0 or 1 for each label. Images that share a label are relevant to each other.
    A `classes.txt` beside the lists names the labels. AP is over the whole gallery, unless `cutoff` is given.

    Example:
        ```python
        data = Lists(path="data/voc2007", cutoff=1000)
        ```
    """

    name = "lists"
    usual_cutoff: ClassVar[int | None] = None
    usual_sizes: ClassVar[Mapping[str, int]] = {}

    def read(self) -> RetrievalSet:
        folder = self.require_file("database.txt").parent
        lists = {name: read_list(folder / name) for name in LIST_NAMES}
        flags = _joined(folder, lists)
        files, remarks = self.locate(flags, folder)
        partial = False
        for name, listed in lists.items():
            partial |= self._is_cut(name, len(listed))
            partial |= self.lacks_some(listed, files, f"images in {name}")

        paths = sorted(files, key=files.__getitem__)
        class_names = _class_names(folder / "classes.txt", len(flags[paths[0]]))
        label_sets = [
            [name for name, flag in zip(class_names, flags[path], strict=True) if flag == "1"] for path in paths
        ]
        records = Records.of_label_sets(self.location, [files[path] for path in paths], label_sets)
        train, query, gallery = (
            id_array(image for image, path in enumerate(paths) if path in listed) for listed in lists.values()
        )
        return RetrievalSet(
            self.name,
            records,
            train,
            query=query,
            gallery=gallery,
            rules=ScoringRules(ap="at_k" if self.usual_cutoff else "step", cutoff=self.usual_cutoff, partial=partial),
            notes=_notes(records, query, gallery),
            split_origin="given by train.txt, test.txt and database.txt",
            remarks=remarks,
        )

    def _is_cut(self, name: str, size: int) -> bool:
        usual = self.usual_sizes.get(name, size)
        if size > usual or (size < usual and not self.allow_partial):
            cutoff = f" data.cutoff={self.usual_cutoff}" if self.usual_cutoff else ""
            raise LookalikeError(
                f"{self.name} has {usual:,} images in {name}, but {self.path} lists {size:,}. For another split, "
                f"use data=lists{cutoff}.{' For a part of this one, data.allow_partial=true.' * (size < usual)}"
            )
        return size < usual


class NusWide(Lists):
    """NUS-WIDE's 21 commonest labels (Chua et al., 2009), by AP at 5,000.

    Example:
        ```python
        data = NusWide(path="data/nuswide")
        ```
    """

    name = "nuswide"
    usual_cutoff = 5000
    usual_sizes: ClassVar = {"train.txt": 10_500, "test.txt": 2100}


class Coco(Lists):
    """MS-COCO 2014 (Lin et al., 2014) with its 80 kinds of object as labels, by AP at 5,000.

    Example:
        ```python
        data = Coco(path="data/coco")
        ```
    """

    name = "coco"
    usual_cutoff = 5000
    usual_sizes: ClassVar = {"train.txt": 10_000, "test.txt": 5000}


class MirFlickr(Lists):
    """MIRFlickr-25K (Huiskes and Lew, 2008), by AP over the whole gallery.

    Example:
        ```python
        data = MirFlickr(path="data/mirflickr")
        ```
    """

    name = "mirflickr"
    usual_sizes: ClassVar = {"train.txt": 4000, "test.txt": 1000, "database.txt": 20_000}


def _joined(folder: Path, lists: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
    widths = {name: len(next(iter(listed.values()))) for name, listed in lists.items()}
    if len(set(widths.values())) > 1:
        counts = ", ".join(f"{width} in {name}" for name, width in widths.items())
        raise LookalikeError(f"The lists in {folder} differ in their number of labels: {counts}. Use one set of lists.")
    flags: dict[str, str] = {}
    for name, listed in lists.items():
        if path := next((path for path, own in listed.items() if flags.setdefault(path, own) != own), None):
            raise LookalikeError(f"{folder / name} gives {path} other labels than an earlier list. Correct one.")
    return flags


def _class_names(file: Path, count: int) -> list[str]:
    if not file.is_file():
        return [f"{label:0{len(str(count - 1))}}" for label in range(count)]
    names = [tidy(line) for _, line in read_lines(file)]
    if not len(names) == len(set(names)) == count:
        raise LookalikeError(f"{file} does not give {count} different names, one a line. Correct it, or remove it.")
    return names


def _notes(records: Records, query: np.ndarray, gallery: np.ndarray) -> list[str]:
    notes = []
    if unlabelled := len(query) - len(records.labelled(query)):
        notes.append(
            f"`map` leaves out {counted(unlabelled, 'query', 'queries')} with no label. "
            "`map_all_queries` gives such a query 0, as hashing repositories do."
        )
    if inside := len(np.intersect1d(query, gallery)):
        notes.append(
            f"The gallery holds {inside:,} of its own queries. Here a query never finds itself; "
            "hashing repositories count that as a hit, and so score higher."
        )
    return notes
