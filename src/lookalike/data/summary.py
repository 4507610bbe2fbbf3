"""How a set was read, in a few plain sentences."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from lookalike.data.phrases import counted, some_of

if TYPE_CHECKING:
    from lookalike.data.records import Records
    from lookalike.data.retrieval_set import RetrievalSet

_MOST_REASONS = 5


def summarise(dataset: "RetrievalSet") -> list[str]:
    return [
        _contents(dataset),
        _split(dataset),
        *_skipped(dataset.skipped),
        *dataset.remarks,
        *copies_line(dataset.records, dataset.copies_of_test, "of the images to train or fit on", "test images"),
    ]


def copies_line(records: "Records", copies: np.ndarray, these: str, those: str) -> list[str]:
    names = [records.name(image) for image in copies[:1]]
    return [
        f"Copies across splits: {len(copies):,} {these} have the bytes of {those}, such as {name}." for name in names
    ]


def _contents(dataset: "RetrievalSet") -> str:
    records, everything = dataset.records, np.arange(len(dataset.records))
    unseen = np.setdiff1d(records.classes_among(dataset.query), records.classes_among(dataset.train_rows))
    details = {
        "with several labels": int((records.labels.sum(axis=1) > 1).sum()) if records.labels.ndim == 2 else 0,
        "with no label": len(records) - len(records.labelled(everything)),
        "cropped to a box": len(records.boxes),
    }
    listed = ", ".join(f"{count:,} {what}" for what, count in details.items() if count)
    return (
        f"Read {counted(len(records), 'image')}{f' ({listed})' if listed else ''} "
        f"in {counted(len(records.class_names), 'class', 'classes')}"
        f"{f', {len(unseen):,} of them tested but not trained on' if len(unseen) else ''}."
    )


def _split(dataset: "RetrievalSet") -> str:
    parts = [f"{len(dataset.train_rows):,} train"]
    if len(dataset.val) and dataset.val_is_drawn:
        parts[0] += f" ({len(dataset.val):,} of them held out to validate)"
    elif len(dataset.val):
        parts.append(f"{len(dataset.val):,} val")
    if not len(dataset.query):
        parts.append("none to test")
    elif np.array_equal(dataset.query, dataset.gallery):
        parts.append(f"{len(dataset.query):,} test, which search each other")
    else:
        parts += [counted(len(dataset.query), "query", "queries"), f"{len(dataset.gallery):,} gallery"]
    if len(dataset.fit):
        parts.append(f"{len(dataset.fit):,} more to fit on")
    return f"The split is {dataset.split_origin}: {', '.join(parts)}."


def _skipped(skipped: Mapping[str, str]) -> Iterator[str]:
    by_reason = defaultdict(list)
    for name, reason in skipped.items():
        by_reason[reason.partition(" (")[0]].append(name)  # less the decoder's own words
    commonest = sorted(by_reason.items(), key=lambda item: -len(item[1]))
    for reason, names in commonest[:_MOST_REASONS]:
        yield f"Skipped {len(names):,} ({some_of(names, most=2)}): {reason}."
    if rest := sum(len(names) for _, names in commonest[_MOST_REASONS:]):
        yield f"Skipped {rest:,} more, for other reasons."
