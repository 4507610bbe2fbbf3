"""A table of images."""

import hashlib
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from lookalike.cache.folder import remembered_for_each
from lookalike.files import file_digest, path_from
from lookalike.images.decode import Box, ImageSource
from lookalike.ranks import from_all_ranks, own_share
from lookalike.relevance import is_labelled
from lookalike.threads import available_cores, chunks, in_threads

UNLABELLED = -1


def id_array(ids: Iterable[int] = ()) -> np.ndarray:
    return np.fromiter(ids, np.int64)


def name_array(names: Iterable[str]) -> np.ndarray:
    return np.array([os.fsencode(name) for name in names], dtype=np.bytes_)


def shuffle_keys(names: np.ndarray, salt: str = "") -> np.ndarray:
    """A number for each name that follows neither class nor file order, and is the same everywhere."""
    prefix = salt.encode()
    digests = b"".join(hashlib.blake2b(prefix + name, digest_size=8).digest() for name in names.tolist())
    return np.frombuffer(digests, "<u8")


@dataclass(frozen=True)
class Records:
    """A table of images, whose row is an image's id. `Records.of` makes one.

    Its columns are flat arrays, so forked loader workers share them.
    """

    root: Path
    names: np.ndarray  # paths relative to `root`, as bytes
    labels: np.ndarray  # (N,) positions in `class_names` or UNLABELLED; or (N, classes) booleans, for several labels
    class_names: Sequence[str] = ()
    as_viewed: bool = False
    boxes: Mapping[int, Box] = field(default_factory=dict)
    clockwise_turns: Mapping[int, int] = field(default_factory=dict)

    @classmethod
    def of(
        cls, root: Path, names: Sequence[str], labels: Sequence[str | None] | None = None, *, as_viewed: bool = False
    ) -> Self:
        """From file names below `root`, and each one's class or None. `as_viewed` turns photos upright by EXIF.

        Classes are numbered once, over all images, so a split that lacks a class shifts nothing.
        """
        labels = [None] * len(names) if labels is None else labels
        class_names = sorted({label for label in labels if label})
        numbers: dict[str | None, int] = {label: number for number, label in enumerate(class_names)}
        column = id_array(numbers.get(label, UNLABELLED) for label in labels)
        return cls(root, name_array(names), column, class_names, as_viewed)

    @classmethod
    def of_label_sets(
        cls, root: Path, names: Sequence[str], label_sets: Sequence[Collection[str]], *, as_viewed: bool = False
    ) -> Self:
        """Multi-hot rows if any image has several labels, and plain classes otherwise."""
        if all(len(labels) < 2 for labels in label_sets):
            return cls.of(root, names, [next(iter(labels), None) for labels in label_sets], as_viewed=as_viewed)
        numbers = {label: number for number, label in enumerate(sorted(set().union(*label_sets)))}
        rows = np.zeros((len(names), len(numbers)), bool)
        for row, labels in zip(rows, label_sets, strict=True):
            row[[numbers[label] for label in labels]] = True
        return cls(root, name_array(names), rows, list(numbers), as_viewed)

    def __len__(self) -> int:
        return len(self.names)

    def name(self, image: int) -> str:
        return os.fsdecode(self.names[image])

    def label_set(self, image: int) -> list[str]:
        return [self.class_names[label] for label in self.classes_among(np.array([image]))]

    def label(self, image: int) -> str | None:
        """As text to show."""
        return ", ".join(self.label_set(image)) or None

    def labelled(self, ids: np.ndarray) -> np.ndarray:
        return ids[is_labelled(self.labels[ids])]

    def classes_among(self, ids: np.ndarray) -> np.ndarray:
        """The sorted positions in `class_names` of all that these images are labelled with."""
        labels = self.labels[self.labelled(ids)]
        return np.unique(labels) if labels.ndim == 1 else np.flatnonzero(labels.any(axis=0))

    @cached_property
    def main_classes(self) -> np.ndarray:
        """(N,): one class for each image, to split and sample by. Of several labels it is the rarest."""
        if self.labels.ndim == 1:
            return self.labels
        rarest_first = np.argsort(self.labels.sum(axis=0), kind="stable")
        return np.where(is_labelled(self.labels), rarest_first[self.labels[:, rarest_first].argmax(axis=1)], UNLABELLED)

    @cached_property
    def digests(self) -> np.ndarray:
        """(N,): 64 bits of each file's SHA-256, or 0 where it cannot be read. The processes share the reading."""

        def read(names: Sequence[bytes]) -> list[bytes]:
            outcomes = remembered_for_each([self.root / os.fsdecode(name) for name in names], "digest", file_digest)
            return [bytes.fromhex(each[:16]) if isinstance(each, str) else bytes(8) for each in outcomes]

        parts = in_threads(read, list(chunks(self.names[own_share(len(self))].tolist(), 256)), available_cores())
        return np.frombuffer(bytearray().join(from_all_ranks(b"".join(map(b"".join, parts)))), "<i8")

    def source(self, image: int) -> ImageSource:
        path = self.root / self.name(image)
        return ImageSource(path, self.as_viewed, self.boxes.get(image), self.clockwise_turns.get(image, 0))

    def shuffled(self, ids: np.ndarray, salt: str = "") -> np.ndarray:
        return ids[np.argsort(shuffle_keys(self.names[ids], salt), kind="stable")]

    def with_unlabelled(self, folder: Path, names: Sequence[str]) -> tuple[Self, np.ndarray]:
        """This table with images from another folder at its end, and their ids."""
        prefix = path_from(self.root, folder)
        added = name_array(name if prefix == "." else f"{prefix}/{name}" for name in names)
        none = np.full((len(added), *self.labels.shape[1:]), UNLABELLED if self.labels.ndim == 1 else False)
        longer = replace(self, names=np.concatenate([self.names, added]), labels=np.concatenate([self.labels, none]))
        return longer, np.arange(len(self), len(longer))
