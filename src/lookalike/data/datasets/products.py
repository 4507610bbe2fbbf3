"""Stanford Online Products (Song et al., 2016) and DeepFashion In-Shop (Liu et al., 2016)."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from lookalike.data.datasets.benchmark import Benchmark
from lookalike.data.records import Records, id_array
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.data.sources.table import read_table
from lookalike.data.truth import ScoringRules
from lookalike.errors import LookalikeError


class Products(Benchmark):
    """Lists give each image's product, and the part that it is in."""

    sizes: ClassVar[Mapping[str, int]]  # of each part

    def place(self, folder: Path, listed: Mapping[str, tuple[str, str]]) -> tuple[Records, list[str], bool, list[str]]:
        """The records, each one's part, whether some are missing, and remarks."""
        files, remarks = self.locate(listed, folder)
        paths = sorted(files, key=files.__getitem__)
        parts = [listed[path][1] for path in paths]
        lacking = [self.is_partial(size, parts.count(part), f"{part} images") for part, size in self.sizes.items()]
        records = Records.of(self.location, [files[path] for path in paths], [listed[path][0] for path in paths])
        return records, parts, any(lacking), remarks


class OnlineProducts(Products):
    """120,053 photos from eBay. 11,318 products train, and 11,316 others search each other.

    The 12 kinds of product, such as bicycles and kettles, are the superclasses.

    Example:
        ```python
        data = OnlineProducts(path="data/sop")
        ```
    """

    name = "sop"
    sizes: ClassVar = {"train": 59_551, "test": 60_502}

    def read(self) -> RetrievalSet:
        folder = self.require_file("Ebay_train.txt").parent
        listed, parents = {}, {}
        for part in self.sizes:
            file = folder / f"Ebay_{part}.txt"
            for row, cells in read_table(file, ["class_id", "super_class_id", "path"]):
                if not all(cells.values()):
                    raise self.missing(f"{file}, line {row} is not whole.")
                listed[cells["path"]] = cells["class_id"], part
                parents[cells["class_id"]] = {cells["super_class_id"] + "/"}  # the slash keeps it apart from a class
        records, parts, partial, remarks = self.place(folder, listed)
        train, test = (id_array(image for image, own in enumerate(parts) if own == part) for part in self.sizes)
        return RetrievalSet(
            self.name,
            records,
            train,
            query=test,
            gallery=test,
            rules=ScoringRules(hit_depths=(1, 10, 100, 1000), partial=partial),
            parents=parents,
            split_origin="given by Ebay_train.txt and Ebay_test.txt",
            remarks=remarks,
        )


class InShop(Products):
    """In-Shop Clothes (Liu et al., 2016).

    52,712 photos of 7,982 pieces of clothing. No piece that trains is among the queries or in the gallery.

    The images are those of `img`, or of `img_highres` where only that is there. Results record which.

    Example:
        ```python
        data = InShop(path="data/inshop")
        ```
    """

    name = "inshop"
    sizes: ClassVar = {"train": 25_882, "query": 14_218, "gallery": 12_612}

    def read(self) -> RetrievalSet:
        file, listed = self.require_file("list_eval_partition.txt"), {}
        for row, cells in read_table(file, ["image_name", "item_id", "evaluation_status"]):
            if (part := cells["evaluation_status"].lower()) not in self.sizes:
                raise LookalikeError(f"{file}, line {row} does not end in train, query or gallery. Download it again.")
            listed[cells["image_name"]] = cells["item_id"], part
        records, parts, partial, remarks = self.place(file.parent, listed)
        train, query, gallery = (
            id_array(image for image, own in enumerate(parts) if own == part) for part in self.sizes
        )
        options = {"high_resolution": any(b"img_highres/" in name for name in records.names.tolist())}
        return RetrievalSet(
            self.name,
            records,
            train,
            query=query,
            gallery=gallery,
            rules=ScoringRules(hit_depths=(1, 10, 20, 30, 40, 50), partial=partial, options=options),
            split_origin=f"given by {file.name}",
            remarks=remarks,
        )
