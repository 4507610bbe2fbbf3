"""What every reader returns: images, their roles and the ground truth; and how they were read, in plain sentences."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from lookalike.data.records import Records, id_array
from lookalike.data.splits import copies_among, hold_out
from lookalike.data.truth import Judgement, ScoringRules, Task, by_label
from lookalike.terminal import counted, some_of

VAL_FRACTION, VAL_GALLERY_SIZE = 0.1, 100_000

_MOST_REASONS = 5


@dataclass(frozen=True)
class RetrievalSet:
    """What a reader returns: images with their roles. Roles are arrays of ids into `records`, and may overlap.

    Attributes:
        name: of the data, for reports.
        train: the images to learn from.
        val: the images to validate on. Without any, a share of `train` is held out.
        query: the images to search with.
        gallery: the images to search in. A query never finds itself.
        fit: other photos, to fit whitening and codebooks on.
        listed_truth: for each setting, each query's judgement. Without it, labels decide.
        parents: the class hierarchy, from child to parents.
        skipped: unreadable files, with the reason.
        notes: what a reader of the figures should know.
        val_is_drawn: the validation images were held out from the training rows, not given.
        test_is_drawn: the data gave no split, so which images are tested is ours to choose.
        val_gallery_size: set where validation searches only so many of its images.
        split_origin: ends the sentence "The split is ...".
        remarks: the reader's own lines for the `overview`.
    """

    name: str
    records: Records
    train: np.ndarray = field(default_factory=id_array)
    val: np.ndarray = field(default_factory=id_array)
    query: np.ndarray = field(default_factory=id_array)
    gallery: np.ndarray = field(default_factory=id_array)
    fit: np.ndarray = field(default_factory=id_array)
    rules: ScoringRules = field(default_factory=ScoringRules)
    listed_truth: Mapping[str, Mapping[int, Judgement]] | None = None
    parents: Mapping[str, Collection[str]] = field(default_factory=dict)
    skipped: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    val_is_drawn: bool = False
    test_is_drawn: bool = False
    split_origin: str = "fixed by the data's rules"
    remarks: Sequence[str] = ()
    val_gallery_size: int | None = None

    @cached_property
    def overview(self) -> list[str]:
        """How the data was read: its classes, its split, what was skipped or unused, and copies across splits."""
        return summarise(self)

    @cached_property
    def train_rows(self) -> np.ndarray:
        """What the data gives to train on, before any is held out. These decide which classes are seen."""
        return np.union1d(self.train, self.val) if self.val_is_drawn else self.train

    @cached_property
    def labelled_train(self) -> np.ndarray:
        return self.records.labelled(self.train)

    @cached_property
    def unlabelled_pool(self) -> np.ndarray:
        """What a method learns from if it reads no labels. A benchmark without training images has only its gallery."""
        return pool if len(pool := np.union1d(self.train, self.fit)) else np.sort(self.gallery)

    @cached_property
    def validation(self) -> Task | None:
        """Held-out images search the training and validation images."""
        queries, gallery = self.val, self.records.shuffled(np.union1d(self.train, self.val))
        if size := self.val_gallery_size:
            queries, classes = (
                np.sort(self.records.shuffled(queries, "queries")[: size // 10]),
                self.records.main_classes,
            )
            # The queries, then their classes: a plain sample would leave a small class nothing to find.
            priority = np.isin(gallery, queries) + 1 * np.isin(classes[gallery], classes[queries])
            gallery = gallery[np.sort(np.argsort(-priority, kind="stable")[:size])]
        truths = {"": by_label(self.records.labels, gallery)}
        task = Task(queries, gallery, truths, ScoringRules(), self._in_classes_of(self.train, queries))
        return task if any(1 < len(truths[""][query].positives) < len(gallery) for query in queries) else None

    def with_drawn_validation(self, fraction: float = VAL_FRACTION, class_fraction: float = 0.0, seed: int = 0) -> Self:
        """With some of the training images held out, unless it has validation images."""
        if len(self.val):
            return self
        val = hold_out(self.records, self.train, fraction, class_fraction, seed)
        return replace(self, train=np.setdiff1d(self.train, val), val=val, val_is_drawn=True)

    def with_validation_of(self, size: int | None) -> Self:
        """With at most `size` images in validation's gallery."""
        if size is None or not len(self.val) or (count := len(np.union1d(self.train, self.val))) <= size:
            return self
        note = (
            f"Validation searches {size:,} of its {count:,} images, with {min(size // 10, len(self.val)):,} queries, "
            "so its mAP is not the whole gallery's. data.val_gallery_size=null takes all."
        )
        return replace(self, val_gallery_size=size, notes=[*self.notes, note])

    @cached_property
    def test(self) -> Task | None:
        if not len(self.query) or not len(self.gallery):
            return None
        gallery = self.records.shuffled(self.gallery)
        if self.listed_truth is not None:
            return Task(self.query, gallery, self.listed_truth, self.rules)
        truths = {"": by_label(self.records.labels, gallery)}
        return Task(self.query, gallery, truths, self.rules, self._in_classes_of(self.train_rows, self.query))

    def without(self, held_out: np.ndarray) -> Self:
        """With these training images among those that validate."""
        return replace(self, train=np.setdiff1d(self.train, held_out), val=np.union1d(self.val, held_out))

    def overlaps_test(self, ids: np.ndarray) -> bool:
        """Whether any of these images is a query or in the gallery: by its path, or as a copy under another."""
        return bool(self._has_test_path[ids].any() or np.isin(ids, self.copies_of_test).any())

    @cached_property
    def copies_of_test(self) -> np.ndarray:
        """The images that are not tested, but have the bytes of one that is."""
        others = np.union1d(np.union1d(self.train, self.val), self.fit)
        return copies_among(self.records, others[~self._has_test_path[others]], np.union1d(self.query, self.gallery))

    @cached_property
    def _has_test_path(self) -> np.ndarray:
        tested = set(self.records.names[np.union1d(self.query, self.gallery)].tolist())
        return np.array([name in tested for name in self.records.names.tolist()], bool)

    @cached_property
    def split_digest(self) -> str:
        """Equal for two sets only if the same images, with the same labels, have the same roles."""
        records, digest = self.records, hashlib.sha256()
        label_names = np.array([*records.class_names, ""], dtype=object)
        for role in (np.union1d(self.train, self.val), self.query, self.gallery):
            ordered = role[np.argsort(records.names[role], kind="stable")]
            digest.update(b"\0".join(records.names[ordered].tolist()))
            labels = records.labels[ordered]
            named = label_names[labels].tolist() if labels.ndim == 1 else [label_names.tolist(), labels.tobytes()]
            digest.update(ascii(named).encode())
        changed = (records.boxes, records.clockwise_turns)
        digest.update(ascii([sorted((records.name(i), how) for i, how in c.items()) for c in changed]).encode())
        return digest.hexdigest()[:16]

    @cached_property
    def content_digest(self) -> str:
        """Of what `split_digest` leaves out: the pictures themselves, those to fit on, and the hierarchy."""
        edges = sorted((child, parent) for child, parents in self.parents.items() for parent in parents)
        records, digest = self.records, hashlib.sha256(ascii(edges).encode())
        for role in (np.union1d(self.train, self.val), self.query, self.gallery, self.fit):
            digest.update(b"|" + records.digests[role[np.argsort(records.names[role], kind="stable")]].tobytes())
        return digest.hexdigest()[:16]

    def tested_among(self, digests: np.ndarray) -> np.ndarray:
        """The queries and gallery images that are among these pictures."""
        tested = np.union1d(self.query, self.gallery)
        return tested[np.isin(self.records.digests[tested], digests[digests != 0])]

    def without_testing(self, known: np.ndarray) -> Self:
        note = f"The test leaves out {counted(len(known), 'photo')} that the model was trained or validated on."
        query, gallery = (role[~np.isin(role, known)] for role in (self.query, self.gallery))
        return replace(self, query=query, gallery=gallery, notes=[*self.notes, note])

    @cached_property
    def validation_digest(self) -> str:
        bound = [b"%d" % self.val_gallery_size] if self.val_gallery_size else []
        return hashlib.sha256(b"\0".join([*sorted(self.records.names[self.val].tolist()), *bound])).hexdigest()[:16]

    def _in_classes_of(self, images: np.ndarray, queries: np.ndarray) -> np.ndarray:
        labels, classes = self.records.labels[queries], self.records.classes_among(images)
        return np.isin(labels, classes) if labels.ndim == 1 else labels[:, classes].any(axis=1)


def summarise(dataset: RetrievalSet) -> list[str]:
    return [
        _contents(dataset),
        _split(dataset),
        *_skipped(dataset.skipped),
        *dataset.remarks,
        *copies_line(dataset.records, dataset.copies_of_test, "of the images to train or fit on", "test images"),
    ]


def copies_line(records: Records, copies: np.ndarray, these: str, those: str) -> list[str]:
    names = [records.name(image) for image in copies[:1]]
    return [
        f"Copies across splits: {len(copies):,} {these} have the bytes of {those}, such as {name}." for name in names
    ]


def _contents(dataset: RetrievalSet) -> str:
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


def _split(dataset: RetrievalSet) -> str:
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
