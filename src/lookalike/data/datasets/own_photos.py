"""A user's photos as DataModules. Files that cannot be read are skipped and listed, before any split is made."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lookalike.data.datasets.lists import Lists, holds_lists
from lookalike.data.module import RetrievalDataModule
from lookalike.data.records import id_array
from lookalike.data.retrieval_set import RetrievalSet, copies_line
from lookalike.data.sources.addresses import is_address
from lookalike.data.sources.checking import unreadable_files
from lookalike.data.sources.mirror import on_disk
from lookalike.data.sources.photo_list import PhotoList
from lookalike.data.sources.remote import allowed_by
from lookalike.data.sources.source import open_source
from lookalike.data.splits import copies_among, drawn_by, train_and_test
from lookalike.errors import LookalikeError
from lookalike.terminal import counted, some_of

_CLASSES_SHOWN = 3


class Folder(RetrievalDataModule):
    """Photos in a folder for each class, or with no labels at all.

    Folders such as `train/cats` and `test/cats` give the split. Otherwise half of each class is tested.

    Example:
        ```python
        data = Folder(path="photos")
        print(data.dataset.overview)
        ```
    """

    def read(self) -> RetrievalSet:
        if not is_address(self.path) and self.location.is_file():
            raise LookalikeError(f"{self.path} is a file. Use data=manifest for a table, or give a folder.")
        listed = on_disk(open_source(self.path))
        if not is_address(self.path) and holds_lists(self.location):
            listed.remarks.append("train.txt, test.txt and database.txt are not read. For their split, use data=lists.")
        return with_roles("folder", listed, self.split_seed)


@dataclass(kw_only=True, eq=False)
class Manifest(RetrievalDataModule):
    """Photos listed in a table with the column `path` and, if wanted, `label`, `parent` and `split`.

    It is CSV, Parquet, JSON Lines or WebDataset shards, on disk or behind an address such as `s3://`.

    Attributes:
        label_separator: what stands between several labels in one cell, such as `;`.
        allow: the kinds of address that its cells may name, such as `s3`, or beginnings of addresses.

    Example:
        ```python
        data = Manifest(path="photos.csv", label_separator=";")
        ```
    """

    label_separator: str | None = None
    allow: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        allowed_by(self.allow or ())

    def read(self) -> RetrievalSet:
        if self.path is None or not (is_address(self.path) or any(sign in str(self.path) for sign in "*{")):
            _ = self.location  # says what is wrong with it
        if (source := open_source(self.path, self.label_separator, self.allow or ())).types is None:
            raise LookalikeError(f"{self.path} is a folder of photos. Use data=folder, or give a table.")
        if not (listed := on_disk(source)).entries and not listed.skipped:
            raise LookalikeError(f"{self.path} has a header but no rows. Give each photo one.")
        for photo in sorted(listed.entries, key=lambda photo: photo.row):
            place = f"{self.path}, row {photo.row}"
            if not os.path.isfile(listed.root / photo.name):  # noqa: PTH113 (Path's raises on too long a name)
                listed.problems.append(f"{place}: there is no file {photo.name}. Paths are relative to the manifest.")
            if listed.split_source and not photo.roles:
                listed.problems.append(f"{place} has no split. Give every row one, or none.")
        return with_roles("manifest", listed, self.split_seed)


def with_roles(name: str, listed: PhotoList, seed: int) -> RetrievalSet:
    if listed.problems:
        raise LookalikeError(listed.problems[0])
    remarks = list(listed.remarks)
    if listed.unused_columns:
        remarks.append(f"Unused columns: {some_of(listed.unused_columns, most=50)}.")
    if strays := [photo.name for photo in listed.entries if listed.split_source and not photo.roles]:
        remarks.append(f"Left out {counted(len(strays), 'photo')} beside the splits: {some_of(strays)}.")
    photos = [photo for photo in listed.entries if photo.roles or not listed.split_source]
    unreadable = unreadable_files([listed.root / photo.name for photo in photos])
    skipped = listed.skipped | {photos[position].name: reason for position, reason in unreadable.items()}
    if not (photos := [photo for photo in photos if photo.name not in skipped]):
        causes = [f" Skipped {name}: {reason}." for name, reason in skipped.items()][:1]
        raise LookalikeError(f"There is no readable photo in {listed.root}. Check data.path.{''.join(causes)}")

    records = listed.records(photos)
    train, val, query, gallery = (
        id_array(image for image, photo in enumerate(photos) if role in photo.roles)
        for role in ("train", "val", "query", "gallery")
    )
    if not listed.split_source:
        train, query = train_and_test(records, seed)
        gallery = query
    if bool(len(query)) != bool(len(gallery)):
        have, lack = ("query", "gallery") if len(query) else ("gallery", "query")
        raise LookalikeError(f"The data has {have} rows but no {lack} rows. Add some, or use test, which is both.")
    remarks += copies_line(records, copies_among(records, val, train), "of the val images", "training images")
    outside = np.setdiff1d(query, gallery)
    remarks += copies_line(records, copies_among(records, outside, gallery), "of the queries", "gallery images")
    return RetrievalSet(
        name,
        records,
        train,
        val,
        query,
        gallery,
        parents=listed.parents,
        skipped=skipped,
        split_origin=f"given by {listed.split_source}" if listed.split_source else drawn_by(seed),
        remarks=remarks,
        test_is_drawn=not listed.split_source,
    )


def describe_data(path: Path, label_separator: str | None = None) -> dict[str, Any]:
    """`overview` is a run's own lines and one on the classes' sizes. The other keys give the same as figures."""
    if path.is_dir():
        dataset = (Lists if holds_lists(path) else Folder)(path=str(path)).dataset
    else:
        dataset = Manifest(path=str(path), label_separator=label_separator).dataset
    records = dataset.records
    labels = records.labels[records.labelled(np.arange(len(records)))]
    sizes = labels.sum(axis=0) if labels.ndim == 2 else np.bincount(labels)
    smallest, largest = (
        {records.class_names[label]: int(sizes[label]) for label in np.argsort(order, kind="stable")[:_CLASSES_SHOWN]}
        for order in (sizes, -sizes)
    )
    extremes = [
        f"{which} classes: {', '.join(f'{name} ({size:,})' for name, size in classes.items())}."
        for which, classes in (("Smallest", smallest), ("Largest", largest))
        if classes
    ]
    return {
        "overview": [*dataset.overview, *dataset.notes, *extremes],
        "images": len(records),
        "classes": len(records.class_names),
        "train": len(dataset.train_rows),
        "val": 0 if dataset.val_is_drawn else len(dataset.val),
        "query": len(dataset.query),
        "gallery": len(dataset.gallery),
        "split": dataset.split_origin,
        "smallest_classes": smallest,
        "largest_classes": largest,
        "copies_across_splits": len(dataset.copies_of_test),
        "skipped": dict(dataset.skipped),
    }
