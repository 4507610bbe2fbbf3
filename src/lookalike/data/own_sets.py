"""From a source's images to their roles in a training, and a description of those. It imports no torch."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lookalike.data.records import id_array
from lookalike.data.retrieval_set import RetrievalSet, copies_line
from lookalike.data.sources.checking import unreadable_files
from lookalike.data.sources.mirror import on_disk
from lookalike.data.sources.photo_list import PhotoList
from lookalike.data.sources.source import Source
from lookalike.data.splits import copies_among, drawn_by, train_and_test
from lookalike.errors import LookalikeError
from lookalike.terminal import counted, some_of

LIST_NAMES = ("train.txt", "test.txt", "database.txt")

_CLASSES_SHOWN = 3


def holds_lists(folder: Path) -> bool:
    return all((folder / name).is_file() for name in LIST_NAMES)


def folder_set(source: Source, seed: int) -> RetrievalSet:
    listed = on_disk(source)
    if holds_lists(Path(source.pictures.root)):
        remark = "train.txt, test.txt and database.txt are not read. For their split, use data=lists."
        listed = replace(listed, notes=listed.notes.remarking(remark))
    return with_roles("folder", listed, seed)


def manifest_set(source: Source, seed: int) -> RetrievalSet:
    listed = on_disk(source)
    if not listed.entries and not listed.notes.skipped:
        raise LookalikeError(f"{source.title} has a header but no rows. Give each photo one.")
    for photo in () if listed.notes.problems else sorted(listed.entries, key=lambda photo: photo.row):
        place = f"{source.title}, row {photo.row}"
        # An index keeps the items whose files have gone, so those are only skipped.
        if not source.uploads and not os.path.isfile(listed.root / photo.name):  # noqa: PTH113 (Path's may raise)
            raise LookalikeError(f"{place}: there is no file {photo.name}. Paths are relative to the manifest.")
        if listed.notes.split_source and not photo.roles:
            raise LookalikeError(f"{place} has no split. Give every row one, or none.")
    return with_roles("manifest", listed, seed)


def with_roles(name: str, listed: PhotoList, seed: int) -> RetrievalSet:
    if (notes := listed.notes).problems:
        raise LookalikeError(notes.problems[0])
    remarks = list(notes.remarks)
    if notes.unused_columns:
        remarks.append(f"Unused columns: {some_of(notes.unused_columns, most=50)}.")
    if strays := [photo.name for photo in listed.entries if notes.split_source and not photo.roles]:
        remarks.append(f"Left out {counted(len(strays), 'photo')} beside the splits: {some_of(strays)}.")
    photos = [photo for photo in listed.entries if photo.roles or not notes.split_source]
    unreadable = unreadable_files([listed.root / photo.name for photo in photos])
    skipped = dict(notes.skipped) | {photos[position].name: reason for position, reason in unreadable.items()}
    if not (photos := [photo for photo in photos if photo.name not in skipped]):
        causes = [f" Skipped {name}: {reason}." for name, reason in skipped.items()][:1]
        raise LookalikeError(f"There is no readable photo in {listed.root}. Check data.path.{''.join(causes)}")

    records = replace(listed, entries=photos).records()
    train, val, query, gallery = (
        id_array(image for image, photo in enumerate(photos) if role in photo.roles)
        for role in ("train", "val", "query", "gallery")
    )
    if not notes.split_source:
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
        parents=notes.parents,
        skipped=skipped,
        split_origin=f"given by {notes.split_source}" if notes.split_source else drawn_by(seed),
        remarks=remarks,
        test_is_drawn=not notes.split_source,
    )


def describe_data(dataset: RetrievalSet) -> dict[str, Any]:
    """`overview` is a run's own lines and one on the classes' sizes. The other keys give the same as figures."""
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
