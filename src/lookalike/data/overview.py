"""What training would make of a folder or a table, without training."""

from pathlib import Path
from typing import Any

import numpy as np

from lookalike.data.readers.lists import Lists, holds_lists
from lookalike.data.readers.own_photos import Folder, Manifest

_CLASSES_SHOWN = 3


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
